#!/usr/bin/env bash
# Installs what is missing, builds rung, and trains a ResNet-18 to grade synthetic leaves.
set -euo pipefail
cd "$(dirname "$0")/.."

tools/packages.sh
cmake -B build
cmake --build build --parallel "$(nproc)" --target rung draw_leaves

set -x
build/draw_leaves build/leaves
build/rung train examples/leaves.json --out build/leaves/run --overwrite
build/rung predict build/leaves/run build/leaves/new
