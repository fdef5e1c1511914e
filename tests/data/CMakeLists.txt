find_package(ZLIB REQUIRED)
pkg_check_modules(minizip REQUIRED IMPORTED_TARGET minizip)
rung_add_library(rung_data_fixtures fixtures)
target_link_libraries(rung_data_fixtures PUBLIC rung_data rung_test_support
                                         PRIVATE ZLIB::ZLIB PkgConfig::minizip)

rung_add_test(data rung_data_fixtures REAL_DATA)
