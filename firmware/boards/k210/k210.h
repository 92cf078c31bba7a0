/* The K210's registers, as far as the firmware uses them.
 *
 * Here and in the files beside this one, "the SDK" is kendryte-standalone-sdk at commit 02576ba. Base addresses are
 * those of its lib/bsp/include/platform.h. */
#ifndef K210_H
#define K210_H

#include <stdint.h>

#include "edge_board.h"

#define REGISTER(address) (*(volatile uint32_t *)(uintptr_t)(address))
#define REGISTER64(address) (*(volatile uint64_t *)(uintptr_t)(address))

/* All RAM is mapped twice: cached from 0x80000000, and uncached from 0x40000000. */
#define UNCACHED(pointer) ((uintptr_t)(pointer) - 0x40000000)

/* System control: lib/drivers/include/sysctl.h, and for the crystal lib/drivers/sysctl.c. */
#define CRYSTAL_MHZ 26
#define SYSCTL_PLL(number) REGISTER(0x50440008 + 4 * (number))
#define PLL_RATIO_MASK 0xFFFFFu
#define PLL_CLKF_SHIFT 4
#define PLL_CLKOD_SHIFT 10
#define PLL_BWADJ_SHIFT 14
#define PLL_RESET (1u << 20)
#define PLL_PWRD (1u << 21) /* Despite its name, setting this bit powers the PLL up. */
#define PLL_BYPASS (1u << 23)
#define PLL_OUT_EN (1u << 25)
#define SYSCTL_PLL_LOCK REGISTER(0x50440018) /* A byte for each PLL. */
#define PLL_SLIP_CLEAR (1u << 2)
#define SYSCTL_CLK_SEL0 REGISTER(0x50440020)
#define ACLK_SEL_PLL0 (1u << 0)
#define ACLK_DIVIDER_MASK (3u << 1)
#define SYSCTL_CLK_EN_CENT REGISTER(0x50440028)
#define APB0_CLK_EN (1u << 3)
#define SYSCTL_CLK_EN_PERI REGISTER(0x5044002C)
#define AI_CLK_EN (1u << 2)
#define FPIOA_CLK_EN (1u << 20)
#define SYSCTL_PERI_RESET REGISTER(0x50440034)
#define AI_RESET (1u << 2)
#define SYSCTL_CLK_TH0 REGISTER(0x50440038)
#define AI_GCLK_THRESHOLD_MASK (0xFu << 8)

/* The pin multiplexer: lib/drivers/include/fpioa.h. */
#define FPIOA_PINS 48
#define FPIOA_IO(pin) REGISTER(0x502B0000 + 4 * (pin))
#define FPIOA_FUNCTION_MASK 0xFFu
#define FUNC_UARTHS_RX 18
#define FUNC_UARTHS_TX 19
#define FUNC_RESV0 120
#define FPIOA_DRIVE_MOST (0xFu << 8)
#define FPIOA_OE_EN (1u << 12)
#define FPIOA_IE_EN (1u << 20)
#define FPIOA_SCHMITT (1u << 23)

/* The high-speed UART: lib/drivers/include/uarths.h. */
#define UARTHS_TXDATA REGISTER(0x38000000)
#define UARTHS_TX_FULL (1u << 31)
#define UARTHS_RXDATA REGISTER(0x38000004)
#define UARTHS_RX_EMPTY (1u << 31)
#define UARTHS_TXCTRL REGISTER(0x38000008)
#define UARTHS_RXCTRL REGISTER(0x3800000C)
#define UARTHS_ENABLE (1u << 0)
#define UARTHS_IE REGISTER(0x38000010)
#define UARTHS_DIV REGISTER(0x38000018)

/* The KPU: kpu_config_t in lib/drivers/include/kpu.h. */
#define KPU_LAYER_ARGUMENT_FIFO REGISTER64(0x40800000)
#define KPU_INTERRUPT_STATUS REGISTER64(0x40800008)
#define KPU_INTERRUPT_MASK REGISTER64(0x40800018)
#define KPU_INTERRUPT_CLEAR REGISTER64(0x40800020)
#define KPU_CALC_DONE (1u << 0)
#define KPU_ALL_INTERRUPTS 7u
#define KPU_FIFO_THRESHOLD REGISTER64(0x40800028)
#define KPU_FIFO_EMPTY_SHIFT 4
#define KPU_EIGHT_BIT_MODE REGISTER64(0x40800040)

void edge_k210_start_clocks(void);
void edge_k210_start_uart(void);
void edge_k210_start_kpu(void);

/* Waits at least this long, provided that the CPU runs no faster than EDGE_CPU_MHZ. */
void edge_k210_wait(uint32_t microseconds);

/* The trap vector in start.S jumps here. `sp` is the stack pointer at the time of the trap. */
_Noreturn void edge_k210_fault(uint64_t cause, uintptr_t pc, uintptr_t address, uintptr_t caller, uintptr_t sp);

#endif
