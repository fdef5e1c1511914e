rung_add_library(rung_op_table op_table)
target_link_libraries(rung_op_table PUBLIC rung_engine rung_test_support)
set_source_files_properties(op_table/op_checks.cpp PROPERTIES COMPILE_OPTIONS -O1)

rung_add_test(engine rung_op_table)

add_subdirectory(cpu)
if(RUNG_CUDA)
    add_subdirectory(cuda)
endif()
