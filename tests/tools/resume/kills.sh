#!/usr/bin/env bash
# Sends SIGKILL to a run 50 times at random times, some during a checkpoint write. Checks that each
# --resume starts from the last checkpoint, and that the model is byte-identical to an uninterrupted
# run's. Then measures SIGINT latency in each phase of a ResNet-18 run. It takes about three minutes.
#
#   kills.sh BUILD_DIRECTORY [KEY=VALUE ...]    KILLS, EPOCHS and SEED may be set
set -euo pipefail
build=$(realpath "$1")
shift
rung=$build/rung
kills=${KILLS:-50}
RANDOM=${SEED:-1}
work=$(mktemp -d)
pid=''
trap '[[ -z $pid ]] || kill -KILL "$pid" 2>/dev/null; rm -rf "$work"' EXIT
cd "$work"

report_failure() {
    echo "FAILED: $*"
    tail log
    exit 1
}
get_time_ms() { echo $((${EPOCHREALTIME//[.,]/} / 1000)); }
sleep_ms() { sleep "$(($1 / 1000)).$(printf %03d $(($1 % 1000)))"; }
is_running() { kill -0 "$pid" 2>/dev/null; }

start_rung() {
    : >log
    "$rung" "$@" >/dev/null 2>log &
    pid=$!
}

# Stores the exit status in $status.
stop_run_with_signal() {
    status=0
    kill "-$1" "$pid" 2>/dev/null || true
    { wait "$pid" || status=$?; } 2>/dev/null
    pid=''
}

wait_for_line() {
    while [[ $(<log) != *"$1"* ]] && is_running; do sleep 0.01; done
}

# Prints finished_members and steps from the checkpoint's header.
read_checkpoint_position() {
    local header steps members
    [[ -e broken/checkpoint.safetensors ]] || return 0
    header=$(head -c 4000 broken/checkpoint.safetensors | tr -d '\0')
    [[ $header =~ \"finished_members\":\"([0-9]+) ]] && members=${BASH_REMATCH[1]}
    [[ $header =~ \"steps\":\"([0-9]+) ]] && steps=${BASH_REMATCH[1]}
    echo "$members ${steps:-0}"
}

"$build/draw_leaves" leaves 300 2>/dev/null
cat >job.json <<'END'
{"data": {"path": "leaves/graded", "size": 32, "augment": {"flip_horizontal": true, "rotate": 15}},
 "model": {"backbone": "resnet18", "width": 16, "dropout": 0.1},
 "train": {"batch_size": 16, "keep": "average", "checkpoint_seconds": 1},
 "ensemble": {"members": 2}}
END
job=(train job.json "train.epochs=${EPOCHS:-400}" "$@")
"$rung" "${job[@]}" --out unbroken --threads 1 &>log || report_failure "the uninterrupted run failed"

strip_seconds() { sed 's/,[^,]*$//' "$1/history.csv"; }

resume_and_compare_runs() {
    "$rung" "${job[@]}" --out broken --resume --threads 2 &>log || report_failure "the final --resume failed"
    cmp {un,}broken/model.safetensors || report_failure "the models differ"
    cmp {un,}broken/metrics.json || report_failure "the metrics differ"
    cmp <(strip_seconds unbroken) <(strip_seconds broken) || report_failure "the histories differ"
    [[ $(ls broken) == $(ls unbroken) ]] || report_failure "the run directories contain different files"
    runs=$((runs + 1))
}

# check_resume_position MEMBERS STEP: checks the logged resume position and first epoch, if any.
check_resume_position() {
    local epoch_line=$'\nepoch +([0-9]+)/' epoch
    [[ $(<log) =~ after\ step\ $2,\ in\ epoch\ ([0-9]+) ]] || report_failure "expected a resume from step $2"
    epoch=${BASH_REMATCH[1]}
    (($1 == 0)) || [[ $(<log) == *"of member $(($1 + 1))"* ]] || report_failure "expected a resume in member $(($1 + 1))"
    if [[ $(<log) =~ $epoch_line ]]; then
        ((BASH_REMATCH[1] == epoch)) || report_failure "the first epoch is ${BASH_REMATCH[1]}, expected $epoch"
    fi
    resumes=$((resumes + 1))
}

killed=0 resumes=0 in_a_write=0 advances=0 runs=0 last=''
while ((killed < kills)); do
    start_rung "${job[@]}" --out broken --resume --threads $((1 + killed % 3))
    partial=broken/checkpoint.safetensors.$pid.partial
    wait_for_line "Training"
    if ((killed % 4 == 3)); then
        until [[ -e $partial ]] || ! is_running; do :; done
    else
        sleep_ms $((RANDOM % 2000))
    fi
    stop_run_with_signal KILL
    if ((status == 137)); then killed=$((killed + 1)); fi
    ((status == 137 || status == 0)) || report_failure "exit $status"
    if [[ -e $partial ]]; then in_a_write=$((in_a_write + 1)); fi
    [[ -z $last ]] || check_resume_position "${last% *}" "${last#* }"

    position=$(read_checkpoint_position)
    if [[ $position == *" 0" || -e broken/results.rung.new || -e broken/metrics.json ]]; then
        # On a fast machine, a run finishes before all $kills signals are sent.
        resume_and_compare_runs
        rm -r broken
        last=''
    elif [[ $position != "$last" ]]; then
        printf '%s\n' "$last" "$position" | sort -Cn -k1,1 -k2,2 || report_failure "the checkpoint position decreased from $last to $position"
        advances=$((advances + 1))
        last=$position
    fi
done
resume_and_compare_runs
[[ -z $last ]] || check_resume_position "${last% *}" "${last#* }"
((in_a_write > 0 && advances > 0)) || report_failure "expected a SIGKILL during a checkpoint write, and one after a write"
echo "$kills kills, $in_a_write of them during a write, on 1, 2 and 3 threads in turn."
echo "$resumes resumes started from the last checkpoint, of $advances different ones."
echo "Runs finished: $runs. The model is byte-identical to the uninterrupted run's."

# Two steps per epoch, so that validation and the test take far longer than a step.
"$build/draw_leaves" many 1500 2>/dev/null
cat >large.json <<'END'
{"data": {"path": "many/graded", "size": 160, "split": {"validation": 0.6, "test": 0.39}},
 "train": {"epochs": 1, "batch_size": 8}, "intervals": {"set_aside": 0.2}}
END
# time_interrupt PHASE LINE MILLISECONDS: sends SIGINT MILLISECONDS after LINE is logged.
time_interrupt() {
    start_rung train large.json "${@:4}" --out large --resume
    wait_for_line "$2"
    sleep_ms "$3"
    is_running || { echo "The run had ended before Ctrl-C in $1." && return; }
    began=$(get_time_ms)
    stop_run_with_signal INT
    took=$(($(get_time_ms) - began))
    [[ $status == 130 && $(<log) == *"To resume:"*"--out large --resume" ]] || report_failure "exit $status"
    echo "Ctrl-C in $1: $took ms, $(du -m large/checkpoint.safetensors 2>/dev/null | cut -f1 | grep . || echo 0) MB saved."
    ((took <= 2000)) || report_failure "the exit took $took ms, expected at most 2000"
}
time_interrupt loading "" 100 "$@"
time_interrupt training "epoch  2/" 0 "$@" train.epochs=99 data.split.validation=0.02 data.split.test=0.9
rm -r large
time_interrupt validation "Training" 2500 "$@"
time_interrupt finishing "epoch 1/1" 1500 "$@"
