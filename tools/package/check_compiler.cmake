# Clang is accepted too, so the test is for the standard library that both compilers need.
include(CheckSourceCompiles)
set(CMAKE_REQUIRED_QUIET ON)
check_source_compiles(CXX "#include <version>
    static_assert(_GLIBCXX_RELEASE >= 16 && __cpp_explicit_this_parameter);
    int main() {}" RUNG_COMPILER_IS_SUPPORTED)
if(NOT RUNG_COMPILER_IS_SUPPORTED)
    # The leading space stops CMake from wrapping the line.
    message(FATAL_ERROR " rung needs GCC 16, got ${CMAKE_CXX_COMPILER_ID} "
        "${CMAKE_CXX_COMPILER_VERSION}: install g++-16 or conda-forge's gxx=16 (see "
        "docs/install.md), then run CXX=g++-16 cmake -B build --fresh")
endif()
