/* The ESP32-C3's registers and ROM routines, and the functions that this board's files share. Names and values are from
 * ESP-IDF 5.5.1. The comment on each group names its header in components/soc/esp32c3/. */
#ifndef EDGE_CHIP_H
#define EDGE_CHIP_H

#include "espressif.h"

/* register/soc/rtc_cntl_reg.h */
#define RTC_CNTL_WDTCONFIG0 REG(0x60008090)
#define RTC_CNTL_WDTWPROTECT REG(0x600080A8)
#define RTC_CNTL_SWD_CONF REG(0x600080AC)
#define RTC_CNTL_SWD_WPROTECT REG(0x600080B0)
#define RTC_CNTL_BROWN_OUT REG(0x600080D8)
#define RTC_CNTL_FIB_SEL REG(0x6000810C)

/* register/soc/efuse_reg.h */
#define EFUSE_RD_MAC_SPI_SYS_3 REG(0x60008850)
#define EFUSE_WAFER_VERSION_MINOR_LO(word) ((word) >> 18 & 7)
#define EFUSE_RD_MAC_SPI_SYS_5 REG(0x60008858)
#define EFUSE_WAFER_VERSION_MINOR_HI(word) ((word) >> 23 & 1)
#define EFUSE_WAFER_VERSION_MAJOR(word) ((word) >> 24 & 3)

/* include/soc/regi2c_bbpll.h */
#define I2C_BBPLL_HOSTID 0

/* register/soc/timer_group_reg.h */
#define TIMG_WDT_CONF_UPDATE_EN BIT(22)

/* register/soc/systimer_reg.h */
#define SYSTIMER_CONF REG(0x60023000)
#define SYSTIMER_TIMER_UNIT0_WORK_EN BIT(30)
#define SYSTIMER_CLK_EN BIT(31)
#define SYSTIMER_UNIT0_OP REG(0x60023004)
#define SYSTIMER_TIMER_UNIT0_VALUE_VALID BIT(29)
#define SYSTIMER_TIMER_UNIT0_UPDATE BIT(30)
#define SYSTIMER_UNIT0_VALUE_HI REG(0x60023040)
#define SYSTIMER_UNIT0_VALUE_LO REG(0x60023044)

/* register/soc/reg_base.h */
#define USB_SERIAL_JTAG_BASE 0x60043000

/* include/soc/spi_pins.h and register/soc/io_mux_reg.h, and the hold time that the bootloader sets. */
#define FIRST_FLASH_PAD 12
#define LAST_PAD 21
#define SPI1_CS_HOLD_TIME 1

/* register/soc/system_reg.h */
#define SYSTEM_CPU_PER_CONF REG(0x600C0008)
#define SYSTEM_PERIP_CLK_EN0 REG(0x600C0010)
#define SYSTEM_SYSTIMER_CLK_EN BIT(29)
#define SYSTEM_SYSCLK_CONF REG(0x600C0058)

/* register/soc/extmem_reg.h and include/soc/ext_mem_defs.h */
#define EXTMEM_ICACHE_CTRL1 REG(0x600C4004)
#define EXTMEM_ICACHE_SHUT_IBUS BIT(0)
#define EXTMEM_ICACHE_SHUT_DBUS BIT(1)
#define SOC_MMU_ENTRY_NUM 128
#define SOC_MMU_INVALID BIT(8)

/* ROM routines, which use the same ABI as the firmware. See components/esp_rom/esp32c3/ld/esp32c3.rom.ld. */
#define Cache_Disable_ICache ((uint32_t (*)(void))0x4000051C)
#define Cache_Enable_ICache ((void (*)(uint32_t autoload))0x40000520)
#define ets_update_cpu_frequency ((void (*)(uint32_t mhz))0x40000588)
#define rom_i2c_writeReg ((void (*)(uint8_t block, uint8_t host, uint8_t reg, uint8_t data))0x4000195C)
#define rom_i2c_writeReg_Mask \
    ((void (*)(uint8_t block, uint8_t host, uint8_t reg, uint8_t msb, uint8_t lsb, uint8_t data))0x40001960)
#define esp_rom_spiflash_select_qio_pins ((void (*)(uint8_t wp_pad, uint32_t pads))0x4000013C)
#define esp_rom_spiflash_config_clk ((int (*)(uint8_t divider, uint8_t unit))0x40000150)
#define esp_rom_spiflash_config_readmode ((int (*)(int mode))0x40000154)
#define gpio_pad_set_drv ((void (*)(uint32_t pad, uint32_t strength))0x400005CC)
#define ets_efuse_get_spiconfig ((uint32_t (*)(void))0x4000071C)
#define ets_efuse_get_wp_pad ((uint32_t (*)(void))0x4000072C)

void edge_esp32c3_start_clock(void);
_Noreturn void edge_esp32c3_fault(uint32_t cause, uintptr_t pc, uintptr_t address, uintptr_t caller, uintptr_t sp);

#endif
