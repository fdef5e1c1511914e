#!/usr/bin/env bash
# Checks and times the CUDA backend, unattended. Needs a build with -DRUNG_CUDA=ON in build/,
# compute-sanitizer, and a python3 with torch, torchvision and timm.
#
#     gpu_check.sh DATA_DIRECTORY RESNET18_WEIGHTS [tests sanitizer recipes steps knee]
#
# DATA_DIRECTORY holds retinamnist.npz and knee/labels.csv. The weights are timm's model.safetensors.
set -euo pipefail
data=$(realpath "$1")
weights=$(realpath "$2")
shift 2
cd "$(dirname "$0")/../.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

run_tests() { build/tests/cuda_test; }

run_sanitizer() {
    local sanitize=(compute-sanitizer --error-exitcode 1 --report-api-errors no)
    "${sanitize[@]}" --tool memcheck build/tests/cuda_test '-tc=*without buffer reuse' | tail -2
    for tool in racecheck synccheck; do
        "${sanitize[@]}" --tool $tool --kernel-name kns=rung build/tests/cuda_test '-tc=ten training steps*' |
            tail -2
    done
}

# train_seeds COUNT CONFIG KEY=VALUE...: the test metrics of each seed, on one line.
train_seeds() {
    local count=$1
    shift
    for ((seed = 0; seed < count; ++seed)); do
        build/rung train "$@" train.seed=$seed --out "$scratch/run$BASHPID" --overwrite --json 2>/dev/null
    done | python3 -c '
import json, statistics, sys
runs = [json.loads(line)["test"] for line in sys.stdin]
for key in "mae", "qwk":
    values = [round(run[key], 3) for run in runs]
    print(sys.argv[1], sys.argv[2], key, round(statistics.fmean(values), 3), values)
' "$1" "${*: -2}"
}

# The CPU's runs overlap the GPU's, since nothing here is timed.
train_example_configs() {
    local retina=(examples/retinamnist.json "data.path=$data/retinamnist.npz")
    local knee=(examples/knee.json "data.path=$data/knee/labels.csv" "model.weights=$weights")
    {
        train_seeds 5 "${retina[@]}" --threads 2 train.device=cpu train.precision=fp32 &
        train_seeds 1 "${knee[@]}" --threads $(($(nproc) > 5 ? $(nproc) - 4 : 2)) train.device=cpu train.precision=fp32
        wait $!
    } >"$scratch/cpu" &
    for precision in fp32 bf16; do
        train_seeds 5 "${retina[@]}" train.device=cuda train.precision=$precision
        train_seeds 5 "${knee[@]}" train.device=cuda train.precision=$precision
    done
    wait $!
    cat "$scratch/cpu"
}

# compare_steps PYTORCH_MODES FLAGS...
compare_steps() {
    local modes=$1
    shift
    build/rung bench --device cuda --precision bf16 --seconds 2 "$@"
    python3 tools/bench/torch_step.py --device cuda --precision bf16 --seconds 2 --modes "$modes" "$@"
}

compare_step_times() {
    compare_steps channels_last,compile --model resnet18 --size 224 --batch 64
    compare_steps channels_last --model resnet18 --size 28 --batch 16
    compare_steps channels_last,compile --model resnet50 --size 224 --batch 256
}

run_knee_comparison() {
    python3 tools/bench/knee_comparison.py "$data/knee/labels.csv" --weights "$weights" --device cuda \
        --precision bf16 2>"$scratch/log" || { cat "$scratch/log"; return 1; }
}

declare -A stage_functions=([tests]=run_tests [sanitizer]=run_sanitizer [recipes]=train_example_configs
    [steps]=compare_step_times [knee]=run_knee_comparison)
(($# > 0)) || set -- tests sanitizer recipes steps knee
for stage in "$@"; do
    "${stage_functions[$stage]}"
    echo "== $stage done at $SECONDS s"
done
