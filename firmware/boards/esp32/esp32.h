/* The ESP32's registers, and the functions that this board's files share. Names and values are from ESP-IDF 5.5.1. The
 * comment on each group names its header in components/soc/esp32/. */
#ifndef EDGE_ESP32_H
#define EDGE_ESP32_H

#include "edge_board.h"
#include "xtensa.h"
#ifdef EDGE_FLASH_MHZ /* A project may have an older copy of the runtime, without this header. */
#include "edge_esp_flash.h"
#endif

#define REG(address) (*(volatile uint32_t *)(address))
#define BIT(n) (UINT32_C(1) << (n))

#define CRYSTAL_MHZ 40
#define FLASH_WINDOW 0x3F400000

/* register/soc/uart_reg.h */
#define UART_FIFO REG(0x3FF40000)
#define UART_FIFO_AHB REG(0x60000000)
#define UART_CLKDIV REG(0x3FF40014)
#define UART_CLKDIV_FRAG_SHIFT 20
#define UART_STATUS REG(0x3FF4001C)
#define UART_RXFIFO_CNT(status) ((status) & 0xFF)
#define UART_TXFIFO_CNT(status) ((status) >> 16 & 0xFF)
#define UART_ST_UTX_OUT(status) ((status) >> 24 & 0xF)
#define UART_MEM_RX_STATUS REG(0x3FF40060)
#define UART_MEM_RX_RD_ADDR(status) ((status) >> 2 & 0x7FF)
#define UART_MEM_RX_WR_ADDR(status) ((status) >> 13 & 0x7FF)

/* register/soc/dport_reg.h */
#define DPORT_CPU_PER_CONF REG(0x3FF0003C)
#define DPORT_PRO_CACHE_CTRL REG(0x3FF00040)
#define DPORT_PRO_CACHE_ENABLE BIT(3)
#define DPORT_PRO_CACHE_FLUSH_ENA BIT(4)
#define DPORT_PRO_CACHE_FLUSH_DONE BIT(5)
#define DPORT_PRO_CACHE_CTRL1 REG(0x3FF00044)
#define DPORT_PRO_CACHE_MASK_DROM0 BIT(4)
#define DPORT_PRO_DCACHE_DBUG0 REG(0x3FF003F0)
#define DPORT_PRO_CACHE_STATE(debug) ((debug) >> 7 & 0xFFF)
#define DPORT_PRO_FLASH_MMU_TABLE ((volatile uint32_t *)0x3FF10000)
#define DPORT_FLASH_MMU_TABLE_INVALID_VAL 0x100

/* register/soc/spi_reg.h */
#define SPI0_CACHE_FCTRL REG(0x3FF43050)
#define SPI_CACHE_REQ_EN BIT(0)

/* register/soc/rtc_cntl_reg.h */
#define RTC_CNTL_OPTIONS0 REG(0x3FF48000)
#define RTC_CNTL_BB_I2C_FORCE_PD BIT(6)
#define RTC_CNTL_BBPLL_I2C_FORCE_PD BIT(8)
#define RTC_CNTL_BBPLL_FORCE_PD BIT(10)
#define RTC_CNTL_BIAS_I2C_FORCE_PD BIT(18)
#define RTC_CNTL_CLK_CONF REG(0x3FF48070)
#define RTC_CNTL_SOC_CLK_SEL (UINT32_C(3) << 27)
#define RTC_CNTL_REG REG(0x3FF4807C)
#define RTC_CNTL_DIG_DBIAS_WAK (UINT32_C(7) << 11)
#define RTC_CNTL_DBIAS_1V10 4
#define RTC_CNTL_DBIAS_1V25 7
#define RTC_CNTL_WDTCONFIG0 REG(0x3FF4808C)
#define RTC_CNTL_WDTWPROTECT REG(0x3FF480A4)

/* register/soc/timer_group_reg.h. The key, the same for both watchdogs, is in hal/esp32/include/hal/rwdt_ll.h. */
#define TIMG0_WDTCONFIG0 REG(0x3FF5F048)
#define TIMG0_WDTWPROTECT REG(0x3FF5F064)
#define WDT_WKEY_VALUE 0x50D83AA1

/* register/soc/efuse_reg.h */
#define EFUSE_BLK0_RDATA3 REG(0x3FF5A00C)
#define EFUSE_RD_CHIP_CPU_FREQ_LOW BIT(12)
#define EFUSE_RD_CHIP_CPU_FREQ_RATED BIT(13)

/* register/soc/syscon_reg.h */
#define SYSCON_PLL_TICK_CONF REG(0x3FF66008)

/* include/soc/regi2c_defs.h */
#define ANA_CONFIG REG(0x6000E044)
#define ANA_CONFIG_ALL (UINT32_C(0x3FF) << 8)
#define I2C_APLL_M BIT(14)
#define I2C_BBPLL_M BIT(17)

static inline void set_field(volatile uint32_t *reg, uint32_t field, uint32_t value) {
    *reg = (*reg & ~field) | value << __builtin_ctz(field);
}

/* Sets the CPU's clock to EDGE_CPU_MHZ, and returns the peripheral bus (APB) clock in MHz. */
uint32_t edge_esp32_start_clock(void);
void edge_esp32_map_flash(void);
void edge_esp32_drain_uart(void);
void edge_esp32_start_uart(uint32_t bus_mhz);

#endif
