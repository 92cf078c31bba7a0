set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER xtensa-lx106-elf-gcc)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_C_FLAGS "-Os -g -mlongcalls -Wall -Wextra -Werror -ffunction-sections -fdata-sections ${EXTRA_CFLAGS}")
set(STAND_INS "${CMAKE_CURRENT_LIST_DIR}")

function(stand_in_link target entry map)
    target_sources(${target} PRIVATE "${STAND_INS}/library.c")
    target_link_options(${target} PRIVATE -nostartfiles -e ${entry} "-T${STAND_INS}/chip.ld" "-Wl,-Map=${map}"
        -Wl,--gc-sections,--unresolved-symbols=ignore-all,--no-warn-rwx-segments)
endfunction()
