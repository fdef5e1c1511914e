"""Makes data for rung's commands, and times them as subprocesses."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

DEFAULT_RUNG = Path(__file__).resolve().parents[2] / "build/rung"


def write_table(path: Path, rows: int, classes: int, seed: int) -> Path:
    """One category, eight numbers and a grade: about 52 bytes a row."""
    generator = np.random.default_rng(seed)
    numbers = generator.random((rows, 7))
    columns: dict[str, object] = {"kind": generator.choice(["a", "b", "c"], rows)}
    columns |= {f"x{i}": numbers[:, i].round(3 + i % 2) for i in range(7)}
    columns["age"] = generator.integers(20, 80, rows)
    columns["grade"] = (classes / 2 * (numbers[:, 0] + generator.random(rows))).astype(int)
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def write_jpeg_images(
    directory: Path, count: int, size: tuple[int, int], classes: int, seed: int
) -> Path:
    """JPEGs in a directory per class, each a different window on one blurred pattern."""
    generator = np.random.default_rng(seed)
    noise = Image.fromarray(generator.integers(0, 256, (200, 200, 3), dtype=np.uint8))
    pattern = noise.resize((1600, 1600), Image.Resampling.BICUBIC)
    for grade in range(classes):
        (directory / str(grade)).mkdir(parents=True)
    for i in range(count):
        left, top = i % 900, i // 900
        window = pattern.crop((left, top, left + size[0], top + size[1]))
        window.save(directory / str(i % classes) / f"{i}.jpg", quality=90)
    return directory


def write_config(data: Path) -> Path:
    """A config that trains on a table or a directory for one epoch."""
    keys = {"path": str(data)} | ({} if data.is_dir() else {"label": "grade"})
    config = data.with_suffix(".json")
    config.write_text(json.dumps({"data": keys, "train": {"epochs": 1}}))
    return config


@dataclass
class Timer:
    rung: Path
    repeats: int

    def start_process(self, *arguments: object) -> subprocess.Popen[str]:
        command = [str(argument) for argument in (self.rung, *arguments)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def run_command(self, *arguments: object, status: int = 0) -> str:
        return wait_for_output(self.start_process(*arguments), status)

    def run_with_polling(self, poll: Callable[[int], object], *arguments: object) -> None:
        """Runs a command, and meanwhile calls poll(its process id) every 20 ms."""
        process = self.start_process(*arguments)
        while True:
            try:
                process.communicate(timeout=0.02)
                break
            except subprocess.TimeoutExpired:
                poll(process.pid)
        if process.returncode != 0:
            raise SystemExit(f"{process.args!r}: exit {process.returncode}")

    def time_function(self, work: Callable[[], object]) -> float:
        """The median. Work that takes over five seconds has low variance, and is timed once."""
        times: list[float] = []
        while len(times) < self.repeats and max(times, default=0) < 5:
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    def time_command(self, *arguments: object, status: int = 0) -> float:
        return self.time_function(lambda: self.run_command(*arguments, status=status))

    def time_prediction(self, run: Path, data: Path) -> float:
        """Into a new file each time, since replacing one is the file system's work."""
        files = [run.with_suffix(f".{i}.csv") for i in range(self.repeats)]
        unused = iter(files)
        seconds = self.time_function(
            lambda: self.run_command("predict", run, data, "--out", next(unused))
        )
        for file in files:
            file.unlink(missing_ok=True)
        return seconds


def wait_for_output(process: subprocess.Popen[str], status: int = 0) -> str:
    out, err = process.communicate()
    if process.returncode != status:
        raise SystemExit(f"{process.args!r}: exit {process.returncode}\n{err}")
    return out


def print_row(*cells: object) -> None:
    print("| " + " | ".join(str(cell) for cell in cells) + " |", flush=True)


def print_header(*names: str) -> None:
    print_row(*names)
    print("|---" * len(names) + "|")
