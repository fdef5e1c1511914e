#!/usr/bin/env python3
"""Compares rung's pooled features with timm's, for pretrained ResNet-18 and ResNet-50.

    cmake --build build --target pooled_features
    against_timm.py build/tests/pooled_features PHOTO.jpg...

Each side downloads the weights for itself. From the same tensor, the features must agree within
1e-4 of their norm. From the same file, resized to 224 x 224, their cosine must reach 0.999.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import timm
import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file
from torchvision.transforms import functional

SIZE = 224


def preprocess_image(path: str, mean: list[float], deviation: list[float]) -> torch.Tensor:
    upright = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    resized = upright.resize((SIZE, SIZE), Image.Resampling.BICUBIC)
    tensor: torch.Tensor = functional.normalize(functional.to_tensor(resized), mean, deviation)
    return tensor


def compare_features(program: str, backbone: str, photos: list[str], directory: Path) -> bool:
    name = f"{backbone}.a1_in1k"
    network = timm.create_model(name, pretrained=True, num_classes=0).eval()
    config: dict[str, list[float]] = vars(network)["pretrained_cfg"]
    images = torch.stack(
        [preprocess_image(photo, config["mean"], config["std"]) for photo in photos]
    )
    with torch.no_grad():
        theirs = network(images)

    tensor, out = str(directory / "images.safetensors"), str(directory / "features.safetensors")
    save_file({"images": images.permute(0, 2, 3, 1).contiguous()}, tensor)
    subprocess.run([program, backbone, f"hf:timm/{name}", out, tensor, *photos], check=True)
    ours = load_file(out)
    error = float(((ours[tensor] - theirs).norm(dim=1) / theirs.norm(dim=1)).max())
    cosines = torch.cosine_similarity(torch.cat([ours[photo] for photo in photos]), theirs)
    cosine = float(cosines.min())
    print(
        f"{name}, the worst of {len(photos)}: from the tensor, error / norm {error:.1e}; "
        f"from the file, cosine {cosine:.5f} ({Path(photos[int(cosines.argmin())]).name})"
    )
    return error <= 1e-4 and cosine >= 0.999


def main() -> int:
    program, *photos = sys.argv[1:]
    with tempfile.TemporaryDirectory() as directory:
        agree = [
            compare_features(program, name, photos, Path(directory))
            for name in ("resnet18", "resnet50")
        ]
    return 0 if all(agree) else 1


if __name__ == "__main__":
    sys.exit(main())
