/* Calls the ROM's routines, which use the windowed ABI, from call0 code. It also turns the coprocessors on. */
#include "lx6.inc"

#define ROM_VECTORS 0x40000000      /* They include the handlers of a register window's overflow and underflow. */
#define PS_WINDOWED 0x4002F         /* Those exceptions are on, the mode is user, and every interrupt is masked. */
#define FPU (1 << 0)                /* ESP-IDF 5.5.1, xtensa/esp32s3/include/xtensa/config/tie.h. */
#define VECTOR_UNIT (1 << 3)
#define FRAME_BYTES 64

/* Takes the routine in a8, and up to six arguments. If the routine runs out of registers, the ROM saves a0 to a3 below
 * our stack pointer. It saves a4 to a7 from 32 bytes below the caller's stack pointer, which it reads at a1 - 12. */
function call_windowed, local
    mov a9, a1
    addi a1, a1, -FRAME_BYTES
    addi a10, a1, -12
    s32i a9, a10, 0
    .irp n, 12, 13, 14, 15
    s32i a\n, a1, 4 * (\n - 12)
    .endr
    mov a10, a2
    mov a11, a3
    mov a12, a4
    mov a13, a5
    mov a14, a6
    mov a15, a7

    rsil a2, 15
    rsr.vecbase a3
    movi a4, ROM_VECTORS
    wsr.vecbase a4
    rsr_number SR_WINDOWBASE, 4     /* Ours is the only live window. Those of the ROM's boot code are forgotten. */
    ssl a4
    movi a4, 1
    sll a4, a4
    wsr_number SR_WINDOWSTART, 4
    movi a4, PS_WINDOWED
    wsr.ps a4
    rsync
    callx8 8
    wsr.vecbase a3
    wsr.ps a2
    rsync

    mov a2, a10
    .irp n, 12, 13, 14, 15
    l32i a\n, a1, 4 * (\n - 12)
    .endr
    addi a1, a1, FRAME_BYTES
    ret
end_function call_windowed

.macro rom_routine name, address
function \name
    movi a8, \address
    j call_windowed
end_function \name
.endm

/* ESP-IDF 5.5.1, esp_rom/esp32s3/ld/esp32s3.rom.ld. */
rom_routine esp_rom_spiflash_select_qio_pins, 0x40000A68
rom_routine esp_rom_spiflash_config_clk, 0x40000A98
rom_routine esp_rom_spiflash_config_readmode, 0x40000AA4
rom_routine Cache_Disable_DCache, 0x40001884
rom_routine Cache_Enable_DCache, 0x40001890
rom_routine rom_Cache_Suspend_DCache, 0x400018B4
rom_routine Cache_Resume_DCache, 0x400018C0
rom_routine rom_config_data_cache_mode, 0x40001A28
rom_routine ets_update_cpu_frequency, 0x40001A4C
rom_routine gpio_pad_set_drv, 0x40001B18
rom_routine ets_efuse_get_spiconfig, 0x40001F74
rom_routine ets_efuse_get_wp_pad, 0x40001FA4
rom_routine rom_i2c_writeReg, 0x40005D60
rom_routine rom_i2c_writeReg_Mask, 0x40005D6C

function edge_esp32s3_enable_coprocessors
    movi a2, FPU | VECTOR_UNIT
    wsr_number SR_CPENABLE, 2
    rsync
    ret
end_function edge_esp32s3_enable_coprocessors

/* This makes the linker script's section of that name read-only. Else ld warns that the code's segment is writable. */
    .section .iram0.dummy, "a", @nobits
