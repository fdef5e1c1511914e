# A program for each chapter of docs/tutorial.md: tutorial_1 to tutorial_7.
# Small as they are, optimizing them would only slow the build.
add_compile_options(-O0)
add_library(rung_chapter STATIC chapter.cpp)
target_link_libraries(rung_chapter PUBLIC rung_api)

add_custom_target(tutorial)
file(GLOB chapters [1-9]_*.cpp)
foreach(source ${chapters})
    get_filename_component(name ${source} NAME)
    string(SUBSTRING ${name} 0 1 number)
    add_executable(tutorial_${number} ${source})
    target_link_libraries(tutorial_${number} PRIVATE rung_chapter)
    add_dependencies(tutorial tutorial_${number})
endforeach()
target_sources(tutorial_7 PRIVATE laplace.cpp)
