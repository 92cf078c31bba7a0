/* The PLL, which clocks USB as well as the CPU. The order and the values are those of ESP-IDF 5.5.1:
 * esp_hw_support/port/esp32{c3,s3}/rtc_clk.c, and hal/esp32{c3,s3}/include/hal/clk_tree_ll.h. */
#ifndef EDGE_PLL_H
#define EDGE_PLL_H

#include "chip.h"

/* The PLL's registers are on an internal I2C bus: see soc/esp32{c3,s3}/include/soc/regi2c_bbpll.h. */
#define I2C_BBPLL 0x66
enum pll_register { OC_REF_DIV = 2, OC_DIV_7_0 = 3, MODE_HF = 4, OC_DR = 5, OC_DCUR = 6, OC_VCO_DBIAS = 9 };

enum clock_source { FROM_CRYSTAL = 0, FROM_PLL = 1 };

static inline void write_pll(enum pll_register reg, uint8_t value) {
    rom_i2c_writeReg(I2C_BBPLL, I2C_BBPLL_HOSTID, reg, value);
}

static inline void write_pll_bits(enum pll_register reg, uint8_t highest, uint8_t lowest, uint8_t value) {
    rom_i2c_writeReg_Mask(I2C_BBPLL, I2C_BBPLL_HOSTID, reg, highest, lowest, value);
}

/* Powers the PLL, starts its calibration, and sets its dividers for 480 MHz. The chips differ in its currents. */
static inline void begin_pll(void) {
    ANA_CONFIG |= ANA_CONFIG_ALL;
    ANA_CONFIG &= ~ANA_I2C_BBPLL_M;
    RTC_CNTL_OPTIONS0 &= ~(RTC_CNTL_BB_I2C_FORCE_PD | RTC_CNTL_BBPLL_FORCE_PD | RTC_CNTL_BBPLL_I2C_FORCE_PD);
    SYSTEM_CPU_PER_CONF |= SYSTEM_PLL_FREQ_SEL;
    I2C_MST_ANA_CONF0 &= ~I2C_MST_BBPLL_STOP_FORCE_HIGH;
    I2C_MST_ANA_CONF0 |= I2C_MST_BBPLL_STOP_FORCE_LOW;
    write_pll(MODE_HF, 0x6B);
    write_pll(OC_REF_DIV, 0x50);
    write_pll(OC_DIV_7_0, 8);
    write_pll_bits(OC_DR, 2, 0, 0);
    write_pll_bits(OC_DR, 6, 4, 0);
}

#endif
