find_package(MPI REQUIRED COMPONENTS CXX)

add_executable(rank_gradients rank_gradients.cpp)
target_link_libraries(rank_gradients PRIVATE rung_api rung_mpi)

rung_add_test(mpi rung_harness rung_engine)
target_compile_definitions(mpi_test PRIVATE RUNG_MPIRUN="${MPIEXEC_EXECUTABLE}"
                                            RUNG_RANK_GRADIENTS="$<TARGET_FILE:rank_gradients>")
add_dependencies(mpi_test rank_gradients)
if(RUNG_SANITIZE)
    # Open MPI leaks its own allocations.
    set_tests_properties(mpi PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
endif()
