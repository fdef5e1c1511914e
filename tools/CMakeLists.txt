# All that a program needs to run a saved model: no CSV, zip, HTTP or command line.
rung_add_library(rung_inference inference)
target_link_libraries(rung_inference PUBLIC rung_engine rung_models rung_transforms)
rung_set_optimization(-Os inference/model_*.cpp inference/*_json.cpp inference/batch_memory.cpp
                          inference/ensemble.cpp)

add_subdirectory(capi)

if(NOT RUNG_TOOL)
    return()
endif()

rung_add_library(rung_api config pretrained evaluation training report explain export compare api)
target_link_libraries(rung_api PUBLIC rung_inference rung_data $<TARGET_NAME_IF_EXISTS:rung_cuda>)
if(RUNG_CURL)
    find_package(CURL REQUIRED)
    target_link_libraries(rung_api PRIVATE CURL::libcurl)
    target_compile_definitions(rung_api PUBLIC RUNG_CURL)
endif()

# Each report template becomes a raw string in templates.inc, so the binary needs no other file.
file(GLOB templates CONFIGURE_DEPENDS report/templates/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${templates})
set(entries "")
foreach(template ${templates})
    cmake_path(GET template FILENAME name)
    file(READ ${template} text)
    string(APPEND entries "{\"${name}\", R\"template(${text})template\"},\n")
endforeach()
file(CONFIGURE OUTPUT report/templates.inc CONTENT "@entries@" @ONLY)
find_path(MUSTACHE_INCLUDE_DIR kainjow/mustache.hpp REQUIRED)
target_include_directories(rung_api SYSTEM PRIVATE ${MUSTACHE_INCLUDE_DIR}
                                                   ${CMAKE_CURRENT_BINARY_DIR}/report)

find_package(CLI11 REQUIRED)
find_package(Threads REQUIRED)
rung_add_library(rung_cli bench cli)
target_link_libraries(rung_cli PUBLIC rung_api CLI11::CLI11 Threads::Threads
                                      $<TARGET_NAME_IF_EXISTS:rung_mpi>)
target_compile_definitions(rung_cli PRIVATE RUNG_VERSION="${PROJECT_VERSION}")

# These files only parse and print, so optimizing them would only slow the build.
rung_set_optimization(-O0 cli/*.cpp config/*.cpp report/page/*.cpp report/run_report.cpp
                          report/run_charts.cpp compare/comparison*.cpp compare/methods.cpp)
# Of the copies of a template such as std::string, the linker keeps the first for the whole program,
# so the optimized objects go first.
add_executable(rung $<TARGET_OBJECTS:rung_data> $<TARGET_OBJECTS:rung_transforms>
                    "$<FILTER:$<TARGET_OBJECTS:rung_api>,INCLUDE,/(evaluation|training)/[^/]*$>"
                    $<TARGET_OBJECTS:rung_inference> $<TARGET_OBJECTS:rung_models>
                    $<TARGET_OBJECTS:rung_engine>)
target_link_libraries(rung PRIVATE rung_cli)
rung_make_portable(rung)
target_link_options(rung PRIVATE -static-libgcc)
if(RUNG_STATIC)
    find_package(ZLIB REQUIRED)
    target_link_libraries(rung_data PRIVATE ZLIB::ZLIB)
    target_link_options(rung PRIVATE -static)
endif()
