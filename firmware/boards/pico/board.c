/* Initialises the chip, and restarts it. */
#include "usb.h"

/* The ROM's table of functions: see the Pico SDK's pico/bootrom.h. */
#define ROM_FUNCTIONS 0x14
#define ROM_LOOKUP 0x18
#define ROM_RESET_USB_BOOT ('U' | 'B' << 8)

void edge_board_init(void) {
    protect(0, 0, 8, MPU_RASR_NO_ACCESS); /* The ROM would hide null pointers. */
    protect(1, XIP_BASE, 24, MPU_RASR_READ_ONLY);
    protect(2, SRAM_BASE - BIT(15), 15, MPU_RASR_NO_ACCESS); /* Below the stack. */
    MPU_CTRL = MPU_CTRL_PRIVDEFENA | MPU_CTRL_ENABLE;
    synchronise();
    edge_rp2040_start_clocks();
    edge_usb_start();
    edge_serial_start();
}

/* As the Pico SDK's watchdog_reboot() does. */
void edge_rp2040_restart(void) {
    PSM_WDSEL = PSM_ALL_BUT_OSCILLATORS;
    WATCHDOG_CTRL = WATCHDOG_CTRL_TRIGGER;
    for (;;) {
    }
}

static uintptr_t rom_pointer(uintptr_t address) {
    return *(const volatile uint16_t *)address;
}

void edge_rp2040_enter_bootloader(void) {
    MPU_CTRL = 0;
    synchronise();
    uintptr_t (*look_up)(uintptr_t table, uint32_t code) = (void *)rom_pointer(ROM_LOOKUP);
    const uintptr_t reset_usb_boot = look_up(rom_pointer(ROM_FUNCTIONS), ROM_RESET_USB_BOOT);

    ((void (*)(uint32_t leds, uint32_t interfaces_off))reset_usb_boot)(0, 0);
    __builtin_unreachable();
}
