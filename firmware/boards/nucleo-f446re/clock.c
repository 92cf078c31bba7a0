/* The CPU's clock, and its count of cycles. Both clocks come from the internal oscillator, so no crystal is needed. */
#include "stm32f446.h"

#define WAIT_STATES ((EDGE_CPU_MHZ - 1) / 30) /* At 2.7 to 3.6 V: see ST's stm32f4xx_ll_utils.c. */
#define TIMER_DIVIDER 0x10000
#define CYCLES_PER_TICK (USES_PLL ? 2 * TIMER_DIVIDER : TIMER_DIVIDER) /* With the PLL, TIM2 gets twice APB1's clock. */

uint32_t edge_cpu_mhz(void) {
    return EDGE_CPU_MHZ;
}

/* The order is that of SystemClock_Config in STM32CubeF4's examples, with HAL_PWREx_EnableOverDrive, which the chip
 * needs above 168 MHz. An emulator cannot show that the PLL locks. */
static void switch_to_pll(void) {
    enable_clock(&RCC_APB1ENR, RCC_APB1ENR_PWREN);
    PWR_CR |= PWR_CR_VOS_SCALE1;
    RCC_PLLCFGR = RCC_PLLCFGR_FROM_HSI(HSI_MHZ, 2 * EDGE_CPU_MHZ, 2, 8, 2);
    RCC_CR |= RCC_CR_PLLON;
    wait_for(&RCC_CR, RCC_CR_PLLRDY, RCC_CR_PLLRDY);
    PWR_CR |= PWR_CR_ODEN;
    wait_for(&PWR_CSR, PWR_CSR_ODRDY, PWR_CSR_ODRDY);
    PWR_CR |= PWR_CR_ODSWEN;
    wait_for(&PWR_CSR, PWR_CSR_ODSWRDY, PWR_CSR_ODSWRDY);
    wait_for(&FLASH_ACR, FLASH_ACR_LATENCY, WAIT_STATES);
    RCC_CFGR |= RCC_CFGR_PPRE1_DIV4 | RCC_CFGR_PPRE2_DIV2;
    RCC_CFGR |= RCC_CFGR_SW_PLL;
    wait_for(&RCC_CFGR, RCC_CFGR_SWS, RCC_CFGR_SWS_PLL);
}

void edge_stm32_start_clock(void) {
    FLASH_ACR = FLASH_ACR_PRFTEN | FLASH_ACR_ICEN | FLASH_ACR_DCEN | WAIT_STATES;
    if (USES_PLL) {
        switch_to_pll();
    }
    enable_clock(&RCC_APB1ENR, RCC_APB1ENR_TIM2EN);
    TIM2_PSC = TIMER_DIVIDER - 1;
    TIM2_EGR = TIM_EGR_UG; /* Loads the divider. */
    TIM2_CR1 = TIM_CR1_CEN;
    DCB_DEMCR |= DCB_DEMCR_TRCENA;
    DWT_CYCCNT = 0;
    DWT_CTRL |= DWT_CTRL_CYCCNTENA;
}

/* The CPU's cycle counter has 32 bits, and at 180 MHz it wraps every 24 s. TIM2 takes 36 days to wrap, so it shows how
 * many times the cycle counter has wrapped since the last call. */
uint64_t edge_cycles(void) {
    static uint64_t cycles;
    static uint32_t last_ticks;
    const uint32_t ticks = TIM2_CNT;
    const uint64_t estimate = cycles + (uint64_t)(ticks - last_ticks) * CYCLES_PER_TICK;

    DCB_DEMCR |= DCB_DEMCR_TRCENA; /* A debug probe may clear it as it disconnects, which stops the counter. */
    last_ticks = ticks;
    cycles = estimate + (uint64_t)(int32_t)(DWT_CYCCNT - (uint32_t)estimate);
    return cycles;
}
