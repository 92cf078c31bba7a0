/* The K210's entry point, trap vector and cycle counter.
 * The control registers are set as in the SDK's lib/bsp/crt.S, and their bits are in lib/bsp/include/encoding.h. */

#define MSTATUS_MIE 0x8
#define MSTATUS_FS 0x6000
#define MBADADDR 0x343              /* Later versions of RISC-V call it mtval. */

.macro function name
    .section .text.\name, "ax"
    .balign 4
    .global \name
    .type \name, @function
\name:
.endm

.macro end_function name
    .size \name, . - \name
.endm

/* The ROM starts both cores at the first byte of RAM. The stack comes next, so this only jumps over it. */
    .section .entry, "ax"
    .global _start
_start:
    tail edge_reset

/* The linker allocates and zeroes thread-local data only if some of it is initialised, so here is one such byte. */
    .section .tdata.edge_first, "awT", @progbits
    .byte 0

function edge_reset
    csrci mstatus, MSTATUS_MIE
    csrw mie, zero
    csrr t0, mhartid
    beqz t0, 1f
    tail edge_board_halt            /* The second core is not used. */
1:  csrw mideleg, zero
    csrw medeleg, zero
    la t0, edge_trap
    csrw mtvec, t0
    li t0, MSTATUS_FS               /* Turn the FPU on. */
    csrs mstatus, t0
    fscsr zero                      /* Round to nearest. */
    csrw mcycle, zero
    la tp, __tls_base               /* picolibc keeps errno there. */
    la sp, __stack_top
    tail edge_start
end_function edge_reset

/* Interrupts are off, so every trap is a fault. The stack pointer is reset, because the stack may be the cause. */
function edge_trap
    csrr a0, mcause
    csrr a1, mepc
    csrr a2, MBADADDR
    mv a3, ra
    mv a4, sp
    la sp, __stack_top
    tail edge_k210_fault
end_function edge_trap

function edge_board_halt
1:  wfi
    j 1b
end_function edge_board_halt

function edge_cycles
    csrr a0, mcycle
    ret
end_function edge_cycles
