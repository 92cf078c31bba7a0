/* Initialises the chip after its boot ROM. It calls no ROM routine, because those use the windowed ABI, not call0. */
#include "esp32.h"

#define WINDOW_PAGES 64 /* The first 64 MMU entries map flash as data, in pages of 64 KiB. */
#define CACHE_IDLE 1

/* The linker script defines these symbols. Their addresses are the first flash page and the number of pages. */
extern char __flash_first_page[], __flash_pages[];

/* The ROM leaves both watchdogs running when it boots from flash, and expects a bootloader to feed them. */
static void stop_watchdogs(void) {
    RTC_CNTL_WDTWPROTECT = WDT_WKEY_VALUE;
    RTC_CNTL_WDTCONFIG0 = 0;
    RTC_CNTL_WDTWPROTECT = 0;
    TIMG0_WDTWPROTECT = WDT_WKEY_VALUE;
    TIMG0_WDTCONFIG0 = 0;
    TIMG0_WDTWPROTECT = 0;
}

/* Maps the weights and constants. The cache sequence is from ESP-IDF 5.5.1, hal/esp32/include/hal/cache_ll.h. */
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

#ifdef EDGE_FLASH_MHZ
void edge_esp32_map_flash(void) {
    map_flash();
}
#endif

void edge_board_init(void) {
    stop_watchdogs();
    edge_esp32_drain_uart(); /* A change of clock would garble the end of the ROM's banner. */
#ifdef EDGE_FLASH_MHZ
    map_flash();
    edge_flash_remember(&REG(FLASH_WINDOW));
#endif
    edge_esp32_start_uart(edge_esp32_start_clock());
#ifdef EDGE_FLASH_MHZ
    edge_flash_start();
#else
    map_flash();
#endif
    edge_xtensa_start_counter();
}
