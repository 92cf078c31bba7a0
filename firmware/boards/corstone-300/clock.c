/* The count of the CPU's cycles. The FPGA's image fixes the clock. */
#include "an547.h"

#define CYCLES_PER_TICK (EDGE_CPU_MHZ * 1000000 / 100)

static uint32_t last_ticks;

uint32_t edge_cpu_mhz(void) {
    return EDGE_CPU_MHZ;
}

void edge_an547_start_clock(void) {
    start_systick();
    last_ticks = FPGAIO_CLK100HZ;
}

/* SysTick wraps every half second. The FPGA's 100 Hz counter shows how often it has wrapped since the last call. */
uint64_t edge_cycles(void) {
    static uint64_t cycles;
    const uint32_t ticks = FPGAIO_CLK100HZ;
    const uint64_t estimate = cycles + (uint64_t)(ticks - last_ticks) * CYCLES_PER_TICK;

    last_ticks = ticks;
    cycles = systick_cycles(estimate);
    return cycles;
}
