find_package(CUDAToolkit 12 REQUIRED)
set(library_directories ${CUDAToolkit_LIBRARY_DIR} ${CUDAToolkit_LIBRARY_ROOT}/lib)
find_library(CUDNN_LIBRARY cudnn HINTS ${library_directories} REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp *.cu)
list(FILTER sources EXCLUDE REGEX "collectives.cpp$")
add_library(rung_cuda STATIC ${sources})
target_compile_definitions(rung_cuda PUBLIC RUNG_CUDA)
target_compile_options(rung_cuda PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda;--expt-relaxed-constexpr>")
# The static runtime looks for the driver only when a GPU is asked for.
target_link_libraries(rung_cuda PUBLIC rung_engine
                      PRIVATE CUDA::cudart_static CUDA::cublasLt ${CUDNN_LIBRARY})

if(RUNG_MPI)
    find_library(NCCL_LIBRARY nccl HINTS ${library_directories} REQUIRED)
    target_sources(rung_cuda PRIVATE collectives.cpp)
    target_compile_definitions(rung_cuda PUBLIC RUNG_NCCL)
    target_link_libraries(rung_cuda PRIVATE ${NCCL_LIBRARY})
endif()
