/* What start.S shares with the C code of an Xtensa board. */
#ifndef EDGE_XTENSA_H
#define EDGE_XTENSA_H

#include "edge_board.h"

void edge_xtensa_start_counter(void);
_Noreturn void edge_xtensa_fault(uint32_t cause, uintptr_t pc, uintptr_t address, uintptr_t caller);

static inline uint32_t edge_xtensa_ccount(void) {
    uint32_t cycles;

    __asm__ volatile("rsr.ccount %0" : "=a"(cycles));
    return cycles;
}

static inline void edge_xtensa_wait(uint32_t cycles) {
    for (const uint32_t start = edge_xtensa_ccount(); edge_xtensa_ccount() - start < cycles;) {
    }
}

#endif
