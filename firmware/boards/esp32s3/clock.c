/* The CPU's clock. 80, 160 and 240 MHz need the PLL. The order and the values are those of ESP-IDF 5.5.1:
 * esp_hw_support/port/esp32s3/rtc_clk.c, and hal/esp32s3/include/hal/clk_tree_ll.h. An emulator cannot show that the
 * PLL locks. */
#include "pll.h"

#define BOOTLOADER_MHZ 80
#define DEFAULT_LDO_SLAVE 7 /* Each bit turns off one of the regulator's six parts. */

uint32_t edge_cpu_mhz(void) {
    return EDGE_CPU_MHZ;
}

static void start_pll(void) {
    begin_pll();
    write_pll(OC_DCUR, 0x73);
    write_pll_bits(OC_VCO_DBIAS, 1, 0, 3);
    while (!(I2C_MST_ANA_CONF0 & I2C_MST_BBPLL_CAL_DONE)) {
    }
    edge_xtensa_wait(10 * CRYSTAL_MHZ);
    I2C_MST_ANA_CONF0 &= ~I2C_MST_BBPLL_STOP_FORCE_LOW;
    I2C_MST_ANA_CONF0 |= I2C_MST_BBPLL_STOP_FORCE_HIGH;
}

static void run_from_pll(uint32_t mhz) {
    set_field(&RTC_CNTL_DATE, RTC_CNTL_SLAVE_PD, DEFAULT_LDO_SLAVE >> mhz / 80);
    set_field(&SYSTEM_CPU_PER_CONF, SYSTEM_CPUPERIOD_SEL, mhz / 80 - 1);
    set_field(&SYSTEM_SYSCLK_CONF, SYSTEM_SOC_CLK_SEL, FROM_PLL);
}

void edge_esp32s3_start_clock(void) {
    /* A reset of the CPU alone can leave the PLL selected. The PLL itself is left on, since USB may be using it. */
    set_field(&SYSTEM_SYSCLK_CONF, SYSTEM_PRE_DIV_CNT, 0);
    set_field(&SYSTEM_SYSCLK_CONF, SYSTEM_SOC_CLK_SEL, FROM_CRYSTAL);
    if (EDGE_CPU_MHZ != CRYSTAL_MHZ) {
        start_pll();
        /* ESP-IDF always passes through its bootloader's clock. Some chips fail a direct jump to 240 MHz: see
         * zephyrproject-rtos/hal_espressif, pull request 571. */
        run_from_pll(BOOTLOADER_MHZ);
        edge_esp32s3_set_voltage(EDGE_CPU_MHZ == 240);
        edge_xtensa_wait(40 * BOOTLOADER_MHZ);
        run_from_pll(EDGE_CPU_MHZ);
    }
    ets_update_cpu_frequency(EDGE_CPU_MHZ);
}
