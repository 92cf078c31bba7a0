/* Names the cause of an exception. The numbers are from ESP-IDF 5.5.1, esp_system/port/arch/riscv/panic_arch.c. */
#include <stdbool.h>

#include "chip.h"

extern char edge_stack[];

static const struct {
    const char *name;
    bool has_address; /* Whether mtval holds the faulting address. */
} CAUSES[] = {
    {"jump to an unaligned address", true},
    {"instruction fetch from a bad address", true},
    {"illegal instruction", false},
    {"trap", false},
    {"unaligned load", true},
    {"load from a bad address", true},
    {"unaligned store", true},
    {"store to a bad address", true},
};

void edge_esp32c3_fault(uint32_t cause, uintptr_t pc, uintptr_t address, uintptr_t caller, uintptr_t sp) {
    if (cause >= sizeof CAUSES / sizeof CAUSES[0]) {
        edge_fault("exception", cause, pc, pc, caller);
    }
    const char *name = sp < (uintptr_t)edge_stack ? "stack overflow" : CAUSES[cause].name;

    edge_fault(name, cause, pc, CAUSES[cause].has_address ? address : pc, caller);
}
