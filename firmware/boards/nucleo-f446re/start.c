/* The vector table and the reset code, for any Cortex-M4 with an FPU. */
#include <string.h>

#include "cortex_m.h"

extern char __data_start[], __data_end[], __data_source[];

void edge_reset(void);

/* No interrupt is enabled, so the table ends after the core's own exceptions, and each of those is a fault. */
__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[15])(void);
} edge_vectors = {__stack_top, {[0] = edge_reset, [1 ... 14] = edge_exception}};

void edge_reset(void) {
    SCB_VTOR = (uintptr_t)&edge_vectors;
    SCB_CPACR |= SCB_CPACR_FPU;
    synchronise();
    memcpy(__data_start, __data_source, (size_t)(__data_end - __data_start));
    edge_start();
}

void edge_board_halt(void) {
    for (;;) {
        __asm__ volatile("wfi");
    }
}
