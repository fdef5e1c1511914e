# librung is one object, prelinked from the C API and what it needs of our libraries and of
# libstdc++, in which only the rung_* functions stay global. So neither form of it can clash with a
# host's symbols, or needs GCC 16's runtime.
#
# The variant of openblas.cpp without OpenBLAS comes first, so that the linker skips the real one.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(rung_capi_objects OBJECT ${sources}
                                     ${PROJECT_SOURCE_DIR}/engine/backends/cpu/runtime/openblas.cpp)
target_include_directories(rung_capi_objects PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(rung_capi_objects PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(rung.cpp PROPERTIES
                            COMPILE_DEFINITIONS RUNG_VERSION="${PROJECT_VERSION}")
rung_set_optimization(-Os rung.cpp)

set(libraries rung_inference rung_transforms rung_models rung_cpu rung_engine rung_core)
list(TRANSFORM libraries REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archives)
# Named explicitly, since a C project links no runtime of C++ or OpenMP by itself.
set(runtimes m)
if(RUNG_SANITIZE)
    list(APPEND runtimes stdc++)
else()
    foreach(name libstdc++.a libgcc.a)
        execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${name}
                        OUTPUT_VARIABLE archive OUTPUT_STRIP_TRAILING_WHITESPACE)
        list(APPEND archives ${archive})
    endforeach()
endif()
if(RUNG_OPENMP)
    find_package(OpenMP REQUIRED COMPONENTS CXX)
    list(APPEND runtimes ${OpenMP_CXX_LIB_NAMES})
endif()

set(prelinked ${CMAKE_CURRENT_BINARY_DIR}/rung.o)
# Not CMAKE_LINKER, which beside clang may be an lld that can't merge section groups.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-prog-name=ld OUTPUT_VARIABLE system_linker
                OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT APPLE)  # whose linker makes hidden symbols local by itself
    set(merge_duplicates --force-group-allocation --unique)
    set(hide COMMAND ${CMAKE_COMMAND} -DOBJECT=${prelinked} -DNM=${CMAKE_NM}
                     -DOBJCOPY=${CMAKE_OBJCOPY} -P ${CMAKE_CURRENT_SOURCE_DIR}/hide_symbols.cmake)
endif()
add_custom_command(OUTPUT ${prelinked}
                   COMMAND ${system_linker} -r ${merge_duplicates} -o ${prelinked}
                           $<TARGET_OBJECTS:rung_capi_objects> ${archives}
                   ${hide}
                   DEPENDS rung_capi_objects $<TARGET_OBJECTS:rung_capi_objects> ${libraries}
                           hide_symbols.cmake
                   COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(rung_capi_prelinked DEPENDS ${prelinked})

add_library(rung_c SHARED ${prelinked})
add_library(rung_c_static STATIC ${prelinked})
foreach(library rung_c rung_c_static)
    add_dependencies(${library} rung_capi_prelinked)
    set_target_properties(${library} PROPERTIES OUTPUT_NAME rung LINKER_LANGUAGE CXX
                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                          ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
    target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
endforeach()
set_target_properties(rung_c PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
rung_make_portable(rung_c)
target_link_libraries(rung_c PRIVATE ${runtimes})
target_link_libraries(rung_c_static INTERFACE ${runtimes})
