/* Names the cause of an exception, for any Cortex-M4. The bits are those of SCB_CFSR in CMSIS 6's core_cm4.h. */
#include "cortex_m.h"

/* What the core pushes as it takes an exception. */
struct frame {
    uint32_t r0, r1, r2, r3, r12, lr, pc, xpsr;
};

static const struct {
    uint32_t bits;
    const char *name;
} CAUSES[] = {
    {BIT(0) | BIT(8), "instruction fetch from a bad address"}, /* IACCVIOL, IBUSERR */
    {BIT(1) | BIT(9), "a bad load or store"},                  /* DACCVIOL, PRECISERR */
    {BIT(10), "an earlier store to a bad address"},            /* IMPRECISERR */
    {BIT(16) | BIT(19), "illegal instruction"},                /* UNDEFINSTR, NOCP */
    {BIT(17), "jump to an even address"},                      /* INVSTATE */
    {BIT(24), "unaligned load or store"},                      /* UNALIGNED */
};

__attribute__((used)) _Noreturn static void report(const struct frame *frame) {
    const uint32_t status = SCB_CFSR;
    const char *name = "exception";

    if ((uintptr_t)frame < (uintptr_t)edge_stack) { /* The frame could not be pushed, so the pc is lost. */
        edge_fault("stack overflow", status, 0, 0, 0);
    }
    for (size_t i = 0; i < sizeof CAUSES / sizeof CAUSES[0]; i++) {
        name = status & CAUSES[i].bits ? CAUSES[i].name : name;
    }
    const uint32_t address = status & SCB_CFSR_MMARVALID   ? SCB_MMFAR
                             : status & SCB_CFSR_BFARVALID ? SCB_BFAR
                                                           : frame->pc;

    /* A push that fails leaves the stack pointer as it was, which may leave room for the frame. */
    if (address < (uintptr_t)edge_stack && (uintptr_t)edge_stack - address <= 256) {
        name = "stack overflow";
    }
    edge_fault(name, status, frame->pc, address, frame->lr & ~UINT32_C(1));
}

/* The stack may have caused the fault, so the report gets one of its own. */
__attribute__((used)) static uint64_t fault_stack[32];

__attribute__((naked)) void edge_exception(void) {
    __asm__("mov r0, sp\n"
            "ldr r1, =fault_stack + 256\n"
            "mov sp, r1\n"
            "b report");
}
