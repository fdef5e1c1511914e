# Every external function that OBJECTS define must be in the namespace of their instruction set.
# The linker keeps one copy of any other function, so baseline code could call an AVX-512 copy.
execute_process(COMMAND ${NM} --defined-only --extern-only ${OBJECTS}
                OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(LENGTH ${SET} length)
set(own_namespace "_ZZ?NK?4rung3cpu${length}${SET}")
if(NOT listing MATCHES "${own_namespace}7kernelsE")
    message(FATAL_ERROR "the objects don't define rung::cpu::${SET}::kernels:\n${listing}")
endif()

string(REGEX MATCHALL " [TW] [^\n]+" functions "${listing}")
list(FILTER functions EXCLUDE REGEX "^ . ${own_namespace}")
if(functions)
    message(FATAL_ERROR "functions built for ${SET} outside its namespace: ${functions}")
endif()
