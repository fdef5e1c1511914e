#!/usr/bin/env bash
# check_portable.sh BINARY...
#
# Each binary must load without GCC 16's runtime libraries, and its RPATH must have no empty entry.
set -euo pipefail

report_failure() { echo "$binary: $*" >&2; exit 1; }

for binary in "$@"; do
    dynamic_section=$(readelf --dynamic "$binary")
    [[ $dynamic_section != *libstdc++* ]] || report_failure "needs libstdc++"
    if grep -E 'R(UN)?PATH.*(\[:|::|:\]|\[\])' <<< "$dynamic_section"; then
        report_failure "has an empty RPATH entry"
    fi
    # The distribution's own libgcc and libgomp take precedence over the compiler's here.
    unresolved=$(LD_LIBRARY_PATH=/usr/lib/$(uname -m)-linux-gnu ldd -r "$binary" 2>&1)
    if grep -E 'not found|undefined symbol' <<< "$unresolved"; then
        report_failure "needs a newer runtime than the distribution's"
    fi
done
