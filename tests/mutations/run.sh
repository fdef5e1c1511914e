#!/usr/bin/env bash
# Mutation testing: applies each entry of mutations.txt, and checks that its tests fail.
# It edits the sources in place and restores them, so do not use this tree while it runs.
#
#   run.sh BUILD_DIRECTORY [TEXT]    with TEXT, only the entries whose `fault` contains it
set -euo pipefail
build=$(realpath "${1:?give the build directory}")
filter=${2:-}
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
log=$work/log
mutated_file=''
declare -A programs_built tests_passed
caught=0
missed=0

# Updates the modification time, so that the next build recompiles the file.
restore_source() {
    [[ -z $mutated_file ]] || cat "$work/original" >"$mutated_file"
    mutated_file=''
}
trap 'restore_source; rm -rf "$work"' EXIT
trap 'echo "Interrupted. Rebuild, since $build may contain a mutated program."; exit 130' INT TERM HUP

report_failure() {
    [[ ! -e $log ]] || tail -n 20 "$log"
    echo "FAILED: $fault: $*"
    exit 1
}

build_target() {
    local targets=("$1")
    [[ $1 != write_faults ]] || targets+=(rung draw_leaves)
    cmake --build "$build" --parallel "$(nproc)" --target "${targets[@]}" >"$log" 2>&1
}

run_tests() {
    local command=("$build/tests/$program" "--test-case=$cases" "--test-suite-exclude=real data")
    if [[ $program == write_faults ]]; then
        command=(ctest --test-dir "$build" --output-on-failure -R '^write_faults$')
    fi
    timeout --foreground 300 "${command[@]}" >"$log" 2>&1
}

check_entry() {
    local text
    rm -f "$log"
    text=$(<"$file")
    [[ $text == *"$old"* && ${text#*"$old"} != *"$old"* ]] ||
        report_failure "$file must contain the old text exactly once"
}

check_unmutated_code() {
    [[ -z ${tests_passed["$program $cases"]:-} ]] || return 0
    build_target "$program" || report_failure "the original code doesn't compile"
    run_tests || report_failure "the tests fail on original code"
    programs_built[$program]=1
    tests_passed["$program $cases"]=1
}

check_mutant() {
    local text status=0
    text=$(<"$file")
    cat "$file" >"$work/original"
    mutated_file=$file
    printf '%s\n' "${text/"$old"/"$new"}" >"$file"
    build_target "$program" || report_failure "the mutated code doesn't compile"
    run_tests || status=$?
    restore_source
    case $status in
    0 | 77) echo "SURVIVED  $fault" && missed=$((missed + 1)) ;;
    124) report_failure "the tests exceeded the timeout of 300 s" ;;
    *) echo "caught    $fault" && caught=$((caught + 1)) ;;
    esac
}

for_each_entry() {
    local key value
    while read -r -u 3 key value; do
        case $key in
        fault) fault=$value file='' old='' new='' ;;
        file) file=$value ;;
        old) old=$value ;;
        new) new=$value ;;
        test)
            read -r program cases <<<"$value"
            if [[ $fault == *"$filter"* ]]; then "$1"; fi
            ;;
        '' | '#'*) ;;
        *) report_failure "mutations.txt has the unknown key $key" ;;
        esac
    done 3<tests/mutations/mutations.txt
}

fault=mutations.txt
for_each_entry check_entry
for_each_entry check_unmutated_code
for_each_entry check_mutant
for program in "${!programs_built[@]}"; do
    build_target "$program" || report_failure "the restored code doesn't compile"
done
echo "$caught caught, $missed survived"
((caught > 0 && missed == 0))
