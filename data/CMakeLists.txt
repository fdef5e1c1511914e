# All that prediction needs of the data layer: no CSV, no zip, no HTTP.
rung_add_library(rung_transforms schema codecs transforms)
target_link_libraries(rung_transforms PUBLIC rung_core nlohmann_json::nlohmann_json)
target_include_directories(rung_transforms SYSTEM PRIVATE ${RUNG_STB_INCLUDE_DIR})

# Their loops over bytes and pixels need the vectorizer.
rung_set_optimization(-O3 transforms/resample.cpp transforms/image_transform.cpp
                          readers/text_file_reader.cpp)
rung_set_optimization(-Os transforms/preprocessing.cpp codecs/registry.cpp schema/column_names.cpp)

if(NOT RUNG_TOOL)
    return()
endif()

pkg_check_modules(minizip REQUIRED IMPORTED_TARGET minizip)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
find_library(LIBCSV csv REQUIRED)
find_package(Iconv REQUIRED)
find_package(tsl-robin-map REQUIRED)
rung_add_library(rung_data readers autodetect dataset)
target_link_libraries(rung_data PUBLIC rung_transforms tsl::robin_map
                                PRIVATE PkgConfig::minizip PkgConfig::pcre2 ${LIBCSV} Iconv::Iconv)
