/* Initialises the chip. */
#include "stm32f446.h"

void edge_board_init(void) {
    protect(0, 0, 27, MPU_RASR_NO_ACCESS); /* The flash appears at 0 too, which would hide null pointers. */
    protect(1, FLASH_BASE, 27, MPU_RASR_READ_ONLY);
    protect(2, SRAM_BASE - BIT(15), 15, MPU_RASR_NO_ACCESS); /* Below the stack. */
    MPU_CTRL = MPU_CTRL_PRIVDEFENA | MPU_CTRL_ENABLE;
    synchronise();
    edge_stm32_start_clock();
    edge_stm32_start_uart();
}
