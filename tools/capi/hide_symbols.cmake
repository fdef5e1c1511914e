# Makes every symbol that OBJECT defines local, but for the rung_* functions.
#
# A "unique" symbol, such as an inline function's static, can only go local once it is weak. They are
# weakened by name, since a pattern would weaken references too, which a static link then leaves null.
execute_process(COMMAND ${NM} --defined-only ${OBJECT}
                OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " u [^\n]+" weaken "${listing}")
list(TRANSFORM weaken REPLACE "^ u " "--weaken-symbol=")
execute_process(COMMAND ${OBJCOPY} ${weaken} ${OBJECT} COMMAND_ERROR_IS_FATAL ANY)
# The address sanitizer's flag is a common symbol that all objects of one binary must share.
execute_process(COMMAND ${OBJCOPY} --wildcard --keep-global-symbol=rung_*
                        --keep-global-symbol=___asan_globals_registered ${OBJECT}
                COMMAND_ERROR_IS_FATAL ANY)
