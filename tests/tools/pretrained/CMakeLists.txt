find_package(Threads REQUIRED)
rung_add_test(pretrained rung_api Threads::Threads)

add_executable(pooled_features EXCLUDE_FROM_ALL pooled_features.cpp)
target_link_libraries(pooled_features PRIVATE rung_api rung_cpu)
