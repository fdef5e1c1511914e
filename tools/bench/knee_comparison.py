#!/usr/bin/env python3
"""Runs examples/knee.json in rung and then in PyTorch, and compares wall time and test MAE.

    knee_comparison.py knee/labels.csv --weights resnet18.safetensors [--device cuda]

Both are timed as subprocesses, with start-up and decoding. The interval of the difference in MAE
comes from a paired bootstrap over the test patients.
"""

import argparse
import csv
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from torch_step import KEEP_MEMORY

ROOT = Path(__file__).resolve().parents[2]
CONFIG = ROOT / "examples/knee.json"


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def time_command(command: list[object], **environment: str) -> float:
    start = time.perf_counter()
    arguments = [str(argument) for argument in command]
    subprocess.run(arguments, check=True, stdout=sys.stderr, env=os.environ | environment)
    return time.perf_counter() - start


def read_absolute_errors(predictions: Path) -> dict[str, int]:
    rows = read_rows(predictions)
    return {Path(row["input"]).name: abs(int(row["grade"]) - int(row["label"])) for row in rows}


def bootstrap_mae_difference(
    ours: dict[str, int], theirs: dict[str, int], table: Path
) -> list[float]:
    """The 95% interval of our MAE minus theirs."""
    by_patient = defaultdict(list)
    for row in read_rows(table):
        if (name := Path(row["image"]).name) in ours:
            by_patient[row["patient"]].append(ours[name] - theirs[name])
    patients, generator = list(by_patient.values()), random.Random(0)
    means = [
        statistics.fmean(
            d for patient in generator.choices(patients, k=len(patients)) for d in patient
        )
        for _ in range(2000)
    ]
    quantiles = statistics.quantiles(means, n=40)
    return [round(quantiles[0], 4), round(quantiles[-1], 4)]


def main() -> None:
    parser = argparse.ArgumentParser(description=str(__doc__).splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("--weights", required=True, help="timm's model.safetensors")
    parser.add_argument("--rung", default=ROOT / "build/rung")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32")
    args = parser.parse_args()
    flags = ["--device", args.device, "--precision", args.precision]
    keys = [f"data.path={args.table}", f"model.weights={args.weights}"]
    keys += [f"train.device={args.device}", f"train.precision={args.precision}"]
    with tempfile.TemporaryDirectory() as scratch:
        run, peer_file = Path(scratch, "run"), Path(scratch, "torch.csv")
        our_seconds = time_command([args.rung, "train", CONFIG, *keys, "--out", run])
        peer = [sys.executable, ROOT / "tools/bench/torch_recipe.py", CONFIG, args.table, peer_file]
        peer += ["--weights", args.weights, *flags]
        their_seconds = time_command([*peer], GLIBC_TUNABLES=KEEP_MEMORY)
        ours, theirs = (
            read_absolute_errors(run / "predictions.csv"),
            read_absolute_errors(peer_file),
        )
        epochs = [round(float(row["seconds"]), 3) for row in read_rows(run / "history.csv")]
    result = {
        "rung_seconds": round(our_seconds, 1),
        "torch_seconds": round(their_seconds, 1),
        "time_ratio": round(our_seconds / their_seconds, 3),
        "rung_mae": statistics.fmean(ours.values()),
        "torch_mae": statistics.fmean(theirs.values()),
        "mae_difference_95": bootstrap_mae_difference(ours, theirs, args.table),
        "rung_epoch_seconds": epochs,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
