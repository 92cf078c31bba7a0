/* Takes the chip over from its ROM, by register writes alone: the ROM's routines use the windowed ABI. */
#include "esp32.h"

#define WINDOW_PAGES 64 /* The first entries of the MMU's table are those of the data window, 64 KiB each. */
#define CACHE_IDLE 1

/* Numbers, not addresses. The linker script works them out. */
extern char __flash_first_page[], __flash_pages[];

/* The ROM leaves both running when it boots from flash, and expects a bootloader to tend them. */
static void stop_watchdogs(void) {
    RTC_CNTL_WDTWPROTECT = WDT_WKEY_VALUE;
    RTC_CNTL_WDTCONFIG0 = 0;
    RTC_CNTL_WDTWPROTECT = 0;
    TIMG0_WDTWPROTECT = WDT_WKEY_VALUE;
    TIMG0_WDTCONFIG0 = 0;
    TIMG0_WDTWPROTECT = 0;
}

/* The cache is stopped and started as in ESP-IDF 5.5.1, hal/esp32/include/hal/cache_ll.h. */
static void map_flash(void) {
    while (DPORT_PRO_CACHE_STATE(DPORT_PRO_DCACHE_DBUG0) != CACHE_IDLE) {
    }
    DPORT_PRO_CACHE_CTRL &= ~DPORT_PRO_CACHE_ENABLE;

    /* A flush starts on the rising edge. */
    DPORT_PRO_CACHE_CTRL &= ~DPORT_PRO_CACHE_FLUSH_ENA;
    DPORT_PRO_CACHE_CTRL |= DPORT_PRO_CACHE_FLUSH_ENA;
    while (!(DPORT_PRO_CACHE_CTRL & DPORT_PRO_CACHE_FLUSH_DONE)) {
    }
    DPORT_PRO_CACHE_CTRL &= ~DPORT_PRO_CACHE_FLUSH_ENA;

    for (uintptr_t page = 0; page < WINDOW_PAGES; page++) {
        DPORT_PRO_FLASH_MMU_TABLE[page] =
            page < (uintptr_t)__flash_pages ? (uintptr_t)__flash_first_page + page : DPORT_FLASH_MMU_TABLE_INVALID_VAL;
    }
    DPORT_PRO_CACHE_CTRL1 &= ~DPORT_PRO_CACHE_MASK_DROM0;
    SPI0_CACHE_FCTRL |= SPI_CACHE_REQ_EN;
    DPORT_PRO_CACHE_CTRL |= DPORT_PRO_CACHE_ENABLE;
}

void edge_board_init(void) {
    stop_watchdogs();
    edge_esp32_drain_uart(); /* A change of clock would garble the end of the ROM's banner. */
    edge_esp32_start_uart(edge_esp32_start_clock());
    map_flash();
    edge_esp32_start_counter();
}
