#!/usr/bin/env python3
"""Times predict, evaluate and check as subprocesses, each against a lower bound.

    commands.py [--rung build/rung] [--rows 1000000] [--photos 2000] [--repeats 3]

It makes its own data, and needs pandas, Pillow and orjson. Times are medians. The lower bound is
the sum of three parts, none of which is measured by running that command:

decoding  pandas reads the table, or Pillow decodes and resizes the photos on all of rung's threads.
network   `rung bench --infer`, on all threads or as one process for each, whichever is quicker.
numbers   For tables, divided by the threads. predict: orjson prints as many floats, and they are
          written and synced. evaluate: numpy sorts the rows per threshold and takes the entropies.
          check: numpy shuffles and standardises the rows, and pandas finds equal hashes.
"""

import argparse
import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson
import pandas as pd
from command_timer import (
    DEFAULT_RUNG,
    Timer,
    print_header,
    print_row,
    wait_for_output,
    write_config,
    write_jpeg_images,
    write_table,
)
from PIL import Image

CLASSES = 8
NUMERIC_COLUMNS = 8
IMAGE_SIZE = 224
PHOTO = (640, 480)
SMALL_ROWS = 1000
SMALL_PHOTOS = 32


def decode_jpeg_files(directory: Path, threads: int) -> None:
    def decode_jpeg_file(path: Path) -> None:
        with Image.open(path) as image:
            image.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(decode_jpeg_file, directory.glob("*/*.jpg")))


def print_timing(name: str, seconds: float, *lower_bound: float) -> None:
    print_row(
        name,
        *(f"{part:.3f}" for part in (seconds, *lower_bound)),
        f"{seconds / sum(lower_bound):.2f}",
    )


@dataclass
class Benchmark:
    timer: Timer
    scratch: Path
    threads: int = 1

    def train_model(self, data: Path) -> Path:
        self.timer.run_command("train", write_config(data), "--out", data.with_suffix(".run"))
        return data.with_suffix(".run")

    def measure_network_throughput(self, model: str, batch: int) -> float:
        """Samples a second. Also stores the thread count of rung."""
        arguments = [
            "bench",
            "--infer",
            "--seconds",
            2,
            "--json",
            "--model",
            model,
            "--size",
            IMAGE_SIZE,
        ]
        arguments += ["--batch", batch, "--classes", CLASSES]
        shared = json.loads(self.timer.run_command(*arguments))
        self.threads = shared["threads"]
        processes = [
            self.timer.start_process(*arguments, "--threads", 1) for _ in range(self.threads)
        ]
        independent = sum(
            json.loads(wait_for_output(process))["samples_per_second"] for process in processes
        )
        return float(max(shared["samples_per_second"], independent))

    def time_numeric_baselines(self, rows: int) -> list[float]:
        """For predict, evaluate and check."""
        generator = np.random.default_rng(0)
        outputs = generator.dirichlet(np.ones(CLASSES + 1), rows).astype(np.float32)
        scores = generator.random((CLASSES - 1, rows))
        columns = generator.random((NUMERIC_COLUMNS, rows))
        hashes = pd.Series(generator.integers(0, 2**63, rows))

        def format_outputs() -> None:
            with tempfile.TemporaryFile(dir=self.scratch) as file:
                for first in range(0, rows, 10_000):
                    part = outputs[first : first + 10_000].ravel()
                    file.write(orjson.dumps(part, option=orjson.OPT_SERIALIZE_NUMPY))
                file.flush()
                os.fsync(file.fileno())

        def sort_scores() -> None:
            for row in scores:
                np.sort(row)
            np.einsum("ij,ij->i", outputs[:, 1:], np.log(outputs[:, 1:]))

        def standardize_columns() -> None:
            generator.permutation(rows)
            for column in columns:
                ((column - column.mean()) / column.std()).astype(np.float32)
            hashes.duplicated()

        return [
            self.timer.time_function(work) / self.threads
            for work in (format_outputs, sort_scores, standardize_columns)
        ]

    def time_commands(
        self, title: str, run: Path, data: Path, decoding: float, network: float, rest: list[float]
    ) -> None:
        timer = self.timer
        print_timing(
            f"predict, {title}", timer.time_prediction(run, data), decoding, network, rest[0]
        )
        print_timing(
            f"evaluate, {title}",
            timer.time_command("evaluate", run, data),
            decoding,
            network,
            rest[1],
        )
        print_timing(
            f"check, {title}", timer.time_command("check", write_config(data)), decoding, 0, rest[2]
        )

    def time_table(self, run: Path, rows: int, rate: float) -> None:
        table = write_table(self.scratch / f"table{rows}.csv", rows, CLASSES, seed=rows)
        pandas = self.timer.time_function(lambda: pd.read_csv(table))
        self.time_commands(
            f"{rows} rows", run, table, pandas, rows / rate, self.time_numeric_baselines(rows)
        )
        # `check` looks for the label's column as soon as it has the cells, and for the group's as
        # soon as it has parsed every number. Naming one that is absent stops it there.
        for title, key in (("read cells", "label"), ("read, parse and type", "group")):
            seconds = self.timer.time_command(
                "check", write_config(table), f"data.{key}=absent", status=2
            )
            print_timing(f"{title}, {rows} rows", seconds, pandas, 0, 0)

    def time_image_commands(self, run: Path, count: int, rate: float) -> None:
        directory = write_jpeg_images(
            self.scratch / f"photos{count}", count, PHOTO, CLASSES, seed=count
        )
        pillow = self.timer.time_function(lambda: decode_jpeg_files(directory, self.threads))
        self.time_commands(f"{count} photos", run, directory, pillow, count / rate, [0, 0, 0])


def main() -> None:
    parser = argparse.ArgumentParser(description=str(__doc__).splitlines()[0])
    parser.add_argument("--rung", type=Path, default=DEFAULT_RUNG)
    parser.add_argument("--rows", type=int, default=1_000_000, help="0 leaves tables out")
    parser.add_argument("--photos", type=int, default=2000, help="0 leaves photos out")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print_header("work", "seconds", "decoding", "network", "numbers", "seconds over their sum")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        benchmark = Benchmark(Timer(args.rung, args.repeats), scratch)
        if args.rows > 0:
            run = benchmark.train_model(write_table(scratch / "rows.csv", 3000, CLASSES, seed=0))
            rate = benchmark.measure_network_throughput("mlp", 1024)
            for rows in (SMALL_ROWS, args.rows):
                benchmark.time_table(run, rows, rate)
        if args.photos > 0:
            run = benchmark.train_model(
                write_jpeg_images(scratch / "few", SMALL_PHOTOS, PHOTO, CLASSES, seed=0)
            )
            rate = benchmark.measure_network_throughput("resnet18", 32)
            for count in (SMALL_PHOTOS, args.photos):
                benchmark.time_image_commands(run, count, rate)


if __name__ == "__main__":
    main()
