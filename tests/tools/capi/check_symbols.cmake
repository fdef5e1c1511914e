# The shared and static librung define exactly the functions of HEADER, and the shared one
# depends only on the C and OpenMP runtimes. Its size limit is 2 MB, plus 0.8 MB of libstdc++.
file(READ ${HEADER} header)
string(REGEX MATCHALL "rung_[a-z_]+\\(" declared "${header}")
list(TRANSFORM declared REPLACE "\\(" "")
list(REMOVE_DUPLICATES declared)
list(SORT declared)

foreach(library "--dynamic;${SHARED}" "--extern-only;${STATIC}")
    execute_process(COMMAND ${NM} --defined-only ${library}
                    OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCHALL " [A-Za-z] [^\n]+" defined "${listing}")
    list(TRANSFORM defined REPLACE "^ . " "")
    list(SORT defined)
    if(NOT defined STREQUAL declared)
        message(FATAL_ERROR "${library} defines ${defined}, but the header has ${declared}")
    endif()
endforeach()

execute_process(COMMAND ${READELF} --dynamic ${SHARED}
                OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "NEEDED[^\n]+" needed "${listing}")
list(FILTER needed EXCLUDE REGEX "\\[(lib(c|m|gcc_s|g?omp|pthread)\\.so|ld-linux)")
if(needed)
    message(FATAL_ERROR "${SHARED} has dependencies other than the runtimes: ${needed}")
endif()

function(check_size library max_bytes)
    execute_process(COMMAND ${STRIP} ${library} -o stripped.so COMMAND_ERROR_IS_FATAL ANY)
    file(SIZE stripped.so bytes)
    if(bytes GREATER max_bytes)
        message(FATAL_ERROR "stripped, ${library} has ${bytes} bytes, expected at most ${max_bytes}")
    endif()
endfunction()

if(CONFIG STREQUAL Release)
    check_size(${WITHOUT_RUNTIME} 2000000)
    check_size(${SHARED} 2800000)
endif()
