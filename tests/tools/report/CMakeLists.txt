rung_add_test(report rung_harness rung_api)

foreach(chapter RANGE 1 7)
    add_test(NAME tutorial_${chapter} COMMAND tutorial_${chapter} ${CMAKE_CURRENT_BINARY_DIR}/figures)
endforeach()
