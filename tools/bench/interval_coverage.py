"""Coverage and width of the intervals over many random splits, beside one fixed margin.

python tools/bench/interval_coverage.py build/rung examples/abalone.json --splits 200
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

RATES = (0.8, 0.9, 0.95)
Confusion = list[list[int]]


def run_json_command(*command: str) -> Any:
    process = subprocess.run([*command, "--threads=1", "--json"], capture_output=True, check=True)
    return json.loads(process.stdout)


def expand_confusion(confusion: Confusion) -> list[tuple[int, int]]:
    """The true class and the grade of each row."""
    return [(y, g) for y, row in enumerate(confusion) for g, n in enumerate(row) for _ in range(n)]


def score_fixed_margin(validation: Confusion, test: Confusion, rate: float) -> tuple[float, float]:
    """Coverage and width of grade +- m, with m the conformal quantile of validation's errors."""
    errors = sorted(abs(y - g) for y, g in expand_confusion(validation))
    rank = math.ceil((len(errors) + 1) * rate)
    margin = errors[rank - 1] if rank <= len(errors) else len(test)
    rows = expand_confusion(test)
    return (
        statistics.fmean(abs(y - g) <= margin for y, g in rows),
        statistics.fmean(min(g + margin, len(test) - 1) - max(g - margin, 0) + 1 for _, g in rows),
    )


def score_split(rung: str, job: list[str], seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as run:
        metrics = run_json_command(rung, "train", *job, f"train.seed={seed}", "--out", run)
        data = json.loads(Path(run, "config.json").read_text())["data"]["path"]
        names = ("mae", "qwk", "nll", "ece", "unfamiliar", "referred")
        metrics_by_name = {name: metrics["test"][name] for name in names}
        metrics_by_name["passes unimodality check"] = metrics["validation"].get(
            "one_peak_suits", True
        )
        for rate in RATES:
            test = metrics["test"]
            if rate != test["intervals"]["coverage"]:
                test = run_json_command(rung, "evaluate", run, data, f"--coverage={rate}")
            baseline = score_fixed_margin(
                metrics["validation"]["confusion"], test["confusion"], rate
            )
            metrics_by_name[f"{rate:.0%} coverage"] = test["coverage"]
            metrics_by_name[f"{rate:.0%} width"] = test["width"]
            metrics_by_name[f"{rate:.0%} coverage, fixed margin"] = baseline[0]
            metrics_by_name[f"{rate:.0%} width, fixed margin"] = baseline[1]
    sys.stderr.write(json.dumps({"seed": seed, **metrics_by_name}) + "\n")
    return metrics_by_name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rung")
    parser.add_argument("job", nargs="+", help="a config, and any KEY=VALUE")
    parser.add_argument("--splits", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=2, help="how many splits run at once")
    options = parser.parse_args()
    with ThreadPoolExecutor(options.jobs) as pool:
        splits = list(
            pool.map(partial(score_split, options.rung, options.job), range(options.splits))
        )

    print(f"{'':28}{'mean':>8}{'sd':>8}")
    for name in splits[0]:
        values = [metrics_by_name[name] for metrics_by_name in splits]
        print(f"{name:28}{statistics.fmean(values):8.4f}{statistics.pstdev(values):8.4f}")


if __name__ == "__main__":
    main()
