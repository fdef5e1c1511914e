#!/usr/bin/env bash
# Runs the README's two commands, verbatim, on the last commit in a fresh minimal Debian, and times
# them. The toolchain comes from conda-forge, as in docs/install.md. Needs root, debootstrap and
# micromamba.
set -euo pipefail
cd "$(dirname "$0")/../.."
root=$PWD/build-debian

rm -rf "$root"
debootstrap --variant=minbase bookworm "$root" >/dev/null
cp /etc/hosts /etc/resolv.conf "$root/etc"
micromamba create -q -y -p "$root/gcc16" --relocate-prefix /gcc16 -c conda-forge gxx=16 cmake=4.4
git archive --prefix=rung/ HEAD | tar -x -C "$root"

# The mounts are in a private namespace, so they are removed when the command exits.
for command in examples/demo.sh tests/run.sh; do
    start=$SECONDS
    env -i PATH=/gcc16/bin:/usr/sbin:/usr/bin HOME=/root CC="gcc --sysroot=/" CXX="g++ --sysroot=/" \
        unshare --root="$root" --wd=/rung --pid --fork --mount-proc "$command"
    echo "== $command passed in $((SECONDS - start)) s"
done
