pkg_check_modules(stb REQUIRED IMPORTED_TARGET stb)
add_executable(draw_leaves draw_leaves.cpp)
target_link_libraries(draw_leaves PRIVATE rung_core PkgConfig::stb)

add_executable(fit_curve fit_curve.cpp)
target_link_libraries(fit_curve PRIVATE rung_engine)

add_subdirectory(embed)
if(RUNG_SANITIZE)
    # The library's checks need the C++ part of the sanitizers' runtime.
    set_target_properties(grade_images PROPERTIES LINKER_LANGUAGE CXX)
endif()
add_subdirectory(tutorial)
