#!/usr/bin/env bash
# Runs each command that writes, once for each call that write_faults.c can make fail, and
# checks that the error has a reason and a hint, and that no data is lost.
#
#   write_faults.sh BUILD_DIRECTORY [STRIDE]    injects a fault at every STRIDE-th call
set -euo pipefail
build=$(realpath "$1")
stride=${2:-1}
rung=$build/rung
shim=$build/tests/tools/resume/libwrite_faults.so
fixtures=$(realpath "$(dirname "$0")/../../fixtures/formats")
work=$(realpath "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir spare
export TMPDIR=$work/spare OPENBLAS_NUM_THREADS=1
export ASAN_OPTIONS=verify_asan_link_order=0${ASAN_OPTIONS:+:$ASAN_OPTIONS}

report_failure() {
    echo "FAILED: $name, fault ${kind:-none} at call ${at:-0}: $*"
    tail -n 20 log again 2>/dev/null || true
    exit 1
}

# Succeeds if the fault was injected, and stores the exit status in $status.
run_with_fault() {
    status=0
    { FAULT=$kind FAULT_AT=$at LD_PRELOAD=$shim "$rung" "$@" >/dev/null 2>log; } 2>/dev/null ||
        status=$?
    [[ $(<log) == *FAULT* ]]
}

check_exit_status() {
    local reason='(No space left on device|Input/output error)'
    case $kind/$status in
    kill/137 | halves/0) ;;
    kill/* | halves/*) report_failure "exit $status" ;;
    */0) [[ $(<log) =~ Warning:\ [^\ ]+:\ cannot\ write.*$reason ]] || report_failure "no warning" ;;
    */[12]) [[ $(<log) =~ rung:\ .*cannot\ write.*$reason\)?\.\ [A-Z] ]] || report_failure "the error lacks the reason or a hint" ;;
    *) report_failure "exit $status" ;;
    esac
}

# sweep_faults NAME CHECK ARGUMENT...: `out` starts as a copy of `old`, and `new` is the expected result.
sweep_faults() {
    local check=$2 faults=0 turn=0
    name=$1
    shift 2
    rm -rf out new && cp -r old out
    FAULT_LOG=1 LD_PRELOAD=$shim "$rung" "$@" >/dev/null 2>log || report_failure "the command fails without a fault"
    check_fsync_order
    mv out new
    for kind in create full short halves sync rename kill; do
        for ((at = 1 + turn++ % stride; ; at += stride)); do
            rm -rf out spare/* again && cp -r old out
            run_with_fault "$@" || break
            check_exit_status
            "$check" "$@"
            faults=$((faults + 1))
            [[ $kind != halves ]] || break
        done
    done
    ((faults > 0)) || report_failure "no fault was injected"
    echo "$name: $faults faults"
    kind='' at=''
}

# A file is synced before it is renamed, and its directory afterwards.
check_fsync_order() {
    awk -v here="$PWD/" '
        $1 == "SYNC" { synced[$2] = 1; delete waiting[$2] }
        $1 == "RENAME" {
            from = $2 ~ /^\// ? $2 : here $2; directory = $3 ~ /^\// ? $3 : here $3
            if (from ~ /\.partial$/ && !(from in synced)) wrong = 1
            delete synced[from]; sub(/\/[^\/]*$/, "", directory); waiting[directory] = 1; renames++
        }
        END { for (directory in waiting) wrong = 1; exit wrong || !renames }' log ||
        report_failure "a sync is missing"
}

# These three files contain times or paths.
compare_results() { diff -rq -x history.csv -x report.html -x .lock "$@" >/dev/null; }

check_file() {
    if ((status == 0)); then
        cmp -s out/file* new/file* || report_failure "the output file differs from the expected one"
    else
        local file
        file=$(cd old && echo file*)
        cmp -s "out/$file" "old/$file" || cmp -s "out/$file" "new/$file" || report_failure "the output file is neither the old nor the new version"
    fi
    [[ $kind == kill || $(ls out) == $(ls old) ]] || report_failure "a temporary file was not removed"
}

check_train_recovery() {
    local has_work=false spare
    if [[ -e out/results.rung.new ]] || cmp -s out/config.json new/config.json; then
        has_work=true
        [[ ! -e out/metrics.json ]] || compare_results -x 'results.*' -x 'checkpoint.*' -x '*.partial' out old ||
            compare_results -x 'results.*' -x 'checkpoint.*' -x '*.partial' out new ||
            report_failure "a run with metrics.json contains both old and new files"
    else
        compare_results -x 'results.*' -x 'checkpoint.*' out old || report_failure "the previous run was modified"
    fi
    spare=$(sed -n 's/.*Wrote the checkpoint to \([^ ]*\) instead.*/\1/p' log | tail -n 1)
    if [[ $status != 0 && -e $spare ]]; then mv "$spare" out; fi
    [[ ! -e out/checkpoint.safetensors ]] || has_work=true

    if ((status != 0)) && $has_work; then
        "$rung" "${@/--overwrite/--resume}" >/dev/null 2>again || report_failure "the command fails to resume"
        [[ $(<again) =~ Resuming|already\ completed ]] || report_failure "training restarted instead of resuming"
        if [[ $kind != full && $(<log) == *"epoch 2/2"* && $kind != kill ]]; then
            [[ $(<again) != *"epoch 2/2"* ]] || report_failure "completed training was repeated"
        fi
    elif ((status != 0)); then
        [[ $kind == full || $(<log) != *"epoch 1/2"* ]] || report_failure "the first epoch is lost"
        "$rung" "$@" >/dev/null 2>again || report_failure "the command fails to restart"
    fi
    compare_results out new || report_failure "the results differ"
    [[ $(ls out) == $(ls new) ]] || report_failure "unexpected directory contents: $(ls out)"
}

check_compare_recovery() {
    ((status == 0)) || "$rung" "$@" >/dev/null 2>again || report_failure "the command fails to resume"
    if [[ $kind != full && $(<log) == *results.rung.partial* ]]; then
        [[ $(<again) == *"after training"* ]] || report_failure "completed training was repeated"
    fi
    compare_results -x '*.partial' out new || report_failure "the results differ"
}

cp "$fixtures/checkpoint-1/table.csv" .
cat >job.json <<'END'
{"data": {"path": "table.csv", "label": "grade", "split": "part"}, "model": {"backbone": "linear"},
 "train": {"epochs": 2, "batch_size": 64, "optimizer": "sgd", "checkpoint_seconds": 0}}
END
name=setup
"$rung" train job.json --out old >/dev/null 2>log || report_failure "the initial training run failed"
cp -r old run
sweep_faults train check_train_recovery train job.json train.seed=1 --out out --overwrite --threads 1

rm -r old && mkdir old
sweep_faults compare check_compare_recovery compare job.json train.checkpoint_seconds=60 --methods sord --seeds 1 \
    --out out --threads 1

"$build/draw_leaves" leaves 30 2>/dev/null
echo '{"data": {"path": "leaves/graded", "size": 16}}' >leaves.json
# sweep_single_file NAME FILE ARGUMENT...
sweep_single_file() {
    rm -r old && mkdir old && echo "the last good file" >"old/$2"
    sweep_faults "$1" check_file "${@:3}" "out/$2"
}
sweep_single_file predict file.csv predict run table.csv --out
sweep_single_file "export --onnx" file.onnx export run --onnx
sweep_single_file "export --half" file.safetensors export run --half
sweep_single_file report file.html report run --out
sweep_single_file explain file.png explain "$fixtures/1/images.safetensors" "$fixtures/1/leaf.png" --out
sweep_single_file check file.png check leaves.json --sheet

name="standard output"
status=0
"$rung" predict run table.csv >/dev/full 2>log || status=$?
[[ $status == 1 && $(<log) == *"standard output: No space"* ]] || report_failure "exit $status"

name="ulimit -f"
status=0
rm -rf out && cp -r run out
(ulimit -f 2 && "$rung" train job.json --out out --overwrite 2>&1 >/dev/null) | cat >log || status=$?
[[ $status == 1 && $(<log) == *"File too large"* ]] || report_failure "exit $status"
compare_results -x 'checkpoint.*' out run || report_failure "the previous run was modified"
