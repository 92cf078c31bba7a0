/* PLL0 clocks the CPU, and PLL1 the KPU and its RAM. The sysctl_* functions are in the SDK's lib/drivers/sysctl.c. */
#include "k210.h"

/* A PLL's output is crystal * multiplier / divider (sysctl_pll_get_freq). The CPU runs at half of PLL0's output, and
 * the KPU at PLL1's (sysctl_clock_get_freq). */
#define CPU_PLL 0
#define CPU_DIVIDER 2
#define CPU_MULTIPLIER (2 * CPU_DIVIDER * EDGE_CPU_MHZ / CRYSTAL_MHZ)
#define KPU_PLL 1
#define KPU_DIVIDER 4
#define KPU_MULTIPLIER 62 /* 403 MHz. */

/* The limits are those of sysctl_pll_source_set_freq. */
_Static_assert(CPU_MULTIPLIER * CRYSTAL_MHZ == 2 * CPU_DIVIDER * EDGE_CPU_MHZ, "the PLL cannot make this cpu_mhz");
_Static_assert(CPU_MULTIPLIER <= 64 && CPU_MULTIPLIER * CRYSTAL_MHZ >= 350, "cpu_mhz is beyond the PLL's range");

uint32_t edge_cpu_mhz(void) {
    return EDGE_CPU_MHZ;
}

void edge_k210_wait(uint32_t microseconds) {
    const uint64_t start = edge_cycles();

    while (edge_cycles() - start < (uint64_t)microseconds * EDGE_CPU_MHZ) {
    }
}

/* Follows sysctl_pll_set_freq, which also sets the bandwidth field (BWADJ) to the multiplier. */
static void start_pll(unsigned pll, uint32_t multiplier, uint32_t divider) {
    const uint32_t ratio =
        (multiplier - 1) << PLL_CLKF_SHIFT | (divider - 1) << PLL_CLKOD_SHIFT | (multiplier - 1) << PLL_BWADJ_SHIFT;
    /* As in sysctl_pll_is_lock, PLL0 needs both of its lock bits, and the other PLLs only their first. */
    const uint32_t locked = (pll == 0 ? 3u : 1u) << 8 * pll;

    SYSCTL_PLL(pll) &= ~PLL_OUT_EN;
    SYSCTL_PLL(pll) &= ~PLL_PWRD;
    SYSCTL_PLL(pll) = (SYSCTL_PLL(pll) & ~(PLL_RATIO_MASK | PLL_BYPASS | PLL_RESET)) | ratio;
    SYSCTL_PLL(pll) |= PLL_PWRD;
    edge_k210_wait(1);
    SYSCTL_PLL(pll) |= PLL_RESET;
    edge_k210_wait(1);
    SYSCTL_PLL(pll) &= ~PLL_RESET;
    while ((SYSCTL_PLL_LOCK & locked) != locked) {
        SYSCTL_PLL_LOCK |= PLL_SLIP_CLEAR << 8 * pll;
    }
    SYSCTL_PLL(pll) |= PLL_OUT_EN;
}

void edge_k210_start_clocks(void) {
    SYSCTL_CLK_SEL0 &= ~ACLK_SEL_PLL0; /* The CPU runs from the crystal while its PLL is off. */
    SYSCTL_CLK_SEL0 &= ~ACLK_DIVIDER_MASK;
    start_pll(CPU_PLL, CPU_MULTIPLIER, CPU_DIVIDER);
    SYSCTL_CLK_SEL0 |= ACLK_SEL_PLL0;

    start_pll(KPU_PLL, KPU_MULTIPLIER, KPU_DIVIDER);
    SYSCTL_CLK_TH0 &= ~AI_GCLK_THRESHOLD_MASK;
    SYSCTL_CLK_EN_PERI |= AI_CLK_EN;
}
