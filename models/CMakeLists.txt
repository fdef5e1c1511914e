rung_add_library(rung_models .)
target_link_libraries(rung_models PUBLIC rung_engine rung_cpu)
# Graph construction runs once per program, so it is optimized for librung's size.
rung_set_optimization(-Os registry/*.cpp backbones/*.cpp heads/*.cpp losses/*.cpp model.cpp)
