#!/usr/bin/env bash
# The efficiency of two ranks of one thread, against two independent one-thread runs made at the
# same time. Each process has the same number of images in both. Needs a build with -DRUNG_MPI=ON.
#
#     tools/bench/two_ranks.sh [RUNG] [IMAGES_PER_PROCESS] [SECONDS]
set -euo pipefail
rung=${1:-build/rung}
batch=${2:-16}
bench=("$rung" bench --model resnet18 --size 224 --threads 1 --seconds "${3:-5}")
mpirun=(mpirun --allow-run-as-root --oversubscribe --host localhost --bind-to none -n 2)

sum_throughput() { grep -o '"samples_per_second":[0-9.]*' | awk -F: '{sum += $2} END {print sum}'; }

independent=$({ "${bench[@]}" --batch "$batch" & "${bench[@]}" --batch "$batch"; wait $!; } | sum_throughput)
echo "two independent runs: $independent images/s"
for norm in "" --per-rank-norm; do
    distributed=$("${mpirun[@]}" "${bench[@]}" --batch $((2 * batch)) $norm | sum_throughput)
    efficiency=$(awk "BEGIN {printf \"%.1f\", 100 * $distributed / $independent}")
    echo "two ranks${norm:+ with $norm}: $distributed images/s, $efficiency%"
done
