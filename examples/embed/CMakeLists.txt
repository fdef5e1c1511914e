# A project of its own, as yours would be: cmake -S examples/embed -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 4.4)
project(rung_embed_examples LANGUAGES C CXX)

if(NOT TARGET rung::c)
    find_package(rung 0.1 REQUIRED)
endif()

add_executable(grade_images grade_images.c)
set_target_properties(grade_images PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(grade_images PRIVATE rung::c)

add_executable(grade_row grade_row.cpp)
target_compile_features(grade_row PRIVATE cxx_std_11)
target_link_libraries(grade_row PRIVATE rung::c_static)

add_executable(own_model own_model.cpp)
target_link_libraries(own_model PRIVATE rung::models rung::cpu)
