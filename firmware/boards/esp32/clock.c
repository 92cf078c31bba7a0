/* The CPU's clock. The ROM leaves it on the crystal; 160 and 240 MHz need the PLL.
 * The order and the values are those of ESP-IDF 5.5.1: esp_hw_support/port/esp32/rtc_clk.c, rtc_clk_init.c, and
 * hal/esp32/include/hal/clk_tree_ll.h. An emulator cannot show that the PLL locks. */
#include <stdbool.h>

#include "esp32.h"

#define PLL_BUS_MHZ 80

/* The PLL's registers are on an internal I2C bus: see soc/esp32/include/soc/regi2c_bbpll.h. */
enum pll_register {
    IR_CAL_DELAY = 0,
    IR_CAL_EXT_CAP = 1,
    OC_LREF = 2,
    OC_DIV_7_0 = 3,
    OC_ENB_FCAL = 4,
    OC_DCUR = 5,
    BBADC_DSMP = 9,
    OC_ENB_VCON = 10,
    ENDIV5 = 11,
    BBADC_CAL_7_0 = 12,
};

/* On the ESP32, ESP-IDF drives this bus through the ROM, so it does not name the bus's register. The fields here are
 * those of the ESP32-S2, in esp_rom/patches/esp_rom_regi2c_esp32s2.c. The PLL is device 0x66 on host 4. */
#define PLL_I2C REG(0x6000E000 + 4 * 4)
#define PLL_I2C_DEVICE 0x66
#define PLL_I2C_WRITE BIT(24)
#define PLL_I2C_BUSY BIT(25)

enum clock_source { FROM_CRYSTAL = 0, FROM_PLL = 1 };

static uint32_t cpu_mhz = CRYSTAL_MHZ;

uint32_t edge_cpu_mhz(void) {
    return cpu_mhz;
}

static void wait_micros(uint32_t micros) {
    edge_xtensa_wait(micros * cpu_mhz);
}

static void write_pll(enum pll_register reg, uint32_t value) {
    PLL_I2C = PLL_I2C_WRITE | value << 16 | (uint32_t)reg << 8 | PLL_I2C_DEVICE;
    while (PLL_I2C & PLL_I2C_BUSY) {
    }
}

static bool rated_for_240_mhz(void) {
    const uint32_t rated_low = EFUSE_RD_CHIP_CPU_FREQ_RATED | EFUSE_RD_CHIP_CPU_FREQ_LOW;

    return (EFUSE_BLK0_RDATA3 & rated_low) != rated_low;
}

static void power_pll(void) {
    ANA_CONFIG |= ANA_CONFIG_ALL;
    ANA_CONFIG &= ~I2C_BBPLL_M;
    ANA_CONFIG &= ~I2C_APLL_M;
    RTC_CNTL_OPTIONS0 &= ~RTC_CNTL_BIAS_I2C_FORCE_PD;
    RTC_CNTL_OPTIONS0 &= ~(RTC_CNTL_BB_I2C_FORCE_PD | RTC_CNTL_BBPLL_FORCE_PD | RTC_CNTL_BBPLL_I2C_FORCE_PD);
    write_pll(IR_CAL_DELAY, 0x18);
    write_pll(IR_CAL_EXT_CAP, 0x20);
    write_pll(OC_ENB_FCAL, 0x9A);
    write_pll(OC_ENB_VCON, 0);
    write_pll(BBADC_CAL_7_0, 0);
    wait_micros(70);
}

/* Sets the PLL to 480 MHz if `fast`, and otherwise to 320 MHz. The CPU runs at half of that. */
static void tune_pll(bool fast) {
    set_field(&RTC_CNTL_REG, RTC_CNTL_DIG_DBIAS_WAK, fast ? RTC_CNTL_DBIAS_1V25 : RTC_CNTL_DBIAS_1V10);
    wait_micros(3);
    write_pll(ENDIV5, fast ? 0xC3 : 0x43);
    write_pll(BBADC_DSMP, fast ? 0x74 : 0x84);
    write_pll(OC_LREF, 0);
    write_pll(OC_DIV_7_0, fast ? 28 : 32);
    write_pll(OC_DCUR, 0xC6);
    wait_micros(160);
}

uint32_t edge_esp32_start_clock(void) {
    /* A reset of the CPU alone can leave the PLL selected. */
    set_field(&RTC_CNTL_CLK_CONF, RTC_CNTL_SOC_CLK_SEL, FROM_CRYSTAL);
    if (EDGE_CPU_MHZ == CRYSTAL_MHZ) {
        return CRYSTAL_MHZ;
    }
    const bool fast = EDGE_CPU_MHZ == 240 && rated_for_240_mhz();

    power_pll();
    tune_pll(fast);
    DPORT_CPU_PER_CONF = fast ? 2 : 1;
    SYSCON_PLL_TICK_CONF = PLL_BUS_MHZ - 1; /* The reference tick stays at 1 MHz. */
    set_field(&RTC_CNTL_CLK_CONF, RTC_CNTL_SOC_CLK_SEL, FROM_PLL);
    cpu_mhz = fast ? 240 : 160;
    wait_micros(100);
    return PLL_BUS_MHZ;
}
