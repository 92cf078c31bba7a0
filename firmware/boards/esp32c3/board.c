/* Initialises the chip after its boot ROM, as ESP-IDF 5.5.1's bootloader does in bootloader_support/src/. */
#include "chip.h"

/* The linker script defines these symbols. Their addresses are the first flash page and the number of pages. */
extern char __flash_first_page[], __flash_pages[];

/* Returns 100 * major + minor, as efuse_hal_chip_revision in hal/efuse_hal.c does. */
static uint32_t chip_revision(void) {
    const uint32_t word3 = EFUSE_RD_MAC_SPI_SYS_3, word5 = EFUSE_RD_MAC_SPI_SYS_5;
    const uint32_t minor = EFUSE_WAFER_VERSION_MINOR_HI(word5) << 3 | EFUSE_WAFER_VERSION_MINOR_LO(word3);

    return 100 * EFUSE_WAFER_VERSION_MAJOR(word5) + minor;
}

/* The brown-out reset works from revision 0.2, and the clock-glitch reset from 0.3. On earlier chips they misfire.
 * See bootloader_ana_reset_config in esp32c3/bootloader_esp32c3.c. */
static void set_analogue_resets(void) {
    const uint32_t revision = chip_revision();

    RTC_CNTL_FIB_SEL &= ~(RTC_CNTL_FIB_GLITCH_RST | RTC_CNTL_FIB_BOD_RST);
    set_field(&RTC_CNTL_BROWN_OUT, RTC_CNTL_BROWN_OUT_ANA_RST_EN, revision >= 2);
    set_field(&RTC_CNTL_ANA_CONF, RTC_CNTL_GLITCH_RST_EN, revision >= 3);
}

/* Follows set_cache_and_start_app in bootloader_utility.c. Disabling the cache also invalidates it. */
void edge_esp_map_flash(void) {
    const uint32_t autoload = Cache_Disable_ICache();

    for (uintptr_t page = 0; page < SOC_MMU_ENTRY_NUM; page++) {
        MMU_TABLE[page] = page < (uintptr_t)__flash_pages ? (uintptr_t)__flash_first_page + page : SOC_MMU_INVALID;
    }
    EXTMEM_ICACHE_CTRL1 &= ~(EXTMEM_ICACHE_SHUT_IBUS | EXTMEM_ICACHE_SHUT_DBUS);
    Cache_Enable_ICache(autoload);
}

void edge_board_init(void) {
    edge_esp_stop_watchdogs();
    set_analogue_resets();
    edge_esp_drain_uart(); /* A change of clock would garble the end of the ROM's banner. */
#ifdef EDGE_FLASH_MHZ
    edge_esp_map_flash();
    edge_flash_remember(&REG(FLASH_WINDOW));
#endif
    edge_esp32c3_start_clock();
    edge_esp_start_uart();
#ifdef EDGE_FLASH_MHZ
    edge_flash_start();
#else
    edge_esp_map_flash();
#endif
}
