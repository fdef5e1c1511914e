rung_add_test(cpu rung_cpu rung_op_table rung_models)

foreach(set baseline avx2 avx512)
    if(TARGET rung_simd_${set})
        add_test(NAME cpu_symbols_${set}
                 COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DSET=${set}
                         "-DOBJECTS=$<TARGET_OBJECTS:rung_simd_${set}>"
                         -P ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.cmake)
    endif()
endforeach()
