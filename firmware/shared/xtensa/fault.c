/* Names the cause of an exception. The numbers are from ESP-IDF 5.5.1, xtensa/include/xtensa/corebits.h. */
#include "xtensa.h"

/* These two are not hardware causes. The vectors in start.S pass them for a BREAK and for a double exception. */
#define CAUSE_BREAK 0x100
#define CAUSE_DOUBLE 0x200

static const struct {
    uint16_t code;
    uint16_t has_address; /* Whether this exception sets EXCVADDR. If not, that register is stale. */
    const char *name;
} CAUSES[] = {
    {0, 0, "illegal instruction"},
    {2, 1, "instruction fetch error"},
    {3, 1, "load or store error"},
    {6, 0, "integer division by zero"},
    {9, 1, "unaligned load or store"},
    {14, 1, "instruction fetch from a bad address"},
    {15, 1, "load or store at a bad address"},
    {20, 1, "instruction fetch prohibited"},
    {28, 1, "load prohibited"},
    {29, 1, "store prohibited"},
    {35, 0, "the vector unit is off"}, /* Only the ESP32-S3 has it, as coprocessor 3. */
    /* These two occur only in the emulator, whose MMU sees start.S's guard at address 0 as a duplicate mapping. */
    {17, 1, "jump to a null pointer"},
    {25, 1, "load or store through a null pointer"},
    {CAUSE_BREAK, 0, "trap"},
};

void edge_xtensa_fault(uint32_t cause, uintptr_t pc, uintptr_t address, uintptr_t caller) {
    for (size_t i = 0; i < sizeof CAUSES / sizeof CAUSES[0]; i++) {
        if (CAUSES[i].code == cause) {
            edge_fault(CAUSES[i].name, cause, pc, CAUSES[i].has_address ? address : pc, caller);
        }
    }
    edge_fault(cause & CAUSE_DOUBLE ? "double exception" : "exception", cause & ~CAUSE_DOUBLE, pc, address, caller);
}
