rung_add_test(fuzz_seeds rung_data_fixtures rung_api)
target_sources(fuzz_seeds_test PRIVATE targets.cpp)

option(RUNG_FUZZ "Build the fuzzer, which needs clang and RUNG_SANITIZE" OFF)
if(NOT RUNG_FUZZ)
    return()
endif()
if(NOT RUNG_SANITIZE OR NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    message(FATAL_ERROR "RUNG_FUZZ needs clang and RUNG_SANITIZE. tests/fuzz/run.sh sets both.")
endif()

# Only parsers have coverage instrumentation, so kernels neither slow nor guide the fuzzer. The
# parsers named here belong to libraries that are otherwise not instrumented.
file(GLOB config ${PROJECT_SOURCE_DIR}/tools/config/*.cpp)
add_executable(fuzzer fuzzer.cpp targets.cpp ../data/fixtures/archives.cpp ${config}
                      ${PROJECT_SOURCE_DIR}/engine/core/json_checks.cpp
                      ${PROJECT_SOURCE_DIR}/engine/io/safetensors.cpp)
pkg_check_modules(minizip REQUIRED IMPORTED_TARGET minizip)
target_link_libraries(fuzzer PRIVATE rung_inference rung_data PkgConfig::minizip)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
foreach(target fuzzer rung_transforms rung_data rung_inference)
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()
# Tracing comparisons finds the magic numbers of binary formats, and only slows JSON parsing.
# Without SHELL, CMake would drop -O1 as a duplicate, and leave the tests' -O0.
target_compile_options(fuzzer PRIVATE SHELL:-O1 -fno-sanitize-coverage=trace-cmp)
