/* The ESP32-S3's registers and ROM routines, and the functions that this board's files share. Names and values are from
 * ESP-IDF 5.5.1. The comment on each group names its header in components/soc/esp32s3/. */
#ifndef EDGE_CHIP_H
#define EDGE_CHIP_H

#include <stdbool.h>

#include "espressif.h"
#include "xtensa.h"

/* register/soc/efuse_reg.h */
#define EFUSE_RD_REPEAT_DATA3 REG(0x6000703C)
#define EFUSE_FLASH_TYPE_OCTAL BIT(9)
#define EFUSE_BLK_VERSION_MAJOR (REG(0x6000706C) & 3)
#define EFUSE_BLK_VERSION_MINOR (REG(0x60007050) >> 24 & 7)
#define EFUSE_K_RTC_LDO (REG(0x60007054) >> 13 & 0x7F)
#define EFUSE_K_DIG_LDO (REG(0x60007054) >> 20 & 0x7F)
#define EFUSE_V_RTC_DBIAS20 (REG(0x60007054) >> 27 | (REG(0x60007058) & 7) << 5)
#define EFUSE_V_DIG_DBIAS20 (REG(0x60007058) >> 3 & 0xFF)
#define EFUSE_DIG_DBIAS_HVT (REG(0x60007058) >> 11 & 0x1F)

/* register/soc/rtc_cntl_reg.h */
#define RTC_CNTL_WDTCONFIG0 REG(0x60008098)
#define RTC_CNTL_WDTWPROTECT REG(0x600080B0)
#define RTC_CNTL_SWD_CONF REG(0x600080B4)
#define RTC_CNTL_SWD_WPROTECT REG(0x600080B8)
#define RTC_CNTL_BROWN_OUT REG(0x600080E8)
#define RTC_CNTL_FIB_SEL REG(0x60008148)
#define RTC_CNTL_DATE REG(0x600081FC)
#define RTC_CNTL_SLAVE_PD (UINT32_C(0x3F) << 13)

/* include/soc/regi2c_defs.h and regi2c_bbpll.h */
#define I2C_MST_BBPLL_CAL_DONE BIT(24)
#define I2C_BBPLL_HOSTID 1

/* register/soc/timer_group_reg.h. On this chip a write to the watchdog takes effect with no such bit. */
#define TIMG_WDT_CONF_UPDATE_EN 0

/* register/soc/reg_base.h */
#define USB_SERIAL_JTAG_BASE 0x60038000

/* include/soc/spi_pins.h and register/soc/io_mux_reg.h, and the hold time that the bootloader sets. */
#define FIRST_FLASH_PAD 27
#define LAST_PAD 48
#define SPI1_CS_HOLD_TIME 0

/* register/soc/system_reg.h */
#define SYSTEM_CPU_PER_CONF REG(0x600C0010)
#define SYSTEM_SYSCLK_CONF REG(0x600C0060)

/* register/soc/extmem_reg.h and include/soc/ext_mem_defs.h */
#define EXTMEM_DCACHE_CTRL1 REG(0x600C4004)
#define EXTMEM_DCACHE_SHUT_CORE0_BUS BIT(0)
#define EXTMEM_DCACHE_IS_IDLE ((REG(0x600C4130) >> 12 & 0xFFF) == 1)
#define SOC_MMU_ENTRY_NUM 512
#define SOC_MMU_INVALID BIT(14)

/* ROM routines, which rom.S calls in the windowed ABI. */
uint32_t Cache_Disable_DCache(void);
void Cache_Enable_DCache(uint32_t autoload);
uint32_t rom_Cache_Suspend_DCache(void);
void Cache_Resume_DCache(uint32_t autoload);
void rom_config_data_cache_mode(uint32_t bytes, uint8_t ways, uint8_t line_bytes);
void ets_update_cpu_frequency(uint32_t mhz);
void rom_i2c_writeReg(uint8_t block, uint8_t host, uint8_t reg, uint8_t data);
void rom_i2c_writeReg_Mask(uint8_t block, uint8_t host, uint8_t reg, uint8_t msb, uint8_t lsb, uint8_t data);
void esp_rom_spiflash_select_qio_pins(uint8_t wp_pad, uint32_t pads);
int esp_rom_spiflash_config_clk(uint8_t divider, uint8_t unit);
int esp_rom_spiflash_config_readmode(int mode);
void gpio_pad_set_drv(uint32_t pad, uint32_t strength);
uint32_t ets_efuse_get_spiconfig(void);
uint32_t ets_efuse_get_wp_pad(void);

void edge_esp32s3_enable_coprocessors(void);
void edge_esp32s3_start_clock(void);
/* Sets the regulators for a CPU clock of 240 MHz, or for any slower one. They then need 40 us to settle. */
void edge_esp32s3_set_voltage(bool for_240_mhz);

#endif
