pkg_check_modules(stb REQUIRED IMPORTED_TARGET stb)
rung_library(rung_harness harness)
target_link_libraries(rung_harness PUBLIC rung_test_support nlohmann_json::nlohmann_json
                                   PRIVATE PkgConfig::stb)
target_compile_definitions(rung_harness PRIVATE RUNG_BINARY="$<TARGET_FILE:rung>")
add_dependencies(rung_harness rung)

rung_test(tools rung_harness rung_experiment REAL_DATA)
add_test(NAME example_fit_curve COMMAND fit_curve)

add_subdirectory(capi)
add_subdirectory(compare)
add_subdirectory(export)
add_subdirectory(limits)
add_subdirectory(report)
add_subdirectory(weights)
if(RUNG_MPI)
    add_subdirectory(mpi)
endif()
