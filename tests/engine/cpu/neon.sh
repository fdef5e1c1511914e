#!/bin/bash
# Builds the CPU backend's tests for 64-bit ARM and runs them under qemu. It needs
# aarch64-linux-gnu-g++ 16 and qemu-user. Only header-only libraries are used, so no ARM library is required.
set -euo pipefail
cd "$(dirname "$0")/../../.."
export out=build-neon
mkdir -p "$out"

compile_source() {
    local options=(-O1)
    [[ $1 == */simd/* ]] && options=(-O3 -ffp-contract=fast -fno-math-errno -DRUNG_TARGET=baseline)
    aarch64-linux-gnu-g++ -std=c++23 -Wno-psabi -fopenmp "${options[@]}" -I. -idirafter /usr/include \
        -DRUNG_SOURCE_DIR="\"$PWD\"" -c "$1" -o "$out/${1//\//_}.o"
}
export -f compile_source

# shellcheck disable=SC2016 # the inner shell expands it
find engine/{core,graph,ops,nn,io} engine/backends/{reference,fusions,cpu} \
    tests/support tests/engine/{op_table,cpu} -name '*.cpp' ! -name resnet_test.cpp -print0 |
    xargs -0 -n 1 -P "$(nproc)" bash -c 'compile_source "$0"'
aarch64-linux-gnu-g++ -fopenmp "$out"/*.o -o "$out/cpu_test"
qemu-aarch64 -L /usr/aarch64-linux-gnu "$out/cpu_test" "$@"
