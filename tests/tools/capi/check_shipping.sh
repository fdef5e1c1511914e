#!/usr/bin/env bash
# check_shipping.sh [packages] [static] [threads] [arm]      (by default all)
#
# Builds the committed tree in each distribution format, and tests the result. That takes several
# full builds, so CTest excludes it. It installs nothing outside a temporary directory.
#
#   packages  a clone's install, the .deb and the .tar.gz, after deleting the source and build;
#             librung's size and dependencies; 10,000 iterations of load, predict and free
#   static    the static program, in an otherwise empty chroot (as root)
#   threads   FetchContent, and eight threads under the thread sanitizer
#   arm       the C example for aarch64 under qemu, against x86
set -euo pipefail

repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'status=$?; ((status == 0)) || tail -n 30 "$scratch/log"; rm -rf "$scratch"' EXIT
cd "$scratch"
export CMAKE_GENERATOR=Ninja CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
if command -v ccache > /dev/null; then
    export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$scratch CCACHE_NOHASHDIR=1
fi

run_logged_command() { "$@" >> "$scratch/log" 2>&1; }
report_failure() { echo "FAILED: $*" >&2; exit 1; }
clone_source() { rm -rf source && run_logged_command git clone "file://$repository" source; }
list_dependencies() { readelf --dynamic "$1" | sed -n 's/.*NEEDED.*\[\(.*\)\.so.*/\1/p' | sort | xargs; }

build_target() { # TARGET CMAKE_ARGUMENT...
    run_logged_command cmake -S source -B source/build --fresh -DRUNG_TESTS=OFF "${@:2}"
    run_logged_command cmake --build source/build --target "$1"
}

# Installs the tree in clone/, builds its packages, and trains a small image model.
prepare_packages() {
    clone_source
    cp -r source/examples .
    cp source/tests/tools/capi/stress.cpp .
    build_target all
    run_logged_command cmake --install source/build --prefix "$scratch/clone" --strip
    (cd source/build && run_logged_command cpack -B "$scratch/packages")
    run_logged_command source/build/draw_leaves examples/leaves 200
    run_logged_command clone/bin/rung train examples/leaves.json data.path=examples/leaves/graded model.width=4 \
        train.epochs=2 --out small
    mapfile -t images < <(find examples/leaves -name '*.png' | sort | sed -n '1~4p')
    rm -rf source
}

check_install_prefix() {
    local prefix=$scratch/$1 libraries
    libraries=$(dirname "$(find "$prefix" -name librung.so)")
    rm -rf outside run
    run_logged_command "$prefix/bin/rung" train examples/abalone.json --out run
    "$prefix/bin/rung" predict run examples/abalone/abalone.csv > grades.csv
    (($(wc -l < grades.csv) == 4178)) || report_failure "$1: predict wrote $(wc -l < grades.csv) lines, expected 4178"

    run_logged_command cmake -S examples/embed -B outside -DCMAKE_PREFIX_PATH="$prefix"
    run_logged_command cmake --build outside
    run_logged_command outside/own_model
    outside/grade_images small "${images[@]}" > x86.txt

    local -x PKG_CONFIG_PATH=$libraries/pkgconfig
    # shellcheck disable=SC2046
    run_logged_command cc -std=c99 -pedantic -Werror -static examples/embed/grade_images.c -o by_pkg_config \
        $(pkg-config --static --cflags --libs rung)
    run_logged_command ./by_pkg_config small "${images[0]}"
    # shellcheck disable=SC2046
    run_logged_command c++ outside/CMakeFiles/own_model.dir/*.o $(pkg-config --libs rung-engine) -o by_pkg_config
    echo "$1: rung trains and predicts, and CMake and pkg-config link against it"
}

check_packages() {
    mkdir tarball && tar -xf packages/*.tar.gz -C tarball --strip-components 1
    run_logged_command apt-get install --simulate ./packages/*.deb
    dpkg-deb --extract packages/*.deb deb
    for prefix in clone tarball deb/usr; do check_install_prefix $prefix; done
    stat -c '%n: %s bytes' packages/*.deb packages/*.tar.gz
    echo "the .deb depends on $(dpkg-deb --field packages/*.deb Depends)"

    local library bytes rounds
    library=$(find clone -name librung.so)
    bytes=$(stat -Lc %s "$library")
    echo "librung.so: $bytes bytes; needs $(list_dependencies "$library")"
    ((bytes <= 2800000)) || report_failure "librung.so, with libstdc++, is over 2.8 MB"

    # Memory growth is measured without the sanitizer, whose metadata also grows.
    local stress=(stress.cpp -Iclone/include "${library%.so}.a" -fopenmp)
    run_logged_command c++ -fsanitize=leak "${stress[@]}" -o leaks
    run_logged_command ./leaks small 10000
    run_logged_command c++ "${stress[@]}" -o growth
    rounds=$(./growth small 10000 | tail -n 1)
    echo "the leak sanitizer reports no leak, and without it $rounds"
    (($(awk '{ print $(NF - 1) }' <<< "$rounds") < 500)) || report_failure "memory growth exceeds the limit: $rounds"

    clone_source && build_target rung_c -DRUNG_TOOL=OFF -DRUNG_OPENMP=OFF
    echo "without OpenMP it needs $(list_dependencies source/build/librung.so)"
    [[ $(list_dependencies source/build/librung.so) =~ ^(ld-linux[^ ]*\ )?libc\ libgcc_s\ libm$ ]] ||
        report_failure "expected only the dependencies libc, libgcc_s and libm"
}

check_static_build() {
    clone_source && build_target rung -DRUNG_STATIC=ON
    mkdir jail && strip source/build/rung -o jail/rung && cp -r examples jail/
    run_logged_command chroot jail /rung train examples/abalone.json --out table
    run_logged_command chroot jail /rung train examples/leaves.json data.path=examples/leaves/graded model.width=4 \
        train.epochs=2 --out images
    chroot jail /rung predict table examples/abalone/abalone.csv > plain.csv
    # Non-ASCII input is decoded by iconv, which here has no modules to load.
    sed '1s/^/\xef\xbb\xbf/' examples/abalone/abalone.csv > jail/marked.csv
    chroot jail /rung predict table marked.csv | cmp - plain.csv
    chroot jail /rung train examples/leaves.json data.path=examples/leaves/graded --out pretrained \
        model.weights=hf:timm/resnet18.a1_in1k 2> message && report_failure "training with hf: weights succeeded, expected an error"
    grep -q 'https://.*model.safetensors.*model.weights' message || report_failure "$(cat message)"
    echo "the static program, of $(stat -c %s jail/rung) bytes, trains in a chroot"
}

check_thread_safety() {
    mkdir host && cat > host/CMakeLists.txt << EOF
cmake_minimum_required(VERSION 4.4)
project(host CXX)
enable_testing()
include(FetchContent)
FetchContent_Declare(rung GIT_REPOSITORY "file://$repository"
                          GIT_TAG $(git -C "$repository" rev-parse HEAD))
FetchContent_MakeAvailable(rung)
add_executable(stress ../stress.cpp)
target_link_libraries(stress PRIVATE rung::c_static)
EOF
    run_logged_command cmake -S host -B host/build -DRUNG_OPENMP=OFF -DCMAKE_CXX_FLAGS="-fsanitize=thread -O1 -g1"
    local command
    command=$(ninja -C host/build -t commands stress | grep -- '-c .*stress.cpp')
    [[ $command =~ -W|-O2|-std=|-fvisibility|-fPI|-D ]] && report_failure "rung's flags propagate to the parent project: $command"
    [[ $(ctest --test-dir host/build -N) =~ Total\ Tests:\ 0 ]] || report_failure "rung's tests are added to the parent project"
    run_logged_command cmake --build host/build --target stress
    run_logged_command host/build/stress small 10
    echo "FetchContent propagates no flags or tests, and the thread sanitizer reports no race"
}

check_aarch64_build() {
    clone_source && build_target rung_c --toolchain "$scratch/source/tools/package/aarch64.cmake" -DRUNG_TOOL=OFF
    local example=(examples/embed/grade_images.c -Iclone/include)
    local libraries
    libraries=$(dirname "$(find "$scratch/clone" -name librung.so)")
    run_logged_command aarch64-linux-gnu-gcc "${example[@]}" -Lsource/build -lrung -Wl,-rpath,"$scratch/source/build" -o arm
    run_logged_command cc "${example[@]}" -L"$libraries" -lrung -Wl,-rpath,"$libraries" -o x86
    qemu-aarch64 -L /usr/aarch64-linux-gnu ./arm small "${images[@]}" > arm.txt
    ./x86 small "${images[@]}" | paste - arm.txt | awk '
        { for (i = 4; i <= NF / 2; ++i) {
              gap = $i - $(i + NF / 2)
              if ($i !~ /^[01]\./ || $(i + NF / 2) !~ /^[01]\./) gap = 1
              if (gap * gap > worst * worst) worst = gap < 0 ? -gap : gap } }
        END { printf "aarch64 and x86 differ by at most %g on %d images\n", worst, NR
              exit !(NR > 0 && worst <= 1e-4) }'
}

declare -A check_functions=([packages]=check_packages [static]=check_static_build
    [threads]=check_thread_safety [arm]=check_aarch64_build)
(($# > 0)) || set -- packages static threads arm
prepare_packages
for part in "$@"; do "${check_functions[$part]}"; done
