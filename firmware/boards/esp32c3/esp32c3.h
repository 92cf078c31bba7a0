/* The ESP32-C3's registers and ROM routines, and the functions that this board's files share. Names and values are from
 * ESP-IDF 5.5.1. The comment on each group names its header in components/soc/esp32c3/. */
#ifndef EDGE_ESP32C3_H
#define EDGE_ESP32C3_H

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

/* register/soc/rtc_cntl_reg.h. The unlock keys are in hal/esp32c3/include/hal/rwdt_ll.h. TIMG0 uses the first too. */
#define RTC_CNTL_OPTIONS0 REG(0x60008000)
#define RTC_CNTL_BB_I2C_FORCE_PD BIT(6)
#define RTC_CNTL_BBPLL_I2C_FORCE_PD BIT(8)
#define RTC_CNTL_BBPLL_FORCE_PD BIT(10)
#define RTC_CNTL_ANA_CONF REG(0x60008034)
#define RTC_CNTL_GLITCH_RST_EN BIT(20)
#define RTC_CNTL_WDTCONFIG0 REG(0x60008090)
#define RTC_CNTL_WDTWPROTECT REG(0x600080A8)
#define RTC_CNTL_SWD_CONF REG(0x600080AC)
#define RTC_CNTL_SWD_AUTO_FEED_EN BIT(31)
#define RTC_CNTL_SWD_WPROTECT REG(0x600080B0)
#define RTC_CNTL_BROWN_OUT REG(0x600080D8)
#define RTC_CNTL_BROWN_OUT_ANA_RST_EN BIT(28)
#define RTC_CNTL_FIB_SEL REG(0x6000810C)
#define RTC_CNTL_FIB_GLITCH_RST BIT(0)
#define RTC_CNTL_FIB_BOD_RST BIT(1)
#define WDT_WKEY_VALUE 0x50D83AA1
#define SWD_WKEY_VALUE 0x8F1D312A

/* register/soc/efuse_reg.h */
#define EFUSE_RD_MAC_SPI_SYS_3 REG(0x60008850)
#define EFUSE_WAFER_VERSION_MINOR_LO(word) ((word) >> 18 & 7)
#define EFUSE_RD_MAC_SPI_SYS_5 REG(0x60008858)
#define EFUSE_WAFER_VERSION_MINOR_HI(word) ((word) >> 23 & 1)
#define EFUSE_WAFER_VERSION_MAJOR(word) ((word) >> 24 & 3)

/* include/soc/regi2c_defs.h */
#define I2C_MST_ANA_CONF0 REG(0x6000E040)
#define I2C_MST_BBPLL_STOP_FORCE_HIGH BIT(2)
#define I2C_MST_BBPLL_STOP_FORCE_LOW BIT(3)
#define ANA_CONFIG REG(0x6000E044)
#define ANA_CONFIG_ALL (UINT32_C(0x3FF) << 8)
#define ANA_I2C_BBPLL_M BIT(17)

/* register/soc/timer_group_reg.h */
#define TIMG0_WDTCONFIG0 REG(0x6001F048)
#define TIMG_WDT_CONF_UPDATE_EN BIT(22)
#define TIMG0_WDTWPROTECT REG(0x6001F064)

/* register/soc/systimer_reg.h */
#define SYSTIMER_CONF REG(0x60023000)
#define SYSTIMER_TIMER_UNIT0_WORK_EN BIT(30)
#define SYSTIMER_CLK_EN BIT(31)
#define SYSTIMER_UNIT0_OP REG(0x60023004)
#define SYSTIMER_TIMER_UNIT0_VALUE_VALID BIT(29)
#define SYSTIMER_TIMER_UNIT0_UPDATE BIT(30)
#define SYSTIMER_UNIT0_VALUE_HI REG(0x60023040)
#define SYSTIMER_UNIT0_VALUE_LO REG(0x60023044)

/* register/soc/usb_serial_jtag_reg.h */
#define USB_SERIAL_JTAG_EP1 REG(0x60043000)
#define USB_SERIAL_JTAG_EP1_CONF REG(0x60043004)
#define USB_SERIAL_JTAG_WR_DONE BIT(0)
#define USB_SERIAL_JTAG_SERIAL_IN_EP_DATA_FREE BIT(1)
#define USB_SERIAL_JTAG_SERIAL_OUT_EP_DATA_AVAIL BIT(2)

/* register/soc/system_reg.h */
#define SYSTEM_CPU_PER_CONF REG(0x600C0008)
#define SYSTEM_CPUPERIOD_SEL UINT32_C(3)
#define SYSTEM_PLL_FREQ_SEL BIT(2)
#define SYSTEM_PERIP_CLK_EN0 REG(0x600C0010)
#define SYSTEM_SYSTIMER_CLK_EN BIT(29)
#define SYSTEM_SYSCLK_CONF REG(0x600C0058)
#define SYSTEM_PRE_DIV_CNT UINT32_C(0x3FF)
#define SYSTEM_SOC_CLK_SEL (UINT32_C(3) << 10)

/* register/soc/extmem_reg.h, register/soc/reg_base.h and include/soc/ext_mem_defs.h */
#define EXTMEM_ICACHE_CTRL1 REG(0x600C4004)
#define EXTMEM_ICACHE_SHUT_IBUS BIT(0)
#define EXTMEM_ICACHE_SHUT_DBUS BIT(1)
#define MMU_TABLE ((volatile uint32_t *)0x600C5000)
#define SOC_MMU_ENTRY_NUM 128
#define SOC_MMU_INVALID BIT(8)

/* ROM routines, which use the same ABI as the firmware. See components/esp_rom/esp32c3/ld/esp32c3.rom.ld. */
#define Cache_Disable_ICache ((uint32_t (*)(void))0x4000051C)
#define Cache_Enable_ICache ((void (*)(uint32_t autoload))0x40000520)
#define ets_update_cpu_frequency ((void (*)(uint32_t mhz))0x40000588)
#define rom_i2c_writeReg ((void (*)(uint8_t block, uint8_t host, uint8_t reg, uint8_t data))0x4000195C)
#define rom_i2c_writeReg_Mask \
    ((void (*)(uint8_t block, uint8_t host, uint8_t reg, uint8_t msb, uint8_t lsb, uint8_t data))0x40001960)

static inline void set_field(volatile uint32_t *reg, uint32_t field, uint32_t value) {
    *reg = (*reg & ~field) | value << __builtin_ctz(field);
}

void edge_esp32c3_start_clock(void);
void edge_esp32c3_map_flash(void);
void edge_esp32c3_drain_uart(void);
void edge_esp32c3_start_uart(void);
_Noreturn void edge_esp32c3_fault(uint32_t cause, uintptr_t pc, uintptr_t address, uintptr_t caller, uintptr_t sp);

#endif
