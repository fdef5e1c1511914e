rung_add_library(rung_core core)
target_link_libraries(rung_core PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
if(RUNG_OPENMP)
    find_package(OpenMP REQUIRED COMPONENTS CXX)
    target_link_libraries(rung_core PRIVATE OpenMP::OpenMP_CXX)
endif()

rung_add_library(rung_engine graph ops nn io backends/reference backends/fusions)
target_link_libraries(rung_engine PUBLIC rung_core
                                  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_include_directories(rung_engine SYSTEM PRIVATE ${RUNG_PROTOZERO_INCLUDE_DIR})
# Graph construction and header parsing run once, so they are optimized for librung's size.
rung_set_optimization(-Os graph/*.cpp ops/*.cpp nn/layers.cpp io/onnx*.cpp io/safetensors.cpp
                          backends/fusions/*.cpp core/json*.cpp core/files.cpp core/platform.cpp)

add_subdirectory(backends/cpu)
if(RUNG_CUDA)
    add_subdirectory(backends/cuda)
endif()
add_subdirectory(distributed)
