#!/usr/bin/env python3
"""Shows title ten times the rows, images or classes do to the time per sample and to memory.

    scale.py [--rung build/rung] [--parts rows,images,classes,cache] [--repeats 1]

It makes its own data, and needs pandas and Pillow. Training lasts one epoch, and every time is of
the whole command. Images are 28 pixels wide and the ResNet-18 is narrow, so that the network does
not dominate the time.

`cache` trains ResNet-18 and the narrow one on images that take four times data.memory_mb.
A machine with memory to spare would keep their file cached, so the script evicts it
whenever more than the budget is resident. That needs Linux and root.
"""

import argparse
import contextlib
import ctypes
import mmap
import os
import re
import resource
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from command_timer import (
    DEFAULT_RUNG,
    Timer,
    print_header,
    print_row,
    write_config,
    write_jpeg_images,
    write_table,
)

ROWS = 150_000
IMAGES = 10_000
CLASSES = 20
IMAGE_SIZE = 28
NARROW = ["model.width=8", "data.group=null"]

CACHED_IMAGES = 2400
CACHED_SIDE = 128
CACHE_MB = CACHED_IMAGES * CACHED_SIDE * CACHED_SIDE * 3 // 2**20

LIBC = ctypes.CDLL(None, use_errno=True)
PROCESS_MADVISE = 440
MADV_PAGEOUT = 21


def evict_cache(pid: int) -> None:
    """Evicts the process's image cache if over a quarter of it is resident."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        maps = Path(f"/proc/{pid}/maps").read_text()
        if not (found := re.search(r"^(\w+)-(\w+) .*rung-images-", maps, re.MULTILINE)):
            return
        start, size = int(found[1], 16), int(found[2], 16) - int(found[1], 16)
        with open(f"/proc/{pid}/map_files/{found[1]}-{found[2]}", "rb") as file:
            resident = np.zeros(size // mmap.PAGESIZE, np.uint8)
            view = np.memmap(file, mode="r")
            LIBC.mincore(
                view.ctypes.data_as(ctypes.c_void_p), ctypes.c_size_t(size), resident.ctypes
            )
            if (resident & 1).mean() <= 0.25:
                return
            os.fdatasync(file.fileno())
            process = os.pidfd_open(pid)
            pages = (ctypes.c_size_t * 2)(start, size)
            LIBC.syscall(PROCESS_MADVISE, process, pages, ctypes.c_size_t(1), MADV_PAGEOUT, 0)
            os.close(process)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def get_megabytes_read() -> int:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock * 512 // 2**20


@dataclass
class Benchmark:
    timer: Timer
    scratch: Path

    def make_table(self, rows: int, classes: int) -> tuple[Path, int]:
        path = self.scratch / f"table{rows}x{classes}.csv"
        return path if path.exists() else write_table(path, rows, classes, seed=0), rows

    def make_images(self, count: int, classes: int) -> tuple[Path, int]:
        path = self.scratch / f"images{count}x{classes}"
        return path if path.exists() else write_jpeg_images(
            path, count, (IMAGE_SIZE, IMAGE_SIZE), classes, 0
        ), count

    def measure_peak_megabytes(self, *arguments: object) -> float:
        peaks: list[str] = []

        def record_peak_memory(pid: int) -> None:
            peaks.extend(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()))

        self.timer.run_with_polling(record_peak_memory, *arguments)
        return int(peaks[-1]) / 1024

    def measure_commands(self, data: Path, samples: int) -> dict[str, float]:
        config, run = write_config(data), data.with_suffix(".run")
        keys = [*NARROW, f"data.size={IMAGE_SIZE}"] if data.is_dir() else []
        seconds = {
            "train": self.timer.time_command("train", config, *keys, "--out", run, "--overwrite"),
            "predict": self.timer.time_prediction(run, data),
            "evaluate": self.timer.time_command("evaluate", run, data),
            "check": self.timer.time_command("check", config, *keys),
        }
        memory = self.measure_peak_megabytes("predict", run, data, "--out", os.devnull)
        metrics = {f"{name}, µs a sample": 1e6 * time / samples for name, time in seconds.items()}
        return metrics | {"predict, peak MB": memory}

    def compare_scales(
        self, title: str, baseline: tuple[Path, int], larger: tuple[Path, int]
    ) -> None:
        before, after = self.measure_commands(*baseline), self.measure_commands(*larger)
        for name, metric in before.items():
            ratio = after[name] / metric
            print_row(title, name, f"{metric:.2f}", f"{after[name]:.2f}", f"{ratio:.2f}")

    def measure_disk_cache(self) -> None:
        size = (CACHED_SIDE, CACHED_SIDE)
        config = write_config(
            write_jpeg_images(self.scratch / "cached", CACHED_IMAGES, size, 5, seed=0)
        )
        run = self.scratch / "cached.run"
        arguments = ["train", config, "data.group=null", f"data.size={CACHED_SIDE}", "--overwrite"]

        def time_epoch(width: int, budget: int) -> float:
            keys = [f"model.width={width}", f"data.memory_mb={budget}"]
            self.timer.run_with_polling(evict_cache, *arguments, *keys, "--out", run)
            return float(pd.read_csv(run / "history.csv")["seconds"].iloc[-1])

        print(f"\nSeconds for an epoch over a cache of {CACHE_MB} MB:\n")
        print_header(
            "width", "in memory", f"in {CACHE_MB // 4} MB", "speed", "MB read from the disk"
        )
        for width in (64, 8):
            in_memory = time_epoch(width, 2 * CACHE_MB)
            before = get_megabytes_read()
            on_disk = time_epoch(width, CACHE_MB // 4)
            metrics = (f"{in_memory:.2f}", f"{on_disk:.2f}", f"{in_memory / on_disk:.0%}")
            print_row(width, *metrics, get_megabytes_read() - before)


def main() -> None:
    parser = argparse.ArgumentParser(description=str(__doc__).splitlines()[0])
    parser.add_argument("--rung", type=Path, default=DEFAULT_RUNG)
    parser.add_argument("--parts", default="rows,images,classes,cache")
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()
    parts = args.parts.split(",")
    print_header("dimension", "metric", "baseline", "ten times", "ratio")
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(Timer(args.rung, args.repeats), Path(scratch))
        for name, make, count in (
            ("rows", benchmark.make_table, ROWS),
            ("images", benchmark.make_images, IMAGES),
        ):
            if name in parts:
                benchmark.compare_scales(
                    f"{count} {name}", make(count, CLASSES), make(10 * count, CLASSES)
                )
            if "classes" in parts:
                title = f"{CLASSES} classes of {name}"
                benchmark.compare_scales(title, make(count, CLASSES), make(count, 10 * CLASSES))
        if "cache" in parts:
            benchmark.measure_disk_cache()


if __name__ == "__main__":
    main()
