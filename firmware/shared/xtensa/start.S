/* The entry point, exception vectors and cycle counter of the ESP32 and the ESP32-S3, in the call0 ABI. Their vector
 * offsets and interrupt numbers are the same: ESP-IDF 5.5.1, xtensa/esp32{,s3}/include/xtensa/config/core-isa.h. */
#include "lx6.inc"

#define PS_USER_MODE 0x20           /* Window overflow exceptions are off, and no interrupt level is masked. */
#define PS_NO_INTERRUPTS 15
#define CAUSE_INTERRUPT 4
#define CAUSE_BREAK 0x100           /* This and the next are not hardware causes: see fault.c. */
#define CAUSE_DOUBLE 0x200
#define DEBUG_COUNT_BIT 0           /* XCHAL_DEBUGCAUSE_ICOUNT_SHIFT. */
#define TIMER_INTERRUPT (1 << 6)    /* CCOMPARE0, at level 1. */
#define NO_ACCESS 15                /* As in hal/esp32/include/hal/mpu_ll.h. */

    .section .vectors, "ax"
    .balign 1024
    .type edge_vectors, @function
edge_vectors:

    .org 0x280                      /* Debug exception. GCC compiles __builtin_trap() to BREAK, which comes here. */
    wsr_number SR_EXCSAVE6, 2
    rsr_number SR_DEBUGCAUSE, 2
    bbci a2, DEBUG_COUNT_BIT, 1f
    movi a2, 0                      /* ICOUNT has wrapped, so restart it. Only the emulator turns that counter on. */
    wsr_number SR_ICOUNT, 2
    rsr_number SR_EXCSAVE6, 2
    rfi 6
1:  rsr_number SR_EPC6, 3
    movi a2, CAUSE_BREAK
    j .Lfault

    .org 0x300                      /* Kernel exception. */
    j .Lexception

    .org 0x340                      /* User exception, or an interrupt of level 1. */
.Lexception:
    wsr.excsave1 a2                 /* The ESP32-S3's emulator puts a jump to its trap handler here. */
    rsr.exccause a2
    bnei a2, CAUSE_INTERRUPT, 1f
    rsr.excsave1 a2
    j timer_interrupt
1:  rsr.epc1 a3
    j .Lfault

    .org 0x3C0                      /* An exception within an exception. */
    rsr.depc a3
    rsr.exccause a2
    addmi a2, a2, CAUSE_DOUBLE
.Lfault:
    j enter_fault
    .size edge_vectors, . - edge_vectors

function _start
    movi a2, PS_USER_MODE | PS_NO_INTERRUPTS
    wsr.ps a2
    rsync
    movi a2, 0
    wsr.intenable a2
    wsr_number SR_LCOUNT, 2
    wsr_number SR_MEMCTL, 2         /* Loop buffer off: Xtensa erratum 572, as in bootloader_esp32.c. */
    movi a3, edge_vectors
    wsr.vecbase a3
    movi a3, 1
    wsr_number SR_CPENABLE, 3       /* FPU on. */
    rsync
    wur_fcr 2                       /* Round to nearest. */
    movi a3, NO_ACCESS              /* Protect the 512 MiB at address 0, so that a null pointer faults. */
    wdtlb a3, a2
    witlb a3, a2
    isync
    movi a2, PS_USER_MODE           /* BREAK does nothing at interrupt level 6 or more. */
    wsr.ps a2
    rsync
    movi a1, __stack_top
    call0 edge_start
end_function _start

/* Takes the cause in a2 and the pc in a3. It resets the stack pointer, because the stack may have caused the fault. */
function enter_fault, local
    rsr.excvaddr a4
    mov a5, a0
    movi a6, PS_USER_MODE | PS_NO_INTERRUPTS
    wsr.ps a6
    rsync
    movi a1, __stack_top
    call0 edge_xtensa_fault
end_function enter_fault

function edge_board_halt
1:  waiti PS_NO_INTERRUPTS
    j 1b
end_function edge_board_halt

/* CCOUNT has 32 bits, and at 240 MHz it wraps every 18 s. Each reading extends it to 64 bits, and sets a timer that
 * forces another reading 2^30 cycles later. So no wrap is missed, and work shorter than that is never interrupted. */

    .section .bss.last_reading, "aw", @nobits
    .balign 4
last_reading:
    .skip 8

/* This function has no branch, so its cost is constant and can be subtracted from a measurement. It uses a2 to a6. */
function edge_cycles
    rsil a6, 1
    movi a4, last_reading
    l32i a5, a4, 0
    rsr.ccount a2                   /* The ESP32-S3's emulator looks for this instruction and the next. */
    xor a3, a5, a2                  /* It has wrapped if the top bit was set, and is now clear. */
    and a5, a5, a3
    extui a5, a5, 31, 1
    l32i a3, a4, 4
    add a3, a3, a5
    s32i a2, a4, 0
    s32i a3, a4, 4
    movi a5, 1 << 30
    add a5, a5, a2
    wsr.ccompare0 a5                /* This also clears the interrupt. */
    esync
    wsr.ps a6
    rsync
    ret
end_function edge_cycles

function edge_xtensa_start_counter
    movi a2, 0
    wsr.ccount a2
    movi a2, 1 << 30
    wsr.ccompare0 a2
    esync
    movi a2, TIMER_INTERRUPT
    wsr.intenable a2
    rsync
    ret
end_function edge_xtensa_start_counter

function timer_interrupt, local
    addi a1, a1, -32
    .irp n, 0, 2, 3, 4, 5, 6
    s32i a\n, a1, 4 * \n
    .endr
    .begin no-longcalls
    call0 edge_cycles
    .end no-longcalls
    .irp n, 0, 2, 3, 4, 5, 6
    l32i a\n, a1, 4 * \n
    .endr
    addi a1, a1, 32
    rfe
end_function timer_interrupt
