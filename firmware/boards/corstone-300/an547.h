/* The registers of the Cortex-M55 and of the AN547 design, and the functions that this board's files share. */
#ifndef EDGE_AN547_H
#define EDGE_AN547_H

#include "edge_cortex_m.h"

/* From Arm's CMSIS 6, Core/Include/core_cm55.h. */
#define SCB_CCR REG(0xE000ED14)
#define SCB_CCR_LOB BIT(19)

#define MPU_RNR REG(0xE000ED98)
#define MPU_RBAR_XN BIT(0)
#define MPU_RBAR_READ_ONLY BIT(2)
#define MPU_RLAR REG(0xE000EDA0)
#define MPU_RLAR_EN BIT(0)
#define MPU_RLAR_LIMIT 0xFFFFFFE0
#define MPU_MAIR0 REG(0xE000EDC0)
#define MPU_MAIR_NORMAL 0x44 /* Not cached. Device memory would forbid unaligned loads. */

/* The addresses are from Zephyr's boards/arm/mps3/, and the offsets from QEMU's hw/misc/mps2-fpgaio.c and
 * hw/char/cmsdk-apb-uart.c. */
#define ITCM_BASE 0x10000000
#define ITCM_BYTES 0x80000

#define FPGAIO_CLK100HZ REG(0x59302014)

#define UART_HZ 25000000
#define UART0_DATA REG(0x59303000)
#define UART0_STATE REG(0x59303004)
#define UART_STATE_TXFULL BIT(0)
#define UART_STATE_RXFULL BIT(1)
#define UART0_CTRL REG(0x59303008)
#define UART_CTRL_TX_EN BIT(0)
#define UART_CTRL_RX_EN BIT(1)
#define UART0_BAUDDIV REG(0x59303010)

void edge_an547_start_clock(void);
void edge_an547_start_uart(void);

#endif
