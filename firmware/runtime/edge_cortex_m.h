/* What Cortex-M boards share. With -DEDGE_CORTEX_M in its `flags`, a board gets the vector table, the reset code, the
 * fault report and a weak edge_board_halt(). Its linker script extends edge_cortex_m.ld.j2. If it uses interrupts, it
 * puts their handlers in the section .vectors.interrupts.
 *
 * Names and values are from Arm's CMSIS 6, Core/Include/core_cm4.h. Armv6-M has no DWT_CYCCNT and no SCB_CFSR, and
 * Armv8-M has another MPU. */
#ifndef EDGE_CORTEX_M_H
#define EDGE_CORTEX_M_H

#include "edge_board.h"

#define REG(address) (*(volatile uint32_t *)(address))
#define BIT(n) (UINT32_C(1) << (n))

#define XPSR_THUMB BIT(24)

#define DWT_CTRL REG(0xE0001000)
#define DWT_CTRL_CYCCNTENA BIT(0)
#define DWT_CYCCNT REG(0xE0001004)

#define SYSTICK_CTRL REG(0xE000E010)
#define SYSTICK_CTRL_ENABLE BIT(0)
#define SYSTICK_CTRL_CLKSOURCE BIT(2) /* The CPU's clock. */
#define SYSTICK_LOAD REG(0xE000E014)
#define SYSTICK_VAL REG(0xE000E018)
#define SYSTICK_PERIOD BIT(24) /* The longest. */

#define NVIC_ISER REG(0xE000E100)
#define NVIC_ICER REG(0xE000E180)

#define SCB_VTOR REG(0xE000ED08)
#define SCB_CFSR REG(0xE000ED28)
#define SCB_CFSR_MMARVALID BIT(7)
#define SCB_CFSR_BFARVALID BIT(15)
#define SCB_MMFAR REG(0xE000ED34)
#define SCB_BFAR REG(0xE000ED38)
#define SCB_CPACR REG(0xE000ED88)
#define SCB_CPACR_FPU (UINT32_C(0xF) << 20) /* Full access to coprocessors 10 and 11. */

#define MPU_CTRL REG(0xE000ED94)
#define MPU_CTRL_ENABLE BIT(0)
#define MPU_CTRL_PRIVDEFENA BIT(2)
#define MPU_RBAR REG(0xE000ED9C)
#define MPU_RBAR_VALID BIT(4)
#define MPU_RASR REG(0xE000EDA0)
#define MPU_RASR_ENABLE BIT(0)
#define MPU_RASR_SIZE(log2_bytes) (((log2_bytes) - 1) << 1)
#define MPU_RASR_NO_ACCESS BIT(28) /* XN, with an AP of 0. */
#define MPU_RASR_READ_ONLY (UINT32_C(6) << 24 | BIT(17)) /* AP, and C for normal memory. */

#define DCB_DEMCR REG(0xE000EDFC)
#define DCB_DEMCR_TRCENA BIT(24)

extern char edge_stack[], __stack_top[];

/* Makes a change to the core's settings apply to the next instruction. */
static inline void synchronise(void) {
    __asm__ volatile("dsb\n isb" ::: "memory");
}

static inline void wait_for(volatile uint32_t *reg, uint32_t field, uint32_t value) {
    while ((*reg & field) != value) {
    }
}

static inline void start_systick(void) {
    SYSTICK_LOAD = SYSTICK_PERIOD - 1;
    SYSTICK_VAL = 0;
    SYSTICK_CTRL = SYSTICK_CTRL_CLKSOURCE | SYSTICK_CTRL_ENABLE;
}

/* Returns the cycles since start_systick(). SysTick counts down in only 24 bits, so the caller gives an estimate from a
 * slower timer, which must be right to within half a period. */
static inline uint64_t systick_cycles(uint64_t estimate) {
    const uint64_t earliest = estimate - SYSTICK_PERIOD / 2;
    return earliest + (-SYSTICK_VAL - (uint32_t)earliest) % SYSTICK_PERIOD;
}

/* Sets one region of the MPU of an Armv6-M or Armv7-M. */
static inline void protect(uint32_t region, uint32_t address, uint32_t log2_bytes, uint32_t access) {
    MPU_RBAR = address | MPU_RBAR_VALID | region;
    MPU_RASR = access | MPU_RASR_SIZE(log2_bytes) | MPU_RASR_ENABLE;
}

#endif
