#!/usr/bin/env python3
"""footprint.py BUILD MODEL PNNX [THREADS]

Size, load time, peak memory and latency of librung, ONNX Runtime and ncnn, for a ResNet at batch 1.
PNNX is ncnn's converter. ncnn gets the backbone alone, and only librung is timed from 8-bit pixels.
Each runs in a process of its own. Its peak memory is what it adds to Python with NumPy, and its
load time ends with the first prediction.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

IMAGE_SIZE = 224
Started = tuple[Path, Callable[[], Callable[[], object]]]  # the library, and how to load the model


def start_rung(directory: Path, threads: int) -> Started:
    import librung

    def load_model() -> Callable[[], object]:
        model = librung.Model(directory / "librung.so", directory / "model", threads)
        image = np.full((IMAGE_SIZE, IMAGE_SIZE, 3), 128, np.uint8)
        return lambda: model.predict_images([image])

    return directory / "librung.so", load_model


def start_onnx_runtime(directory: Path, threads: int) -> Started:
    import onnxruntime

    def load_model() -> Callable[[], object]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(directory / "model.onnx", options)
        inputs = {"images": np.full((1, 3, IMAGE_SIZE, IMAGE_SIZE), 0.5, np.float32)}
        return lambda: session.run(None, inputs)

    return next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")), load_model


def start_ncnn(directory: Path, threads: int) -> Started:
    import ncnn

    def load_model() -> Callable[[], object]:
        net = ncnn.Net()
        net.opt.num_threads = threads
        assert net.load_param(str(directory / "backbone.ncnn.param")) == 0
        assert net.load_model(str(directory / "backbone.ncnn.bin")) == 0
        image = np.full((3, IMAGE_SIZE, IMAGE_SIZE), 0.5, np.float32)

        def predict_image() -> None:
            with net.create_extractor() as extractor:
                extractor.input("in0", ncnn.Mat(image))
                assert extractor.extract("out0")[0] == 0

        return predict_image

    return next(Path(ncnn.__file__).parent.glob("ncnn*.so")), load_model


RUNTIMES = {"librung": start_rung, "ONNX Runtime": start_onnx_runtime, "ncnn": start_ncnn}


def read_memory_mb(kind: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.split(kind + ":")[1].split()[0]) * 1024 / 1e6


def time_call(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def measure_runtime(name: str, directory: Path, threads: int) -> None:
    before = read_memory_mb("VmRSS")
    library, load = RUNTIMES[name](directory, threads)
    start = time.perf_counter()
    predict = load()
    predict()
    loading = 1000 * (time.perf_counter() - start)
    latency = statistics.median(time_call(predict) for _ in range(60))
    print(
        f"{name:13} {library.stat().st_size / 1e6:5.1f} MB on disk, load {loading:4.0f} ms, "
        f"peak {read_memory_mb('VmHWM') - before:4.0f} MB, "
        f"then {read_memory_mb('VmRSS') - before:4.0f} MB, "
        f"latency {latency:.1f} ms"
    )


def main(build: str, model: str, pnnx: str, threads: str = "1") -> None:
    import onnx

    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        whole, backbone = directory / "model.onnx", directory / "backbone.onnx"
        (directory / "model").symlink_to(Path(model).resolve())
        subprocess.run(["strip", f"{build}/librung.so", "-o", directory / "librung.so"], check=True)
        subprocess.run([f"{build}/rung", "export", model, "--onnx", whole], check=True)
        nodes = onnx.load(whole).graph.node
        first = next(node.input[0] for node in nodes if node.op_type == "Conv")
        last = next(node.output[0] for node in nodes if node.op_type == "AveragePool")
        onnx.utils.extract_model(whole, backbone, [first], [last])
        convert = [pnnx, str(backbone), f"inputshape=[1,3,{IMAGE_SIZE},{IMAGE_SIZE}]", "fp16=0"]
        subprocess.run(convert, check=True, capture_output=True)
        for name in RUNTIMES:
            subprocess.run(
                [sys.executable, __file__, "--one", name, directory, threads], check=True
            )


if __name__ == "__main__":
    if sys.argv[1] == "--one":
        measure_runtime(sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]))
    else:
        main(*sys.argv[1:])
