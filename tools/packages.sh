#!/usr/bin/env bash
# Installs whichever of the Debian or Ubuntu packages that rung needs are missing, and any that are
# named as arguments.
set -euo pipefail

packages=(make libc6-dev pkg-config ca-certificates libopenblas-openmp-dev libopenblas0
    libstb-dev nlohmann-json3-dev libprotozero-dev robin-map-dev libcli11-dev libminizip-dev
    zlib1g-dev libcsv-dev libpcre2-dev libcurl4-openssl-dev libxxhash-dev
    libkainjow-mustache-dev doctest-dev "$@")

if ! command -v apt-get >/dev/null; then
    echo "There is no apt-get here. Trying the build anyway; it needs: ${packages[*]}" >&2
    exit 0
fi

missing=()
for package in "${packages[@]}"; do
    status=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null || true)
    [[ $status == installed* ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

echo "Installing ${missing[*]}" >&2
as_root=()
((EUID == 0)) || as_root=(sudo)
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
