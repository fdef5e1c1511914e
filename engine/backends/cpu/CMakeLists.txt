rung_add_library(rung_cpu .)
target_link_libraries(rung_cpu PUBLIC rung_engine)

# So that a ReLU's gradient becomes vector selects, rather than branches that can't be predicted.
set_source_files_properties(elementwise_kernels.cpp PROPERTIES
                            COMPILE_OPTIONS "-O3;-fno-trapping-math")
# It only rewrites graphs and creates kernels, whose loops are in convolution/.
rung_set_optimization(-Os convolution_kernels.cpp)

# The sources in simd/, compiled for one instruction set into the namespace of that name.
file(GLOB simd_sources CONFIGURE_DEPENDS simd/*.cpp)
function(rung_add_simd_target name)
    add_library(rung_simd_${name} OBJECT ${simd_sources})
    target_include_directories(rung_simd_${name} PRIVATE ${PROJECT_SOURCE_DIR})
    target_compile_definitions(rung_simd_${name} PRIVATE RUNG_TARGET=${name})
    # Neither maths flag lets the compiler reorder a sum.
    target_compile_options(rung_simd_${name} PRIVATE -O3 -ffp-contract=fast -fno-math-errno ${ARGN})
    target_sources(rung_cpu PRIVATE $<TARGET_OBJECTS:rung_simd_${name}>)
endfunction()

if(RUNG_SANITIZE)
    # Checks for undefined behaviour stop these unrolled loops from folding to constants, and the
    # files then take minutes to compile. Their memory accesses are still checked.
    set_source_files_properties(simd/gemm.cpp simd/winograd_transforms.cpp PROPERTIES
                                COMPILE_OPTIONS -fno-sanitize=undefined)
endif()

rung_add_simd_target(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    rung_add_simd_target(avx2 -mavx2 -mfma)
    rung_add_simd_target(avx512 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma
                     -mprefer-vector-width=512)
endif()

if(RUNG_BLAS)
    pkg_check_modules(OpenBLAS REQUIRED IMPORTED_TARGET GLOBAL openblas)
    target_link_libraries(rung_cpu PRIVATE PkgConfig::OpenBLAS)
    set_source_files_properties(runtime/openblas.cpp PROPERTIES COMPILE_DEFINITIONS RUNG_BLAS)
endif()
