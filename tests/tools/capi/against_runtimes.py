#!/usr/bin/env python3
"""against_runtimes.py BUILD DATA [heads] [extremes] [knee]      (by default all)

BUILD holds rung, librung.so and the target pooled_features. DATA has the real data sets.

heads     for every head, on 200 RetinaMNIST photos and 200 rows of auto_imports: `rung predict`,
          the C API, ONNX Runtime and OpenVINO agree within 1e-4, and onnx.checker passes
extremes  at the parameters of heads.json, exported heads are finite, unimodal and within 1e-4
knee      the same agreement for a ResNet-18 on 200 X-rays; and safetensors and timm read its file
"""

import csv
import io
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import librung
import numpy as np
import onnx
import onnxruntime
import openvino
from numpy.typing import NDArray
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

Floats = NDArray[np.floating[Any]]

COUNT = 200
TOLERANCE = 1e-4
BUILD, DATA = (Path(argument).resolve() for argument in sys.argv[1:3])
SCRATCH = tempfile.TemporaryDirectory()
WORK = Path(SCRATCH.name)
RUN, ONNX = WORK / "run", WORK / "model.onnx"
HEADS = [
    *("normal", "logistic", "cauchy", "binomial", "poisson", "copoc", "unimodal_net", "softmax"),
    *("cumulative", "coral", "corn", "stick_breaking", "regression"),
    *(json.dumps({"name": "cumulative", "link": link}) for link in ("probit", "cloglog")),
]


def run_rung(*arguments: object) -> str:
    process = subprocess.run(
        [BUILD / "rung", *map(str, arguments)], capture_output=True, text=True, check=False
    )
    if process.returncode != 0:
        sys.exit(process.stderr)
    return process.stdout


def train_model(data: object, *settings: str) -> None:
    (WORK / "job.json").write_text(json.dumps({"data": data}))
    run_rung("train", WORK / "job.json", *settings, "--out", RUN, "--overwrite")


def export_model(model: Path) -> Any:
    """Returns the preprocessing, as the file's metadata has it."""
    run_rung("export", model, "--onnx", ONNX)
    onnx.checker.check_model(ONNX, full_check=True)
    metadata = {entry.key: entry.value for entry in onnx.load(ONNX).metadata_props}
    return json.loads(metadata["preprocessing"])


def predict_with_onnx_runtime(inputs: Floats) -> Floats:
    session = onnxruntime.InferenceSession(ONNX)
    info = session.get_inputs()[0]
    if info.type == "tensor(float)":
        inputs = inputs.astype(np.float32)
    # Batches of several sizes, since the size is free.
    parts = [part for part in np.split(inputs, [1, 8, 72, 136]) if len(part)]
    return np.concatenate([session.run(None, {info.name: part})[0] for part in parts])


def predict_with_openvino(inputs: Floats) -> Floats:
    model = openvino.compile_model(ONNX, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return np.concatenate([model(inputs[i : i + 50])[0] for i in range(0, len(inputs), 50)])


def predict_with_cli(*inputs: Path) -> Floats:
    rows = csv.DictReader(io.StringIO(run_rung("predict", RUN, *inputs)))
    return np.array([[float(row[name]) for name in row if name[:2] == "p_"] for row in rows])


def check_runtime_agreement(
    title: str, expected: Floats, library_output: Floats, inputs: Floats
) -> bool:
    others = {
        "C API": library_output,
        "ONNX Runtime": predict_with_onnx_runtime(inputs),
        "OpenVINO": predict_with_openvino(inputs),
    }
    assert len(expected) == COUNT and expected.std(axis=0).max() > 10 * TOLERANCE, title
    errors = {name: np.abs(p - expected).max() for name, p in others.items()}
    print(
        f"{title:50}",
        *(f"{name} {max_error:.1e} " for name, max_error in errors.items()),
        flush=True,
    )
    return all(max_error <= TOLERANCE for max_error in errors.values())


def check_images(title: str, images: list[NDArray[np.uint8]]) -> bool:
    # All get the same pixels, at the file's size, since two decoders or resizers differ by a level
    # here and there.
    stored = export_model(RUN)["image"]["stored"]
    size = stored["width"], stored["height"]
    resized = [Image.fromarray(image).resize(size, Image.Resampling.BICUBIC) for image in images]
    files = [WORK / f"{i}.png" for i in range(len(images))]
    for image, file in zip(resized, files, strict=True):
        image.save(file, compress_level=1)
    colour = np.stack([image.convert("RGB") for image in resized])
    inputs = colour.transpose(0, 3, 1, 2).astype(np.float32) / 255
    library = librung.Model(BUILD / "librung.so", RUN, batch=8)
    library_output = library.predict_images([np.array(image) for image in resized])
    return check_runtime_agreement(title, predict_with_cli(*files), library_output, inputs)


def check_rows(title: str, table: Path) -> bool:
    def encode_cell(column: Any, cell: str) -> float:
        if cell == "?":
            return math.nan
        if column["numeric"]:
            return float(cell)
        return float(column["categories"].index(cell) if cell in column["categories"] else -1)

    rows = list(csv.reader(table.read_text().splitlines()))
    names = [str(index + 1) for index in range(len(rows[0]))]
    columns = export_model(RUN)["columns"]
    inputs = np.array(
        [[encode_cell(c, row[names.index(c["name"])]) for c in columns] for row in rows]
    )
    library_output = librung.Model(BUILD / "librung.so", RUN).predict_rows(names, rows)
    return check_runtime_agreement(title, predict_with_cli(table), library_output, inputs)


def check_heads() -> bool:
    table = WORK / "cars.csv"
    table.write_text("\n".join((DATA / "auto_imports.csv").read_text().splitlines()[:COUNT]))
    photos = list(np.load(DATA / "retinamnist.npz")["test_images"][:COUNT])
    small = "model.width=8", "train.epochs=3", "data.augment.crop=0.9"
    results = []
    for head in HEADS:
        train_model({"path": str(table), "header": False, "label": "1"}, f"model.head={head}")
        results.append(check_rows(f"rows, {head}", table))
        train_model({"path": str(DATA / "retinamnist.npz")}, f"model.head={head}", *small)
        results.append(check_images(f"photos, {head}", photos))
    ensemble = "ensemble.members=3", "model.flips=both"
    train_model({"path": str(DATA / "retinamnist.npz")}, *small, *ensemble)
    return check_images("photos, 3 members on 4 views", photos) and all(results)


def export_head(head: str, classes: int) -> None:
    """Exports a head, undoes its calibration, and cuts it off at its two parameters."""
    table = WORK / "steps.csv"
    table.write_text(
        "x,y\n" + "".join(f"{math.sin(i):.3f},{i % classes}\n" for i in range(10 * classes + 50))
    )
    train_model({"path": str(table), "label": "y"}, f"model.head={head}", "train.epochs=1")
    export_model(RUN)
    model = onnx.load(ONNX)
    fitted = np.array(json.loads(run_rung("inspect", RUN, "--json"))["calibration"], np.float32)
    (numbers,) = (each for each in model.graph.initializer if each.raw_data == fitted.tobytes())
    numbers.raw_data = np.ones_like(fitted).tobytes()  # a spread and a power of 1
    onnx.save(model, ONNX)
    node_outputs = {node.output[0] for node in model.graph.node}
    (parameters,) = {
        name
        for node in model.graph.node
        for name in node.input
        if node.name.startswith("probabilities/") and name in node_outputs
        if not name.startswith("probabilities/")
    }
    onnx.utils.extract_model(
        ONNX.rename(WORK / "whole.onnx"), ONNX, [parameters], ["probabilities"]
    )


def check_extreme_parameters() -> bool:
    cases = json.loads((Path(__file__).parents[2] / "fixtures/heads.json").read_text())
    passed = True
    for head, classes in sorted({(case["head"], case["classes"]) for case in cases}):
        own = [case for case in cases if (case["head"], case["classes"]) == (head, classes)]
        parameters = np.array([case["parameters"] for case in own])
        first = parameters[:, 0]
        if head in ("poisson", "binomial"):  # which keep a logarithm and a logit
            first[:] = np.log(first if head == "poisson" else first / (1 - first))
        export_head(head, classes)
        exact = np.exp([case["log_probabilities"] for case in own])
        report = f"{head}, {classes} classes, {len(own)} cases:"
        for name, run in (
            ("ONNX Runtime", predict_with_onnx_runtime),
            ("OpenVINO", predict_with_openvino),
        ):
            p = run(parameters)
            steps = np.diff(p)
            has_fallen = np.maximum.accumulate(steps < 0, axis=1)
            unimodal = not (has_fallen & (steps > 0)).any()
            max_error = np.abs(p - exact).max()
            report += f"  {name} {max_error:.1e}{'' if unimodal else ' NOT UNIMODAL'}"
            passed &= unimodal and bool(max_error <= TOLERANCE)
        print(report, flush=True)
    return passed


def check_knee_model() -> bool:
    import timm
    import torch
    from safetensors.torch import load_file as load_tensors

    rows = list(csv.DictReader((DATA / "knee/labels.csv").read_text().splitlines()))
    table = WORK / "knees.csv"
    table.write_text(
        "image,grade\n"
        + "".join(f"{DATA / 'knee' / r['image']},{r['grade']}\n" for r in rows[:200])
    )
    data: dict[str, object] = {
        "path": str(table),
        "image": "image",
        "label": "grade",
        "group": None,
    }
    train_model(data, "model.weights=hf:timm/resnet18.a1_in1k", "train.epochs=1")
    images = [np.array(Image.open(DATA / "knee" / row["image"])) for row in rows[-COUNT:]]
    agrees = check_images("X-rays, ResNet-18", images)

    file = RUN / "model.safetensors"
    weights = load_tensors(file)
    with safe_open(file, "pt") as opened:
        normalization = json.loads(opened.metadata()["normalization"])
    network = timm.create_model("resnet18", num_classes=0).eval()
    extras = "head.", "intervals.", "familiar."
    network.load_state_dict({k: v for k, v in weights.items() if not k.startswith(extras)})
    pixels = np.stack([Image.fromarray(image).convert("RGB") for image in images[:16]]) / 255
    inputs = ((pixels - normalization["mean"]) / normalization["deviation"]).astype(np.float32)
    with torch.no_grad():
        theirs = network(torch.from_numpy(inputs).permute(0, 3, 1, 2)).numpy()
    save_file({"images": inputs}, WORK / "images.safetensors")
    input_name, out = str(WORK / "images.safetensors"), WORK / "features.safetensors"
    subprocess.run([BUILD / "tests/pooled_features", "resnet18", file, out, input_name], check=True)
    error = np.linalg.norm(load_file(out)[input_name] - theirs, axis=1) / np.linalg.norm(
        theirs, axis=1
    )
    print(f"timm's features from our model file: error / norm {error.max():.1e}")
    return agrees and bool(error.max() <= TOLERANCE)


if __name__ == "__main__":
    checks = {"heads": check_heads, "extremes": check_extreme_parameters, "knee": check_knee_model}
    outcomes = [checks[name]() for name in sys.argv[3:] or checks]
    sys.exit(0 if all(outcomes) else 1)
