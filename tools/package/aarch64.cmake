# Cross-builds for 64-bit ARM Linux with an aarch64-linux-gnu-g++ of version 16:
#
#     cmake -B build-arm --toolchain tools/package/aarch64.cmake -DRUNG_TOOL=OFF
#
# The libraries need only headers, which the host's packages supply.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)
