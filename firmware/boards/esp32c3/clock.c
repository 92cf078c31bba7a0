/* The CPU's clock, and its count of cycles. 80 and 160 MHz need the PLL.
 * The order and the values are those of ESP-IDF 5.5.1: esp_hw_support/port/esp32c3/rtc_clk.c, rtc_clk_init.c, and
 * hal/esp32c3/include/hal/clk_tree_ll.h. An emulator cannot show that the PLL locks. */
#include "pll.h"

#define CSR_PCCR_MACHINE "0x7E2" /* riscv/include/riscv/rv_utils.h */
#define SYSTIMER_MHZ 16 /* esp_hw_support/port/esp32c3/systimer.c */

static uint64_t ticks_at_start;

uint32_t edge_cpu_mhz(void) {
    return EDGE_CPU_MHZ;
}

static void start_pll(void) {
    begin_pll();
    write_pll(OC_DCUR, 0x93);
    write_pll_bits(OC_VCO_DBIAS, 1, 0, 2);
    write_pll_bits(OC_DCUR, 5, 4, 2);
    write_pll_bits(OC_DCUR, 7, 6, 1);
}

/* Follows systimer_hal_get_counter_value in hal/systimer_hal.c. No interrupt can latch a new value between reads. */
static uint64_t ticks(void) {
    SYSTIMER_UNIT0_OP |= SYSTIMER_TIMER_UNIT0_UPDATE;
    while (!(SYSTIMER_UNIT0_OP & SYSTIMER_TIMER_UNIT0_VALUE_VALID)) {
    }
    return (uint64_t)SYSTIMER_UNIT0_VALUE_HI << 32 | SYSTIMER_UNIT0_VALUE_LO;
}

void edge_esp32c3_start_clock(void) {
    /* A reset of the CPU alone can leave the PLL selected. The PLL itself is left on, since USB may be using it. */
    set_field(&SYSTEM_SYSCLK_CONF, SYSTEM_PRE_DIV_CNT, 0);
    set_field(&SYSTEM_SYSCLK_CONF, SYSTEM_SOC_CLK_SEL, FROM_CRYSTAL);
    if (EDGE_CPU_MHZ != CRYSTAL_MHZ) {
        start_pll();
        set_field(&SYSTEM_CPU_PER_CONF, SYSTEM_CPUPERIOD_SEL, EDGE_CPU_MHZ == 160);
        set_field(&SYSTEM_SYSCLK_CONF, SYSTEM_SOC_CLK_SEL, FROM_PLL);
    }
    ets_update_cpu_frequency(EDGE_CPU_MHZ);

    SYSTEM_PERIP_CLK_EN0 |= SYSTEM_SYSTIMER_CLK_EN;
    SYSTIMER_CONF |= SYSTIMER_CLK_EN | SYSTIMER_TIMER_UNIT0_WORK_EN;
    ticks_at_start = ticks();
    __asm__ volatile("csrw " CSR_PCCR_MACHINE ", zero");
}

/* The CPU's cycle counter has 32 bits, and at 160 MHz it wraps every 27 s. The system timer has 52 bits and runs from
 * the same crystal, so it shows how many times the cycle counter has wrapped. */
uint64_t edge_cycles(void) {
    const uint64_t estimate = (ticks() - ticks_at_start) * EDGE_CPU_MHZ / SYSTIMER_MHZ;
    uint32_t low;

    __asm__ volatile("csrr %0, " CSR_PCCR_MACHINE : "=r"(low));
    return estimate + (uint64_t)(int32_t)(low - (uint32_t)estimate);
}
