/* Initialises the chip after its boot ROM, as ESP-IDF 5.5.1's bootloader does in bootloader_support/src/. The second
 * core stays off. */
#include "chip.h"
#include "edge_console.h"

/* ESP-IDF's default, from esp_system/port/soc/esp32s3/Kconfig.cache. It leaves dram0_1_seg free. */
#define CACHE_BYTES 0x8000
#define CACHE_WAYS 8
#define CACHE_LINE_BYTES 32

/* The linker script defines these symbols. Their addresses are the first flash page and the number of pages. */
extern char __flash_first_page[], __flash_pages[];

/* Turns on the brown-out and clock-glitch resets, as bootloader_ana_reset_config in esp32s3/bootloader_esp32s3.c. */
static void set_analogue_resets(void) {
    RTC_CNTL_FIB_SEL &= ~(RTC_CNTL_FIB_GLITCH_RST | RTC_CNTL_FIB_BOD_RST);
    RTC_CNTL_BROWN_OUT |= RTC_CNTL_BROWN_OUT_ANA_RST_EN;
    RTC_CNTL_ANA_CONF |= RTC_CNTL_GLITCH_RST_EN;
}

/* Follows set_cache_and_start_app in bootloader_utility.c. Disabling the cache also invalidates it. */
void edge_esp_map_flash(void) {
    const uint32_t autoload = Cache_Disable_DCache();

    for (uintptr_t page = 0; page < SOC_MMU_ENTRY_NUM; page++) {
        MMU_TABLE[page] = page < (uintptr_t)__flash_pages ? (uintptr_t)__flash_first_page + page : SOC_MMU_INVALID;
    }
    EXTMEM_DCACHE_CTRL1 &= ~EXTMEM_DCACHE_SHUT_CORE0_BUS;
    Cache_Enable_DCache(autoload);
}

/* Follows esp_system/port/cpu_start.c. The wait is from esp_rom/patches/esp_rom_cache_esp32s2_esp32s3.c. */
static void size_cache(void) {
    rom_Cache_Suspend_DCache();
    while (!EXTMEM_DCACHE_IS_IDLE) {
    }
    rom_config_data_cache_mode(CACHE_BYTES, CACHE_WAYS, CACHE_LINE_BYTES);
    Cache_Resume_DCache(0);
}

void edge_board_init(void) {
    edge_esp_stop_watchdogs();
    set_analogue_resets();
    edge_esp32s3_enable_coprocessors();
    edge_esp_drain_uart(); /* A change of clock would garble the end of the ROM's banner. */
    edge_esp_map_flash();
    size_cache();
#ifdef EDGE_FLASH_MHZ
    edge_flash_remember(&REG(FLASH_WINDOW));
#endif
    edge_esp32s3_start_clock();
    edge_xtensa_start_counter();
    edge_esp_start_uart();
#ifdef EDGE_FLASH_MHZ
    if (EFUSE_RD_REPEAT_DATA3 & EFUSE_FLASH_TYPE_OCTAL) {
        edge_say("flash: it is an octal flash, so the target's flash_mode and flash_mhz are not used");
    } else {
        edge_flash_start();
    }
#endif
}
