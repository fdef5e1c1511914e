#!/usr/bin/env python3
"""A short PyTorch script that grades one photo, to be timed from outside.

torch_predict.py WEIGHTS            writes a ResNet-18's weights
torch_predict.py WEIGHTS PHOTO      prints the photo's probabilities
"""

import sys

import numpy as np
import torch
from PIL import Image
from torch_step import Ordinal

SIZE, CLASSES = 224, 3


def main() -> None:
    model = Ordinal("resnet18", CLASSES).eval()
    if len(sys.argv) == 2:
        torch.save(model.state_dict(), sys.argv[1])
        return
    model.load_state_dict(torch.load(sys.argv[1], mmap=True), assign=True)
    photo = Image.open(sys.argv[2]).convert("RGB").resize((SIZE, SIZE), Image.Resampling.BILINEAR)
    pixels = torch.from_numpy(np.array(photo)).permute(2, 0, 1)[None] / 127.5 - 1
    with torch.inference_mode():
        print(model(pixels)[0].tolist())


if __name__ == "__main__":
    main()
