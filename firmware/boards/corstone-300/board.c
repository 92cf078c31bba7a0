/* Initialises the chip. The firmware stays in the Secure state, in which the core starts. */
#include "an547.h"

static void protect_itcm(uint32_t region, uint32_t address, uint32_t access) {
    MPU_RNR = region;
    MPU_RBAR = address | access;
    MPU_RLAR = ((address + ITCM_BYTES - 1) & MPU_RLAR_LIMIT) | MPU_RLAR_EN;
}

void edge_board_init(void) {
    MPU_MAIR0 = MPU_MAIR_NORMAL;
    protect_itcm(0, ITCM_BASE, MPU_RBAR_READ_ONLY);
    /* The ITCM appears at 0 too, which would hide null pointers. Any access to two overlapping regions faults. */
    protect_itcm(1, 0, MPU_RBAR_XN);
    protect_itcm(2, 0, MPU_RBAR_XN);
    MPU_CTRL = MPU_CTRL_PRIVDEFENA | MPU_CTRL_ENABLE;
    SCB_CCR |= SCB_CCR_LOB; /* Without the loop cache, each iteration of a low-overhead loop pays for a branch. */
    synchronise();
    edge_an547_start_clock();
    edge_an547_start_uart();
}
