/* The clocks, and the count of cycles. The steps are from the Pico SDK's runtime_init_clocks.c, xosc.c and pll.c. */
#include "rp2040.h"

#define CRYSTAL_START_MS 6
#define NEEDS_HIGHER_VOLTAGE (EDGE_CPU_MHZ > 133)
#define SYS_VCO_MHZ (EDGE_CPU_MHZ * 6 * SYS_SECOND_DIVIDER)
#define SYS_SECOND_DIVIDER (EDGE_CPU_MHZ > 133 ? 1 : 2)

_Static_assert(SYS_VCO_MHZ % XOSC_MHZ == 0 && SYS_VCO_MHZ >= 750 && SYS_VCO_MHZ <= 1600,
               "cpu_mhz needs other dividers of the PLL");

uint32_t edge_cpu_mhz(void) {
    return EDGE_CPU_MHZ;
}

static void start_pll(volatile struct pll *pll, uint32_t vco_mhz, uint32_t first_divider, uint32_t second_divider) {
    pll->cs = 1; /* The crystal's clock is not divided. */
    pll->fbdiv_int = vco_mhz / XOSC_MHZ;
    CLEAR_BITS(pll->pwr) = PLL_PWR_PD | PLL_PWR_VCOPD;
    wait_for(&pll->cs, PLL_CS_LOCK, PLL_CS_LOCK);
    pll->prim = first_divider << 16 | second_divider << 12;
    CLEAR_BITS(pll->pwr) = PLL_PWR_POSTDIVPD;
}

static void run_from_crystal(void) {
    XOSC_STARTUP = CRYSTAL_START_MS * 1000 * XOSC_MHZ / 256;
    XOSC_CTRL = XOSC_CTRL_ENABLE | XOSC_CTRL_1_TO_15_MHZ;
    wait_for(&XOSC_STATUS, XOSC_STATUS_STABLE, XOSC_STATUS_STABLE);
    CLEAR_BITS(CLK_SYS_CTRL) = CLK_SYS_FROM_AUX;
    wait_for(&CLK_SYS_SELECTED, UINT32_MAX, BIT(CLK_SYS_FROM_REF));
    CLK_REF_CTRL = CLK_REF_FROM_XOSC;
    wait_for(&CLK_REF_SELECTED, UINT32_MAX, BIT(CLK_REF_FROM_XOSC));
    WATCHDOG_TICK = WATCHDOG_TICK_ENABLE | XOSC_MHZ; /* The timer then counts microseconds. */
}

void edge_rp2040_start_clocks(void) {
    run_from_crystal();
    if (NEEDS_HIGHER_VOLTAGE) {
        VREG = VREG_EN_AT_1_15_V;
        for (volatile uint32_t i = 0; i < 1000 * XOSC_MHZ / 4; i++) { /* At least a millisecond. */
        }
    }
    CLK_USB_CTRL = 0;
    reset_peripherals(RESETS_PLL_SYS | RESETS_PLL_USB);
    start_pll(PLL_SYS, SYS_VCO_MHZ, 6, SYS_SECOND_DIVIDER);
    start_pll(PLL_USB, 1200, 5, 5);
    /* An auxiliary source of 0 is PLL_SYS for the CPU, PLL_USB for USB, and the CPU's clock for the UARTs and SPIs. */
    CLK_SYS_CTRL = CLK_SYS_FROM_REF;
    CLK_SYS_CTRL = CLK_SYS_FROM_AUX;
    wait_for(&CLK_SYS_SELECTED, UINT32_MAX, BIT(CLK_SYS_FROM_AUX));
    CLK_USB_CTRL = CLK_PERI_CTRL = CLK_ENABLE;

    reset_peripherals(RESETS_TIMER);
    start_systick();
}

/* The timer started with SysTick, and has the same crystal, so it shows how many times SysTick has wrapped. */
uint64_t edge_cycles(void) {
    uint32_t high, low;

    do {
        high = TIMER_TIMERAWH;
        low = TIMER_TIMERAWL;
    } while (high != TIMER_TIMERAWH);
    const uint64_t estimate = ((uint64_t)high << 32 | low) * EDGE_CPU_MHZ;

    return systick_cycles(estimate);
}
