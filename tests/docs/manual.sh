#!/usr/bin/env bash
# Runs each rung command in the README and the manual, verbatim, on small fixtures for the files
# that it names. Training is limited to one epoch from random initial weights.
#
#     manual.sh BUILD_DIRECTORY
set -euo pipefail
build=$(realpath "$1")
root=$(realpath "$(dirname "$0")/../..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export HF_HOME=$scratch/cache HF_HUB_OFFLINE=1

# These need a GPU, weights, an external dataset, or the head that the tutorial's reader adds.
skip_pattern='cuda|model\.weights=|retinamnist|knee\.json|laplace'

make_fixtures() {
    mkdir build INPUT more_scans
    cp -r "$root/examples" .
    ln -s "$build/draw_leaves" build/
    cat >build/rung <<WRAPPER
#!/bin/sh
case \$1 in
    train | compare | check) exec "$build/rung" "\$@" train.epochs=1 model.weights=null ;;
    bench) exec "$build/rung" "\$@" --seconds 0.01 ;;
    *) exec "$build/rung" "\$@" ;;
esac
WRAPPER
    chmod +x build/rung

    build/draw_leaves build/leaves 30
    cp -r build/leaves/graded knee
    ln -s knee DATA
    cp build/leaves/new/grade3.png scan.png
    cp scan.png INPUT
    cp scan.png more_scans
    head -n 400 examples/abalone/abalone.csv >data.csv
    echo '{"data": {"path": "data.csv", "label": "rings", "bins": [9, 12]}}' >job.json
    printf 'label,grade\nnone,none\nmild,severe\nsevere,severe\n' >theirs.csv
    echo '{"data": {"path": "knee", "size": 16}, "model": {"width": 4}}' >knee.json
    for config in knee.json job.json examples/abalone.json; do build/rung train $config; done
}

extract_commands() {
    local fence=$'\x60\x60\x60'
    sed -n "/^${fence}sh$/,/^$fence$/p" "$1" | sed -e :more -e '/\\$/{N;s/\\\n//;b more' -e '}' |
        grep -E '^(build/)?rung ' || true
}

mkdir "$scratch/files"
(cd "$scratch/files" && make_fixtures) >/dev/null 2>"$scratch/log" || { cat "$scratch/log"; exit 1; }

run_count=0
for page in "$root/README.md" "$root"/docs/*.md; do
    rm -rf "$scratch/page"
    cp -a "$scratch/files" "$scratch/page"
    cd "$scratch/page"
    while IFS= read -r command; do
        if [[ $command =~ $skip_pattern ]]; then
            echo "not run: $command"
            continue
        fi
        # A command that trains creates its run directory; the others use a fixture.
        if [[ $command != *--out* && $command =~ rung\ (train|compare)\ ([^ ]*/)?([^ /]*)\.json ]]; then
            rm -rf "runs/${BASH_REMATCH[3]}"{,-compare}
        fi
        if ! PATH=$PWD/build:$PATH bash -c "$command" </dev/null >"$scratch/log" 2>&1; then
            echo "${page#"$root"/}: failed: $command"
            cat "$scratch/log"
            exit 1
        fi
        ((++run_count))
    done < <(extract_commands "$page")
done
echo "$run_count commands ran"
((run_count > 0))
