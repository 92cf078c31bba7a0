/* The registers that the ESP32-C3 and the ESP32-S3 share. A board's chip.h adds the rest, and the ROM's routines.
 * Names and values are from ESP-IDF 5.5.1. The comment on each group names its header in components/soc/CHIP/. */
#ifndef EDGE_ESPRESSIF_H
#define EDGE_ESPRESSIF_H

#include "edge_board.h"
#ifdef EDGE_FLASH_MHZ /* A project may have an older copy of the runtime, without this header. */
#include "edge_esp_flash.h"
#endif

#define REG(address) (*(volatile uint32_t *)(address))
#define BIT(n) (UINT32_C(1) << (n))

#define CRYSTAL_MHZ 40
#define FLASH_WINDOW 0x3C000000

/* register/soc/uart_reg.h */
#define UART_FIFO REG(0x60000000)
#define UART_CLKDIV REG(0x60000014)
#define UART_CLKDIV_MAX 0xFFF
#define UART_CLKDIV_FRAG_SHIFT 20
#define UART_STATUS REG(0x6000001C)
#define UART_RXFIFO_CNT(status) ((status) & 0x3FF)
#define UART_TXFIFO_CNT(status) ((status) >> 16 & 0x3FF)
#define UART_FSM_STATUS REG(0x6000006C)
#define UART_ST_UTX_OUT(status) ((status) >> 4 & 0xF)
#define UART_CLK_CONF REG(0x60000078)
#define UART_SCLK_DIV_NUM (UINT32_C(0xFF) << 12)
#define UART_SCLK_SEL (UINT32_C(3) << 20)

/* register/soc/rtc_cntl_reg.h. The unlock keys are in hal/CHIP/include/hal/rwdt_ll.h. TIMG0 uses the first too. */
#define RTC_CNTL_OPTIONS0 REG(0x60008000)
#define RTC_CNTL_BB_I2C_FORCE_PD BIT(6)
#define RTC_CNTL_BBPLL_I2C_FORCE_PD BIT(8)
#define RTC_CNTL_BBPLL_FORCE_PD BIT(10)
#define RTC_CNTL_ANA_CONF REG(0x60008034)
#define RTC_CNTL_GLITCH_RST_EN BIT(20)
#define RTC_CNTL_SWD_AUTO_FEED_EN BIT(31)
#define RTC_CNTL_BROWN_OUT_ANA_RST_EN BIT(28)
#define RTC_CNTL_FIB_GLITCH_RST BIT(0)
#define RTC_CNTL_FIB_BOD_RST BIT(1)
#define WDT_WKEY_VALUE 0x50D83AA1
#define SWD_WKEY_VALUE 0x8F1D312A

/* include/soc/regi2c_defs.h */
#define I2C_MST_ANA_CONF0 REG(0x6000E040)
#define I2C_MST_BBPLL_STOP_FORCE_HIGH BIT(2)
#define I2C_MST_BBPLL_STOP_FORCE_LOW BIT(3)
#define ANA_CONFIG REG(0x6000E044)
#define ANA_CONFIG_ALL (UINT32_C(0x3FF) << 8)
#define ANA_I2C_BBPLL_M BIT(17)

/* register/soc/timer_group_reg.h */
#define TIMG0_WDTCONFIG0 REG(0x6001F048)
#define TIMG0_WDTWPROTECT REG(0x6001F064)

/* register/soc/usb_serial_jtag_reg.h */
#define USB_SERIAL_JTAG_EP1 REG(USB_SERIAL_JTAG_BASE)
#define USB_SERIAL_JTAG_EP1_CONF REG(USB_SERIAL_JTAG_BASE + 4)
#define USB_SERIAL_JTAG_WR_DONE BIT(0)
#define USB_SERIAL_JTAG_SERIAL_IN_EP_DATA_FREE BIT(1)
#define USB_SERIAL_JTAG_SERIAL_OUT_EP_DATA_AVAIL BIT(2)

/* register/soc/system_reg.h */
#define SYSTEM_CPUPERIOD_SEL UINT32_C(3)
#define SYSTEM_PLL_FREQ_SEL BIT(2)
#define SYSTEM_PRE_DIV_CNT UINT32_C(0x3FF)
#define SYSTEM_SOC_CLK_SEL (UINT32_C(3) << 10)

/* register/soc/reg_base.h */
#define MMU_TABLE ((volatile uint32_t *)0x600C5000)

static inline void set_field(volatile uint32_t *reg, uint32_t field, uint32_t value) {
    *reg = (*reg & ~field) | value << __builtin_ctz(field);
}

void edge_esp_stop_watchdogs(void);
void edge_esp_drain_uart(void);
void edge_esp_start_uart(void);
/* The board supplies this. It leaves the cache empty. */
void edge_esp_map_flash(void);

#endif
