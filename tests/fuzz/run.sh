#!/usr/bin/env bash
# Fuzzes rung's parsers in parallel, under the address and undefined-behavior sanitizers. Requires
# clang-22, libclang-rt-22-dev, and the default build in build/, whose tests generate the seeds.
#
#     tests/fuzz/run.sh [SECONDS [exif npy model config table]]
#
# The log, the corpus and any failing input are written to build-fuzz/runs/TARGET/.
set -euo pipefail
cd "$(dirname "$0")/../.."
seconds=${1:-600}
targets=("${@:2}")
((${#targets[@]} > 0)) || targets=(exif npy model config table)
runs=build-fuzz/runs

cmake -B build-fuzz -DCMAKE_C_COMPILER=clang-22 -DCMAKE_CXX_COMPILER=clang++-22 -DRUNG_FUZZ=ON \
    -DRUNG_SANITIZE=ON -DRUNG_OPENMP=OFF >/dev/null
cmake --build build-fuzz --parallel "$(nproc)" --target fuzzer
cmake --build build --parallel "$(nproc)" --target fuzz_seeds_test
RUNG_FUZZ_SEEDS=$runs/seeds build/tests/fuzz_seeds_test --minimal

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Recording a stack trace per allocation would take 10% of the run time.
export ASAN_OPTIONS=${ASAN_OPTIONS:-malloc_context_size=0}

run_fuzzer() {
    local directory=$runs/$1 status=0 TIMEFORMAT='%0R s, %0U s user + %0S s system'
    mkdir -p "$directory/corpus" "$scratch/$1"
    { time RUNG_FUZZ_TARGET=$1 RUNG_FUZZ_SCRATCH=$scratch/$1 build-fuzz/tests/fuzzer \
        -max_total_time="$seconds" -timeout=25 -malloc_limit_mb=128 -rss_limit_mb=1024 \
        -max_len=32768 -len_control=100 -artifact_prefix="$directory/" "$directory/corpus" "$runs/seeds/$1"; } \
        >"$directory/log" 2>&1 || status=$?
    if ((status != 0)); then
        echo "$1: FAILED; see $directory/log"
        return 1
    fi
    echo "$1: $(awk '/^#[0-9]+\tDONE/ { print substr($1, 2), "runs,", $4, "edges" }' "$directory/log")," \
        "$(tail -1 "$directory/log")"
}

fuzzers=()
for target in "${targets[@]}"; do
    run_fuzzer "$target" &
    fuzzers+=($!)
done
status=0
for fuzzer in "${fuzzers[@]}"; do wait "$fuzzer" || status=1; done
exit $status
