/* The vector table, the reset code and the fault report of any Cortex-M: see edge_cortex_m.h. */
#include "edge_board.h"

#ifdef EDGE_CORTEX_M
#include <string.h>

#include "edge_cortex_m.h"

#define FAULT_STACK_BYTES 384
#define TEXT(number) #number
#define TEXT_OF(macro) TEXT(macro)

extern char __data_start[], __data_end[], __data_source[];

void edge_reset(void);
void edge_exception(void);

/* Each of the core's own exceptions is a fault. */
__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[15])(void);
} edge_vectors = {__stack_top, {[0] = edge_reset, [1 ... 14] = edge_exception}};

void edge_reset(void) {
#if __ARM_ARCH >= 7 /* A Cortex-M0 has no such register. Where an M0+ needs it, its boot code has set it. */
    SCB_VTOR = (uintptr_t)&edge_vectors;
#endif
#if defined __ARM_FP || defined __ARM_FEATURE_MVE
    SCB_CPACR |= SCB_CPACR_FPU;
#endif
#if __ARM_ARCH >= 8 && __ARM_ARCH_ISA_THUMB == 2
    __asm__ volatile("msr msplim, %0" : : "r"(edge_stack));
#endif
    synchronise();
    memcpy(__data_start, __data_source, (size_t)(__data_end - __data_start));
    edge_start();
}

__attribute__((weak)) void edge_board_halt(void) {
    for (;;) {
        __asm__ volatile("wfi");
    }
}

/* What the core pushes as it takes an exception. */
struct frame {
    uint32_t r0, r1, r2, r3, r12, lr, pc, xpsr;
};

struct cause {
    const char *name;
    uint32_t status, address;
};

#if __ARM_ARCH_ISA_THUMB == 2
/* The bits are those of SCB_CFSR in CMSIS 6's core_cm4.h and core_cm55.h. */
static const struct {
    uint32_t bits;
    const char *name;
} CAUSES[] = {
    {BIT(0) | BIT(8), "instruction fetch from a bad address"}, /* IACCVIOL, IBUSERR */
    {BIT(1) | BIT(9), "a bad load or store"},                  /* DACCVIOL, PRECISERR */
    {BIT(10), "an earlier store to a bad address"},            /* IMPRECISERR */
    {BIT(16) | BIT(19), "illegal instruction"},                /* UNDEFINSTR, NOCP */
    {BIT(17), "jump to an even address"},                      /* INVSTATE */
    {BIT(20), "stack overflow"},                               /* STKOF */
    {BIT(24), "unaligned load or store"},                      /* UNALIGNED */
};

static struct cause cause_of(const struct frame *frame) {
    const uint32_t status = SCB_CFSR;
    const char *name = "exception";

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
    return (struct cause){name, status, address};
}
#else
/* Armv6-M records neither the cause nor the address. */
static struct cause cause_of(const struct frame *frame) {
    const char *name =
        frame->xpsr & XPSR_THUMB ? "a bad or unaligned address, or an illegal instruction" : "jump to an even address";

    return (struct cause){name, 0, frame->pc};
}
#endif

__attribute__((used)) _Noreturn static void report(const struct frame *frame) {
    /* If the frame could not be pushed, the pc is lost. Armv8-M then leaves the stack pointer at its limit. */
    if ((uintptr_t)frame <= (uintptr_t)edge_stack) {
        edge_fault("stack overflow", 0, 0, 0, 0);
    }
    const struct cause cause = cause_of(frame);

    edge_fault(cause.name, cause.status, frame->pc, cause.address, frame->lr & ~UINT32_C(1));
}

/* The stack may have caused the fault, so the report gets one of its own. */
__attribute__((used)) static uint64_t fault_stack[FAULT_STACK_BYTES / sizeof(uint64_t)];

__attribute__((naked)) void edge_exception(void) {
    __asm__("mov r0, sp\n"
            "ldr r1, =fault_stack + " TEXT_OF(FAULT_STACK_BYTES) "\n"
            "mov sp, r1\n"
            "bl report");
}
#endif
