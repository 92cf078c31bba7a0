/* The STM32F446's registers, and the functions that this board's files share. Names and values are from ST's
 * cmsis_device_f4, Include/stm32f446xx.h. */
#ifndef EDGE_STM32F446_H
#define EDGE_STM32F446_H

#include "edge_cortex_m.h"

#define HSI_MHZ 16
#define USES_PLL (EDGE_CPU_MHZ != HSI_MHZ)
#define APB1_MHZ (USES_PLL ? EDGE_CPU_MHZ / 4 : HSI_MHZ)

#define FLASH_BASE 0x08000000
#define SRAM_BASE 0x20000000

#define TIM2_CR1 REG(0x40000000)
#define TIM_CR1_CEN BIT(0)
#define TIM2_EGR REG(0x40000014)
#define TIM_EGR_UG BIT(0)
#define TIM2_CNT REG(0x40000024)
#define TIM2_PSC REG(0x40000028)

#define USART2_SR REG(0x40004400)
#define USART_SR_RXNE BIT(5)
#define USART_SR_TXE BIT(7)
#define USART2_DR REG(0x40004404)
#define USART2_BRR REG(0x40004408)
#define USART2_CR1 REG(0x4000440C)
#define USART_CR1_RE BIT(2)
#define USART_CR1_TE BIT(3)
#define USART_CR1_UE BIT(13)

#define PWR_CR REG(0x40007000)
#define PWR_CR_VOS_SCALE1 (UINT32_C(3) << 14)
#define PWR_CR_ODEN BIT(16)
#define PWR_CR_ODSWEN BIT(17)
#define PWR_CSR REG(0x40007004)
#define PWR_CSR_ODRDY BIT(16)
#define PWR_CSR_ODSWRDY BIT(17)

#define GPIOA_MODER REG(0x40020000)
#define GPIOA_PUPDR REG(0x4002000C)
#define GPIOA_AFRL REG(0x40020020)

#define RCC_CR REG(0x40023800)
#define RCC_CR_PLLON BIT(24)
#define RCC_CR_PLLRDY BIT(25)
#define RCC_PLLCFGR REG(0x40023804)
#define RCC_PLLCFGR_FROM_HSI(m, n, p, q, r) ((m) | (n) << 6 | ((p) / 2 - 1) << 16 | (q) << 24 | (r) << 28)
#define RCC_CFGR REG(0x40023808)
#define RCC_CFGR_SW_PLL 0x2
#define RCC_CFGR_SWS 0xC
#define RCC_CFGR_SWS_PLL 0x8
#define RCC_CFGR_PPRE1_DIV4 0x1400
#define RCC_CFGR_PPRE2_DIV2 0x8000
#define RCC_AHB1ENR REG(0x40023830)
#define RCC_AHB1ENR_GPIOAEN BIT(0)
#define RCC_APB1ENR REG(0x40023840)
#define RCC_APB1ENR_TIM2EN BIT(0)
#define RCC_APB1ENR_USART2EN BIT(17)
#define RCC_APB1ENR_PWREN BIT(28)

#define FLASH_ACR REG(0x40023C00)
#define FLASH_ACR_LATENCY 0xF
#define FLASH_ACR_PRFTEN BIT(8)
#define FLASH_ACR_ICEN BIT(9)
#define FLASH_ACR_DCEN BIT(10)

/* Reading the register back gives the clock time to arrive, as in the macros of ST's stm32f4xx_hal_rcc.h. */
static inline void enable_clock(volatile uint32_t *enables, uint32_t peripheral) {
    *enables |= peripheral;
    (void)*enables;
}

void edge_stm32_start_clock(void);
void edge_stm32_start_uart(void);

#endif
