/* The count of the CPU's cycles. The FPGA's image fixes the clock. */
#include "an547.h"

#define CYCLES_PER_TICK (EDGE_CPU_MHZ * 1000000 / 100)

static uint32_t last_ticks;

uint32_t edge_cpu_mhz(void) {
    return EDGE_CPU_MHZ;
}

void edge_an547_start_clock(void) {
    SYSTICK_LOAD = SYSTICK_PERIOD - 1;
    SYSTICK_VAL = 0;
    SYSTICK_CTRL = SYSTICK_CTRL_CLKSOURCE | SYSTICK_CTRL_ENABLE;
    last_ticks = FPGAIO_CLK100HZ;
}

/* SysTick counts cycles downwards, and wraps every half second. The FPGA's 100 Hz counter shows how many times it has
 * wrapped since the last call. */
uint64_t edge_cycles(void) {
    static uint64_t cycles;
    const uint32_t ticks = FPGAIO_CLK100HZ;
    const uint64_t earliest = cycles + (uint64_t)(ticks - last_ticks) * CYCLES_PER_TICK - SYSTICK_PERIOD / 2;

    last_ticks = ticks;
    cycles = earliest + (-SYSTICK_VAL - (uint32_t)earliest) % SYSTICK_PERIOD;
    return cycles;
}
