# Other tests run these commands under the sanitizers, on smaller inputs.
if(TARGET draw_leaves AND NOT RUNG_SANITIZE)
    add_test(NAME manual COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/manual.sh ${PROJECT_BINARY_DIR})
endif()
