#!/usr/bin/env python3
"""Runs rung and its peers in turn on the same work, and prints a table of medians and ratios.

A row's first round tries each of the peer's modes, and later rounds only the best. Run it on a
quiet machine, with a Python that has torch, pillow, onnx, onnxruntime, openvino and ncnn.

    side_by_side.py --chart docs/performance.svg
    side_by_side.py --short --rows train-28,predict-1
    side_by_side.py --shapes 30
"""

import argparse
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from PIL import Image

BENCH_DIRECTORY = Path(__file__).resolve().parent
ONLY_AVX2 = {
    "RUNG_INSTRUCTION_SET": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}
# Of one image's forward pass at 224 px. A training step is three times that.
GFLOP = {"resnet18": 3.6, "resnet34": 7.3, "resnet50": 8.2, "resnet101": 15.6}
MAX_GFLOP = 400
FIRST_SHAPE, SMALL_SHAPE = ("resnet18", 224, 32), ("resnet18", 28, 16)
DRIFT_STEPS = 2000


@dataclass
class Result:
    """Lower is better on both sides."""

    title: str
    ours: list[float]
    peer: str
    theirs: list[float]
    unit: str = "ms"

    def get_ratio(self) -> float:
        return statistics.median(self.theirs) / statistics.median(self.ours)


def capture_output(command: list[str], environment: dict[str, str] | None = None) -> str:
    process = subprocess.run(
        command, env=os.environ | (environment or {}), capture_output=True, text=True, check=False
    )
    if process.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed:\n{process.stderr}")
    return process.stdout


def read_reports(
    command: list[str], environment: dict[str, str] | None = None
) -> list[dict[str, Any]]:
    lines = capture_output(command, environment).splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


def time_command(command: list[str]) -> float:
    start = time.perf_counter()
    capture_output(command)
    return (time.perf_counter() - start) * 1e3


def make_script_command(name: str, *arguments: str) -> list[str]:
    return [sys.executable, str(BENCH_DIRECTORY / name), *arguments]


def format_training_title(model: str, size: int, batch: int) -> str:
    return f"train {model}, {'' if model == 'mlp' else f'{size} px, '}batch {batch}"


def sample_shapes(count: int, seed: int) -> Iterator[tuple[str, int, int]]:
    generator = random.Random(seed)
    while count > 0:
        model, size = generator.choice(list(GFLOP)), generator.randint(28, 320)
        batch = round(2 ** generator.uniform(0, math.log2(128)))
        # PyTorch's batch norm refuses one value per channel.
        if 3 * GFLOP[model] * (size / 224) ** 2 * batch <= MAX_GFLOP and (batch > 1 or size > 32):
            count -= 1
            yield model, size, batch


@dataclass
class Rows:
    rung: str
    rounds: int
    seconds: float
    steps: int
    torch_modes: list[str]
    results: dict[str, Result] = field(default_factory=dict)

    def make_arguments(self, model: str, size: int, batch: int) -> list[str]:
        shape = f"--model {model} --size {size} --batch {batch}"
        return f"{shape} --seconds {self.seconds} --steps {self.steps}".split()

    def run_bench(
        self, work: list[str], environment: dict[str, str] | None = None
    ) -> dict[str, Any]:
        return read_reports([self.rung, "bench", "--precision", "fp32", *work], environment)[0]

    def compare_with_peer(
        self,
        title: str,
        rung: Callable[[], float],
        peer: Callable[[list[str]], list[float]],
        modes: list[str],
    ) -> Result:
        """`peer` gives a measurement for each mode in its argument."""
        ours = [rung()]
        first_round = dict(zip(modes, peer(modes), strict=True))
        print(f"{title}: rung {ours[0]}, {first_round}", file=sys.stderr)
        best = min(first_round, key=first_round.__getitem__)
        theirs = [first_round[best]]
        for _ in range(self.rounds - 1):
            ours.append(rung())
            theirs += peer([best])
        return Result(title, ours, best, theirs)

    def compare_training(
        self,
        shape: tuple[str, int, int],
        modes: list[str] | None = None,
        environment: dict[str, str] | None = None,
        key: str = "step_ms",
    ) -> Result:
        work = self.make_arguments(*shape)

        def measure_pytorch(modes: list[str]) -> list[float]:
            command = make_script_command("torch_step.py", *work, "--modes", ",".join(modes))
            return [report[key] for report in read_reports(command, environment)]

        result = self.compare_with_peer(
            format_training_title(*shape),
            lambda: self.run_bench(work, environment)[key],
            measure_pytorch,
            modes or self.torch_modes,
        )
        return replace(result, peer=f"PyTorch {result.peer}")

    def measure_benchmark_row(self, name: str) -> Result:
        if name not in self.results:
            self.results[name] = ROWS[name](self)
        return self.results[name]

    def compare_avx2_kernels(self) -> Result:
        backend = self.run_bench(["--model", "mlp", "--seconds", "0"])["backend"]
        if "avx2 kernels" in backend and "avx512f" not in Path("/proc/cpuinfo").read_text():
            result = self.measure_benchmark_row("train-224")
            return replace(result, title="the first row, since this CPU has nothing past AVX2")
        result = self.compare_training(FIRST_SHAPE, environment=ONLY_AVX2)
        return replace(result, title=f"{result.title}, held to AVX2")

    def compare_memory(self) -> Result:
        """PyTorch is in its fastest mode, and has its default allocator."""
        alone = len(self.torch_modes) == 1
        mode = (
            self.torch_modes[0]
            if alone
            else self.measure_benchmark_row("train-224").peer.split()[-1]
        )
        brief = replace(self, seconds=0, steps=2)
        result = brief.compare_training(FIRST_SHAPE, [mode], {"GLIBC_TUNABLES": ""}, "peak_rss_mib")
        return replace(result, title=f"{result.title}: peak memory", unit="MiB")

    def compare_prediction(self, batch: int) -> Result:
        work = self.make_arguments("resnet18", 224, batch)

        def measure_runtimes(modes: list[str]) -> list[float]:
            # A process for each, since one's idle threads may spin while the next is timed.
            commands = (
                make_script_command("runtime_step.py", *work, "--modes", mode) for mode in modes
            )
            return [read_reports(command)[0]["step_ms"] for command in commands]

        return self.compare_with_peer(
            f"predict resnet18, 224 px, batch {batch}",
            lambda: self.run_bench([*work, "--infer"])["step_ms"],
            measure_runtimes,
            ["onnxruntime", "openvino", "ncnn"],
        )

    def compare_startup_time(self) -> Result:
        with tempfile.TemporaryDirectory() as directory:
            photos, run, weights = (f"{directory}/{name}" for name in ("photos", "run", "weights"))
            for index in range(30):
                photo = Path(photos, str(index % 3), f"{index}.jpg")
                photo.parent.mkdir(parents=True, exist_ok=True)
                Image.effect_noise((640, 480), 10 + index).convert("RGB").save(photo)
            config = Path(directory, "config.json")
            config.write_text(json.dumps({"data": {"path": photos}, "train": {"epochs": 1}}))
            capture_output([self.rung, "train", str(config), "--out", run])
            capture_output(make_script_command("torch_predict.py", weights))
            return self.compare_with_peer(
                "from the start to a JPEG's prediction",
                lambda: time_command([self.rung, "predict", run, str(photo)]),
                lambda _: [
                    time_command(make_script_command("torch_predict.py", weights, str(photo)))
                ],
                ["a PyTorch script"],
            )

    def measure_contention(self) -> Result:
        def time_step() -> float:
            return float(self.run_bench(self.make_arguments(*SMALL_SHAPE))["step_ms"])

        def time_contended_step() -> float:
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as loop:
                try:
                    os.sched_setaffinity(loop.pid, {max(os.sched_getaffinity(0))})
                    return time_step()
                finally:
                    loop.kill()

        title = f"{format_training_title(*SMALL_SHAPE)}, beside a busy loop"
        return self.compare_with_peer(
            title, time_contended_step, lambda _: [time_step()], ["rung alone"]
        )

    def measure_step_time_drift(self) -> Result:
        """One run, whose last steps are compared with its first."""
        report = self.run_bench(replace(self, steps=DRIFT_STEPS).make_arguments(*SMALL_SHAPE))
        tenth = DRIFT_STEPS // 10
        title = f"{format_training_title(*SMALL_SHAPE)}, last {tenth} of {DRIFT_STEPS} steps"
        peer = f"rung's first {tenth}"
        return Result(title, [report["last_tenth_ms"]], peer, [report["first_tenth_ms"]])

    def compare_shapes(self, count: int, seed: int) -> Iterator[Result]:
        """One PyTorch process serves them all, and sleeps while rung runs."""
        command, pipe = make_script_command("torch_step.py", "--stdin"), subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as pytorch:
            assert pytorch.stdin is not None and pytorch.stdout is not None
            for shape in sample_shapes(count, seed):
                work = self.make_arguments(*shape)
                print(*work, "--modes channels_last", file=pytorch.stdin, flush=True)
                if not (line := pytorch.stdout.readline()):
                    raise SystemExit(f"PyTorch failed on {' '.join(work)}")
                ours, theirs = self.run_bench(work)["step_ms"], json.loads(line)["step_ms"]
                yield Result(
                    format_training_title(*shape), [ours], "PyTorch channels_last", [theirs]
                )


ROWS: dict[str, Callable[[Rows], Result]] = {
    "train-224": lambda rows: rows.compare_training(FIRST_SHAPE),
    "train-28": lambda rows: rows.compare_training(SMALL_SHAPE),
    "resnet50": lambda rows: rows.compare_training(("resnet50", 224, 16)),
    "mlp": lambda rows: rows.compare_training(("mlp", 224, 64)),
    "predict-1": lambda rows: rows.compare_prediction(1),
    "predict-32": lambda rows: rows.compare_prediction(32),
    "start": Rows.compare_startup_time,
    "memory": Rows.compare_memory,
    "avx2": Rows.compare_avx2_kernels,
    "busy": Rows.measure_contention,
    "drift": Rows.measure_step_time_drift,
}


def format_table_row(result: Result) -> str:
    def format_range(values: list[float]) -> str:
        median = f"{statistics.median(values):.4g} {result.unit}"
        return median if len(values) == 1 else f"{median} ({min(values):.4g} to {max(values):.4g})"

    cells = [result.title, format_range(result.ours), result.peer, format_range(result.theirs)]
    return f"| {' | '.join(cells)} | {result.get_ratio():.2f}x |"


def render_chart(results: list[Result]) -> str:
    """Bars on a logarithmic scale, starting from a ratio of 1."""
    left, line, per_doubling = 400, 26, 64
    height = line * (len(results) + 1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="820" height="{height + 8}"',
        ' font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="18">peer / rung, on a logarithmic scale</text>',
    ]
    for index, result in enumerate(results, start=1):
        y, end = line * index + 18, left + per_doubling * math.log2(result.get_ratio())
        parts += [
            f'<text x="{left - 8}" y="{y}" text-anchor="end">{result.title}</text>',
            f'<rect x="{left}" y="{y - 14}" width="{max(end - left, 1):.0f}" height="18"',
            f' fill="#3b6ea5"/><text x="{max(end, left) + 6:.0f}" y="{y}">',
            f"{result.get_ratio():.2f}x</text>\n",
        ]
    return "".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rung", default=str(BENCH_DIRECTORY.parents[1] / "build" / "rung"))
    parser.add_argument("--rows", default=",".join(ROWS), help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3, help="of each measurement")
    parser.add_argument("--modes", default="eager,channels_last,compile", help="PyTorch's")
    parser.add_argument("--short", action="store_true", help="one round of 1 s, channels_last only")
    parser.add_argument("--shapes", type=int, help="so many random shapes instead; implies --short")
    parser.add_argument("--seed", type=int, default=0, help="of the shapes")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    args = parser.parse_args()
    if unknown := set(args.rows.split(",")) - set(ROWS):
        parser.error(f"no row is named {unknown.pop()}: choose from {', '.join(ROWS)}")
    rows = Rows(args.rung, args.rounds, args.seconds, 3, args.modes.split(","))
    if args.short or args.shapes:
        rows = Rows(args.rung, 1, 1, 2, ["channels_last"])

    print("| work | rung | best peer | peer | peer / rung |\n|---|---|---|---|---|", flush=True)
    results = []
    named = (rows.measure_benchmark_row(name) for name in args.rows.split(","))
    for result in rows.compare_shapes(args.shapes, args.seed) if args.shapes else named:
        results.append(result)
        print(format_table_row(result), flush=True)
    if args.shapes:
        ratios = [result.get_ratio() for result in results]
        median, worst = statistics.median(ratios), min(ratios)
        print(f"\nThe median is {median:.2f}x, and the worst {worst:.2f}x.")
    print("\nAll of this is fp32: rung has no bf16 kernels for the CPU.")
    if args.chart:
        args.chart.write_text(render_chart([r for r in results if not r.peer.startswith("rung")]))


if __name__ == "__main__":
    main()
