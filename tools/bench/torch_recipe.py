#!/usr/bin/env python3
"""A rung recipe for a table of images, such as examples/knee.json, as a PyTorch user would run it.

    torch_recipe.py examples/knee.json knee/labels.csv predictions.csv [--device cuda]

It is tuned: images are decoded once and kept, augmentation runs in persistent workers, and the
model is channels_last with fused Adam. Needs torch, torchvision, timm and safetensors.
"""

import argparse
import copy
import csv
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision.io import decode_image
from torchvision.transforms import v2

Row = dict[str, str]


class Images(Dataset):
    def __init__(
        self, rows: list[Row], directory: Path, data: dict[str, Any], augment: bool
    ) -> None:
        resize = v2.Resize((data["size"], data["size"]))
        with ThreadPoolExecutor() as pool:
            paths = [str(directory / row[data["image"]]) for row in rows]
            self.pixels = list(pool.map(lambda path: resize(decode_image(path)), paths))
        self.labels = torch.tensor([int(row[data["label"]]) for row in rows])
        augmentation = data["augment"]
        affine = v2.RandomAffine(
            augmentation["rotate"],
            (augmentation["shift"], augmentation["shift"]),
            (1 - augmentation["scale"], 1 + augmentation["scale"]),
            interpolation=v2.InterpolationMode.BILINEAR,
        )
        flip = v2.RandomHorizontalFlip(0.5 * augmentation["flip_horizontal"])
        self.transform = v2.Compose([flip, affine]) if augment else nn.Identity()

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.transform(self.pixels[index]), self.labels[index]


class Ordinal(nn.Module):
    """The normal head in log space and in double, as rung has it."""

    def __init__(self, backbone: str, weights: str, classes: int) -> None:
        super().__init__()
        self.backbone = timm.create_model(backbone, num_classes=0)
        stored = load_file(weights)
        self.backbone.load_state_dict({k: v for k, v in stored.items() if not k.startswith("fc.")})
        self.head = nn.Linear(self.backbone.num_features, 2)
        self.register_buffer("edges", torch.linspace(-1, 1, classes + 1, dtype=torch.float64))
        for name in ("mean", "std"):
            values = torch.tensor(self.backbone.default_cfg[name])
            self.register_buffer(name, 255 * values.view(3, 1, 1))

    def forward(self, pixels: torch.Tensor, bf16: bool = False) -> torch.Tensor:
        x = ((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=bf16):
            features = self.backbone(x)
        raw = self.head(features.float()).double()
        z = (self.edges - raw[:, :1].tanh()) * nn.functional.softplus(raw[:, 1:]).clamp(1e-2, 1e2)
        low, high = z[:, :-1], z[:, 1:]
        mirrored = low + high > 0
        near = torch.special.log_ndtr(torch.where(mirrored, -low, high))
        far = torch.special.log_ndtr(torch.where(mirrored, -high, low))
        return (near + torch.log(-torch.expm1(far - near))).log_softmax(1)


def compute_loss(log_probabilities: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    classes = torch.arange(log_probabilities.shape[1], device=labels.device)
    transport = (log_probabilities.exp() * (classes - labels[:, None]).abs()).sum(1).mean()
    return transport + 0.1 * nn.functional.nll_loss(log_probabilities, labels)


def predict_grades(model: Ordinal, images: Images, device: str) -> torch.Tensor:
    model.eval()
    with torch.inference_mode():
        batches = [model(x.to(device)).argmax(1) for x, _ in DataLoader(images, 32)]
    return torch.cat(batches).cpu()


def fit_model(
    model: Ordinal, splits: dict[str, Images], train: dict[str, Any], args: argparse.Namespace
) -> None:
    on_gpu = args.device == "cuda"
    cores = len(os.sched_getaffinity(0))
    loader = DataLoader(
        splits["train"],
        train["batch_size"],
        shuffle=True,
        num_workers=max(1, cores - 2 if on_gpu else cores // 8),
        persistent_workers=True,
        pin_memory=on_gpu,
    )
    optimizer = torch.optim.Adam(
        model.parameters(), train["learning_rate"], weight_decay=train["weight_decay"], fused=True
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, train["epochs"] * len(loader))
    best_error, best_state = float("inf"), {}
    for _ in range(train["epochs"]):
        model.train()
        for pixels, labels in loader:
            output = model(pixels.to(args.device, non_blocking=True), args.precision == "bf16")
            compute_loss(output, labels.to(args.device, non_blocking=True)).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        validation = splits["validation"]
        error = (
            (predict_grades(model, validation, args.device) - validation.labels).abs().sum().item()
        )
        if error <= best_error:
            best_error, best_state = error, copy.deepcopy(model.state_dict())
    model.load_state_dict(best_state)


def main() -> None:
    parser = argparse.ArgumentParser(description=str(__doc__).splitlines()[0])
    for name in ("config", "table", "predictions"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--weights", required=True, help="timm's model.safetensors")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32", choices=["fp32", "bf16"])
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True

    config = json.loads(args.config.read_text())
    data = config["data"]
    with args.table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    rows_by_split = {
        split: [row for row in rows if split.startswith(row[data["split"]])]
        for split in ("train", "validation", "test")
    }
    splits = {
        split: Images(chosen, args.table.parent, data, augment=split == "train")
        for split, chosen in rows_by_split.items()
    }
    classes = int(splits["train"].labels.max()) + 1
    model = Ordinal(config["model"]["backbone"], args.weights, classes)
    fit_model(
        model.to(args.device, memory_format=torch.channels_last), splits, config["train"], args
    )

    grades = predict_grades(model, splits["test"], args.device).tolist()
    with args.predictions.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["input", "label", "grade"])
        for row, grade in zip(rows_by_split["test"], grades, strict=True):
            writer.writerow([row[data["image"]], row[data["label"]], grade])


if __name__ == "__main__":
    main()
