pkg_check_modules(stb REQUIRED IMPORTED_TARGET stb)
find_package(Threads REQUIRED)

add_executable(capi_stress stress.cpp)
target_link_libraries(capi_stress PRIVATE rung::c_static Threads::Threads)

rung_add_test(capi rung::c rung_harness rung_inference PkgConfig::stb)
target_sources(capi_test PRIVATE allocations.cpp)
target_compile_definitions(capi_test PRIVATE RUNG_BUILD_DIR="${PROJECT_BINARY_DIR}"
                                             RUNG_STRESS="$<TARGET_FILE:capi_stress>")
add_dependencies(capi_test capi_stress grade_images grade_row)
if(RUNG_OPENMP)
    find_package(OpenMP REQUIRED COMPONENTS CXX)
    target_link_libraries(capi_test PRIVATE OpenMP::OpenMP_CXX)
endif()

# A sanitized library can't be loaded into an uninstrumented Python.
find_program(RUNG_PYTHON python3)
if(RUNG_PYTHON AND NOT RUNG_SANITIZE)
    target_compile_definitions(capi_test PRIVATE RUNG_PYTHON="${RUNG_PYTHON}"
                                                 RUNG_LIBRARY="$<TARGET_FILE:rung_c>")
endif()

add_test(NAME example_own_model COMMAND own_model)
if(NOT APPLE AND NOT RUNG_SANITIZE)
    # librung's own code, without the copy of libstdc++, for the size limit.
    add_library(rung_c_without_runtime MODULE $<TARGET_OBJECTS:rung_capi_objects>)
    target_link_libraries(rung_c_without_runtime PRIVATE rung_inference)
    target_link_options(rung_c_without_runtime PRIVATE LINKER:--gc-sections)
    add_test(NAME capi_symbols
             COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DREADELF=${CMAKE_READELF}
                     -DSTRIP=${CMAKE_STRIP} -DCONFIG=$<CONFIG>
                     -DHEADER=${PROJECT_SOURCE_DIR}/tools/capi/rung.h
                     -DSHARED=$<TARGET_FILE:rung_c> -DSTATIC=$<TARGET_FILE:rung_c_static>
                     -DWITHOUT_RUNTIME=$<TARGET_FILE:rung_c_without_runtime>
                     -P ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.cmake)
    add_test(NAME portable_binaries COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_portable.sh
                                            $<TARGET_FILE:rung> $<TARGET_FILE:rung_c>)
endif()
