rung_add_test(resume rung_harness rung_api)

# The shim is never instrumented, since it is loaded before the sanitizer runtime is initialized.
add_library(write_faults MODULE write_faults.c)
target_compile_options(write_faults PRIVATE -fno-sanitize=all)
target_link_options(write_faults PRIVATE -fno-sanitize=all)
target_link_libraries(write_faults PRIVATE ${CMAKE_DL_LIBS})
# The last argument is the stride over each command's faults. By default, all are injected.
if(RUNG_SANITIZE)
    set(stride 97)
else()
    set(stride 29)
endif()
add_test(NAME write_faults COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/write_faults.sh ${PROJECT_BINARY_DIR}
                                   ${stride})
