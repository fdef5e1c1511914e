#!/usr/bin/env bash
# Enforces the layout of docs/architecture.md: a directory includes only those before it in
# `order`, and no directories form a cycle, at any depth.
set -euo pipefail
cd "$(dirname "$0")/.."

order=(engine/{core,distributed,graph,ops,io,nn} engine/backends/{reference,fusions,cpu,cuda}
    models/{registry,backbones,heads,losses} models models/{metrics,uncertainty}
    data/{schema,codecs,transforms,readers,autodetect,dataset}
    tools/{inference,config,pretrained,evaluation,training,report,explain,export,compare,api}
    tools/{bench,cli,capi})

# "INCLUDING_DIRECTORY INCLUDED_DIRECTORY FILE" for each project include.
list_edges() {
    git grep --untracked -E '^#include "[a-z]+/' -- engine models data tools tests |
        sed -E 's|^((.*)/[^/]*):#include "(.*)/[^/]*".*|\2 \3 \1|'
}

list_edges | awk -v order="${order[*]}" '
    # Subdirectories have the rank of their layer; `models` itself has no unlisted subdirectory.
    function get_rank(directory,    parent) {
        if (directory in ranks) return ranks[directory]
        parent = directory
        return sub("/[^/]*$", "", parent) && parent ~ "/" ? get_rank(parent) : 0
    }
    function report_error(reason) { print $3 ": includes " $2 ", but " reason; has_failed = 1 }
    BEGIN { for (i = split(order, layers); i > 0; --i) ranks[layers[i]] = i }
    $1 ~ /^tests/ { next }
    !get_rank($1) || !get_rank($2) { report_error("one of the directories is not in the order") }
    get_rank($2) > get_rank($1) { report_error("that is a later layer") }
    $1 ~ /^data/ && $2 !~ /^(data|engine\/core)/ { report_error("data uses only engine/core") }
    $1 ~ /^tools\/(inference|capi)/ && $2 ~ /^data\/(readers|autodetect|dataset)/ ||
    $1 ~ /^tools\/capi/ && $2 ~ /^tools/ && $2 !~ /^tools\/(inference|capi)/ {
        report_error("librung does not link it")
    }
    END { exit has_failed }' >&2

list_edges | cut -d' ' -f1,2 | tsort >/dev/null
