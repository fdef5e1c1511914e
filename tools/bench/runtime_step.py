#!/usr/bin/env python3
"""The speed of ONNX Runtime, OpenVINO and ncnn on a ResNet's forward pass, in fp32.

One line of JSON per runtime. Each gets the backbone of torch_step.py with its norms folded, and
its result is checked against PyTorch's, which also shows that it kept to fp32.

    runtime_step.py --model resnet18 --size 224 --batch 1
"""

import argparse
import json
import os
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch_step import DEPTHS, make_backbone, measure_median_seconds

Images: TypeAlias = NDArray[np.float32]
Forward = Callable[[], Images]
THREADS = len(os.sched_getaffinity(0))


def make_onnxruntime_forward(model: bytes, images: Images) -> Forward:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"images": images})[0]


def make_openvino_forward(model: bytes, images: Images) -> Forward:
    import openvino

    core = openvino.Core()
    # Left to itself, it turns to bf16 on CPUs that have it.
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
    request = core.compile_model(core.read_model(model), "CPU", options).create_infer_request()
    return lambda: request.infer([images], share_inputs=True)[0]


def convert_ncnn_layer(node: onnx.NodeProto, tensors: dict[str, Images]) -> tuple[str, str, bytes]:
    """The layer's type, its settings and its weights."""
    sizes = {attribute.name: attribute.ints[0] for attribute in node.attribute if attribute.ints}
    if node.op_type == "Conv":
        weights, bias = tensors[node.input[1]], tensors[node.input[2]]
        settings = f"0={len(bias)} 1={weights.shape[2]} 3={sizes['strides']} 4={sizes['pads']}"
        fp32_tag = bytes(4)
        data = fp32_tag + weights.tobytes() + bias.tobytes()
        return "Convolution", f"{settings} 5=1 6={weights.size}", data
    return {
        "Relu": ("ReLU", "", b""),
        "Add": ("BinaryOp", "0=0", b""),
        "MaxPool": ("Pooling", "0=0 1=3 2=2 3=1 5=1", b""),
        "GlobalAveragePool": ("Pooling", "0=1 4=1", b""),
        "Flatten": ("Flatten", "", b""),
    }[node.op_type]


def convert_ncnn_model(model: bytes) -> tuple[str, bytes]:
    """With each ReLU inside the convolution before it, as ncnn's own optimiser has them."""
    graph = onnx.load_from_string(model).graph
    tensors = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    tensors |= {n.output[0]: tensors[n.input[0]] for n in graph.node if n.op_type == "Identity"}
    nodes = [node for node in graph.node if node.op_type != "Identity"]
    consumer_counts = Counter(name for node in nodes for name in node.input)
    lines, weights, blobs = ["Input input 0 1 images"], b"", {"images": ["images"]}
    for node in nodes:
        kind, settings, data = convert_ncnn_layer(node, tensors)
        inputs = [blobs[name].pop() for name in node.input if name not in tensors]
        output = node.output[0]
        if kind == "ReLU" and lines[-1].startswith("Convolution"):
            lines[-1] += " 9=1"
            blobs[output] = inputs
            continue
        lines.append(f"{kind} {output} {len(inputs)} 1 {' '.join(inputs)} {output} {settings}")
        weights += data
        blobs[output] = [output]
        if consumer_counts[output] == 2:
            blobs[output] = [f"{output}_a", f"{output}_b"]
            lines.append(f"Split {output}_split 1 2 {output} {' '.join(blobs[output])}")
    blob_count = sum(int(line.split()[3]) for line in lines)
    return "\n".join(["7767517", f"{len(lines)} {blob_count}", *lines, ""]), weights


def make_ncnn_forward(model: bytes, images: Images) -> Forward:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = THREADS
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    layers, weights = convert_ncnn_model(model)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "param").write_text(layers)
        Path(directory, "bin").write_bytes(weights)
        net.load_param(f"{directory}/param")
        net.load_model(f"{directory}/bin")

    # It takes one image at a time.
    def extract_features(image: Images) -> Images:
        with net.create_extractor() as extractor:
            extractor.input("images", ncnn.Mat(image))
            return np.array(extractor.extract("features")[1])

    return lambda: np.stack([extract_features(image) for image in images])


RUNTIMES = {
    "onnxruntime": make_onnxruntime_forward,
    "openvino": make_openvino_forward,
    "ncnn": make_ncnn_forward,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="resnet18", choices=DEPTHS)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--modes", default=",".join(RUNTIMES))
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--steps", type=int, default=3)
    args = parser.parse_args()
    network = make_backbone(args.model)[0].eval()
    images = torch.randn(args.batch, 3, args.size, args.size)
    with torch.no_grad():
        expected = network(images).numpy()
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "model.onnx")
        torch.onnx.export(
            network,
            (images,),
            file,
            input_names=["images"],
            output_names=["features"],
            dynamo=False,
        )
        model = file.read_bytes()
    for mode in args.modes.split(","):
        forward = RUNTIMES[mode](model, images.numpy())
        error = np.linalg.norm(forward() - expected) / np.linalg.norm(expected)
        if not error < 1e-4:
            raise SystemExit(f"{mode} differs from PyTorch by {error:.1e}")
        step_ms = round(measure_median_seconds(forward, args.seconds, args.steps) * 1e3, 3)
        row = {key: getattr(args, key) for key in ("model", "size", "batch")}
        row |= {"mode": mode, "version": __import__(mode).__version__, "step_ms": step_ms}
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
