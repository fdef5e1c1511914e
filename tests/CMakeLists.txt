find_package(doctest REQUIRED)

# Tests spend their time in the libraries, so optimizing them would only slow the build.
# Under clang, doctest 2.4.9 includes <ciso646>, for which libstdc++ has a #warning.
add_compile_options(-O0 -Wno-cpp)
add_compile_definitions(DOCTEST_CONFIG_SUPER_FAST_ASSERTS RUNG_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

rung_add_library(rung_test_support support)
target_link_libraries(rung_test_support PUBLIC doctest::doctest rung_core)

# One program from the *_test.cpp files of the current directory, and of its subdirectories that
# have no CMakeLists.txt, linked to the given libraries. Cases in the suite "real data" are a CTest
# entry of their own, so that a skip is reported.
function(rung_add_test name)
    cmake_parse_arguments(PARSE_ARGV 1 arg REAL_DATA "" "")
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
    file(GLOB subprojects RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
    foreach(subproject IN LISTS subprojects)
        cmake_path(GET subproject PARENT_PATH directory)
        list(FILTER sources EXCLUDE REGEX "^${directory}/")
    endforeach()
    add_executable(${name}_test ${sources})
    target_link_libraries(${name}_test PRIVATE rung_test_support ${arg_UNPARSED_ARGUMENTS})
    add_test(NAME ${name} COMMAND ${name}_test "--test-suite-exclude=real data")
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
    if(arg_REAL_DATA)
        add_test(NAME ${name}_real_data COMMAND ${name}_test "--test-suite=real data")
        set_tests_properties(${name}_real_data PROPERTIES SKIP_RETURN_CODE 77)
    endif()
endfunction()

add_subdirectory(engine)
add_subdirectory(models)
add_subdirectory(data)
add_subdirectory(tools)
add_subdirectory(docs)
add_subdirectory(fuzz)
