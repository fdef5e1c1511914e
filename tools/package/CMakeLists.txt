# What `cmake --install` puts in a prefix, and the .deb and .tar.gz that CPack makes of it.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

if(RUNG_TOOL)
    install(TARGETS rung)
endif()
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})

if(NOT RUNG_STATIC)
    foreach(name IN LISTS public_libraries)
        set_target_properties(rung_${name} PROPERTIES EXPORT_NAME ${name})
    endforeach()
    install(TARGETS rung_c rung_c_static EXPORT rung
            INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
    install(FILES ../capi/rung.h TYPE INCLUDE)
    # Our includes are written from the root, as in "engine/ops/ops.h".
    install(TARGETS rung_core rung_engine rung_cpu rung_models EXPORT rung
            INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/rung)
    install(DIRECTORY ${PROJECT_SOURCE_DIR}/engine ${PROJECT_SOURCE_DIR}/models
            DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/rung
            FILES_MATCHING PATTERN *.h PATTERN cuda EXCLUDE)

    set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/rung)
    install(EXPORT rung NAMESPACE rung:: FILE rung-targets.cmake DESTINATION ${package_directory})
    configure_file(rung-config.cmake.in rung-config.cmake @ONLY)
    write_basic_package_version_file(rung-config-version.cmake COMPATIBILITY SameMinorVersion)
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/rung-config.cmake
                  ${CMAKE_CURRENT_BINARY_DIR}/rung-config-version.cmake
            DESTINATION ${package_directory})

    # Paths are relative to the .pc file, so that the prefix can move.
    file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
         ${CMAKE_INSTALL_FULL_INCLUDEDIR})
    if(RUNG_OPENMP)
        find_package(OpenMP REQUIRED COMPONENTS CXX)
        list(TRANSFORM OpenMP_CXX_LIB_NAMES PREPEND -l OUTPUT_VARIABLE openmp_flags)
        list(JOIN openmp_flags " " openmp_flags)
    endif()
    if(RUNG_BLAS)
        set(blas_package openblas)
    endif()
    foreach(file rung.pc rung-engine.pc)
        configure_file(${file}.in ${file} @ONLY)
        install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${file}
                DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
    endforeach()
endif()

if(PROJECT_IS_TOP_LEVEL)
    set(CPACK_GENERATOR TGZ)
    if(RUNG_STATIC)
        set(CPACK_PACKAGE_NAME rung-static)
    elseif(EXISTS /etc/debian_version)
        list(APPEND CPACK_GENERATOR DEB)
    endif()
    set(CPACK_SYSTEM_NAME ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
    set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Train and ship ordinal models")
    set(CPACK_PACKAGE_DESCRIPTION "The rung program, the C library librung, and the C++ engine.")
    set(CPACK_PACKAGE_CONTACT "The rung project")
    set(CPACK_STRIP_FILES ON)
    set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
    set(CPACK_DEBIAN_PACKAGE_SECTION science)
    set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
    if(RUNG_BLAS)
        set(CPACK_DEBIAN_PACKAGE_SUGGESTS libopenblas-dev)  # to link rung::cpu
    endif()
    include(CPack)
endif()
