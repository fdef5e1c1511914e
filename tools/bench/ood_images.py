"""The out-of-distribution rate of a run's test images, their negatives, and blank images.

python tools/bench/ood_images.py build/rung runs/knee knee/ [--device cuda]
"""

import argparse
import csv
import io
import subprocess
import tempfile
from pathlib import Path

from PIL import Image, ImageOps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rung")
    parser.add_argument("run", type=Path)
    parser.add_argument("images", type=Path, help="where the names in the run's split.csv start")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    with (options.run / "split.csv").open(newline="") as file:
        paths = [options.images / r["input"] for r in csv.DictReader(file) if r["side"] == "test"]

    with tempfile.TemporaryDirectory() as scratch:
        directories = {kind: Path(scratch, kind) for kind in ("ordinary", "inverted", "blank")}
        for directory in directories.values():
            directory.mkdir()
        for index, path in enumerate(paths):
            (directories["ordinary"] / f"{index}{path.suffix}").write_bytes(path.read_bytes())
            negative = ImageOps.invert(Image.open(path).convert("RGB"))
            negative.save(directories["inverted"] / f"{index}.bmp")
        for level in range(0, 256, 5):
            Image.new("L", Image.open(paths[0]).size, level).save(
                directories["blank"] / f"{level}.bmp"
            )

        for kind, directory in directories.items():
            command = [options.rung, "predict", options.run, directory, "--device", options.device]
            table = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
            reasons = [row["refer"] for row in csv.DictReader(io.StringIO(table))]
            count = reasons.count("unfamiliar")
            print(f"{kind}: {count} of {len(reasons)} flagged as OOD ({count / len(reasons):.1%})")


if __name__ == "__main__":
    main()
