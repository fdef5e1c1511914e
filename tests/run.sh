#!/usr/bin/env bash
# Installs missing packages, builds all targets, and runs the tests. Arguments are passed to CMake.
# Tests on real data read it from RUNG_DATA_DIR, and are skipped if that is unset.
set -euo pipefail
cd "$(dirname "$0")/.."

tools/packages.sh
cmake -B build "$@"
cmake --build build --parallel "$(nproc)"
ctest --test-dir build --output-on-failure --parallel "$(nproc)"
