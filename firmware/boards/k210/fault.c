/* Names the cause of a trap. The numbers are the CAUSE_* constants in the SDK's lib/bsp/include/encoding.h. */
#include <stdbool.h>

#include "k210.h"

extern char edge_stack[];

static const struct {
    const char *name;
    bool has_address; /* Whether mbadaddr holds the faulting address. */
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

void edge_k210_fault(uint64_t cause, uintptr_t pc, uintptr_t address, uintptr_t caller, uintptr_t sp) {
    if (cause >= sizeof CAUSES / sizeof CAUSES[0]) {
        edge_fault("exception", (uint32_t)cause, pc, pc, caller);
    }
    const char *name = sp < (uintptr_t)edge_stack ? "stack overflow" : CAUSES[cause].name;

    edge_fault(name, (uint32_t)cause, pc, CAUSES[cause].has_address ? address : pc, caller);
}
