cmake_minimum_required(VERSION 4.4)
project(rung VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
include(tools/package/check_compiler.cmake)

option(RUNG_TOOL "Build the rung program, and not only the libraries" ${PROJECT_IS_TOP_LEVEL})
option(RUNG_INSTALL "Add install rules and packages" ${PROJECT_IS_TOP_LEVEL})
option(RUNG_STATIC "Link the rung program fully statically, without OpenBLAS or libcurl" OFF)
option(RUNG_OPENMP "Parallelize with OpenMP" ON)
include(CMakeDependentOption)
cmake_dependent_option(RUNG_BLAS "Offer OpenBLAS beside rung's own GEMM" ${RUNG_TOOL}
                       "NOT RUNG_STATIC" OFF)
cmake_dependent_option(RUNG_CURL "Download hf: weights with libcurl" ON "NOT RUNG_STATIC" OFF)
option(RUNG_CUDA "Build the CUDA backend" OFF)
option(RUNG_MPI "Train across processes under mpirun" OFF)
cmake_dependent_option(RUNG_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL}
                       "RUNG_TOOL;NOT RUNG_STATIC" OFF)
option(RUNG_SANITIZE "Build under the address and undefined-behaviour sanitizers" OFF)
option(RUNG_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# -O2 builds much faster than -O3, and the kernels that need more ask for it themselves.
add_compile_options("$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O2>"
                    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
if(RUNG_WERROR)
    add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Werror>")
endif()
if(RUNG_SANITIZE)
    add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -O1 -g1)
    add_link_options(-fsanitize=address,undefined)
    add_compile_definitions(RUNG_SANITIZE)
endif()

if(RUNG_CUDA)
    # Machine code for A100 and H100, which other Ampere and Ada cards run too; PTX for newer ones.
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "GPUs to compile for")
    # nvcc 13 rejects GCC 16 as its host compiler, and compiles C++20 at most.
    if(NOT DEFINED ENV{CUDAHOSTCXX})
        find_program(CMAKE_CUDA_HOST_COMPILER NAMES g++-15 g++-14 g++-13 g++-12 REQUIRED)
    endif()
    enable_language(CUDA)
    # The host compiler's library directory holds an older libstdc++, which must not be linked.
    list(FILTER CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES EXCLUDE REGEX "/gcc/")
    set(CMAKE_CUDA_STANDARD 20)
    set(CMAKE_CUDA_EXTENSIONS OFF)
endif()

# The libraries need only header-only packages.
find_package(nlohmann_json REQUIRED)
find_path(RUNG_STB_INCLUDE_DIR stb/stb_image.h REQUIRED)
find_path(RUNG_PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
if(RUNG_TOOL OR RUNG_BLAS)
    find_package(PkgConfig REQUIRED)
endif()

# One set of objects serves the program, the static library and the shared one.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-ffunction-sections;-fdata-sections>")
if(RUNG_STATIC)
    set(CMAKE_FIND_LIBRARY_SUFFIXES .a)
endif()

# A static library of every .cpp file under the given directories. simd/ has targets of its own.
function(rung_add_library name)
    list(TRANSFORM ARGN APPEND "/*.cpp" OUTPUT_VARIABLE patterns)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${patterns})
    list(FILTER sources EXCLUDE REGEX "(^|/)simd/")
    add_library(${name} STATIC ${sources})
    target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
    target_compile_features(${name} PUBLIC cxx_std_23)
endfunction()

# Overrides the release build's optimization level for the sources that match the given patterns.
function(rung_set_optimization level)
    file(GLOB_RECURSE sources ${ARGN})
    set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:${level}>)
endfunction()

# A shipped binary runs where GCC 16's runtime is not installed. It is also linked with its final
# RPATH, because CMake would pad the build tree's with empty entries, which mean "the working
# directory" to the loader.
function(rung_make_portable name)
    set_target_properties(${name} PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                                             INSTALL_RPATH_USE_LINK_PATH ON)
    if(NOT RUNG_SANITIZE)
        target_link_options(${name} PRIVATE -static-libstdc++
                            $<IF:$<PLATFORM_ID:Darwin>,LINKER:-dead_strip,LINKER:--gc-sections>)
    endif()
endfunction()

add_subdirectory(engine)
add_subdirectory(models)
add_subdirectory(data)
add_subdirectory(tools)

# The same names serve find_package and add_subdirectory.
set(public_libraries core engine cpu models c c_static)
foreach(name IN LISTS public_libraries)
    add_library(rung::${name} ALIAS rung_${name})
endforeach()
if(RUNG_INSTALL)
    add_subdirectory(tools/package)
endif()

if(RUNG_TOOL AND PROJECT_IS_TOP_LEVEL AND NOT RUNG_STATIC)
    add_subdirectory(examples)
endif()

if(RUNG_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
