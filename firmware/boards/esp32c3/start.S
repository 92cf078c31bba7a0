/* The ESP32-C3's entry point and exception vector.
 * The control registers: ESP-IDF 5.5.1, riscv/include/riscv/csr.h and rv_utils.h. ESP-IDF leaves this chip's
 * performance counter as the ROM has set it. The two bits that start it are those of the ESP32-C6, PCER_CYCLES and
 * PCMR_GLOBAL_EN in esp_hw_support/lowpower/port/esp32c6/sleep_cpu_asm.S. */

#define MSTATUS_MIE 0x8
#define MTVEC_VECTORED 1            /* The only mode that the chip has. Exceptions take the first slot. */
#define CSR_PCER_MACHINE 0x7E0
#define CSR_PCMR_MACHINE 0x7E1
#define SOC_DRAM_LOW 0x3FC80000
#define SOC_DROM_LOW 0x3C000000

/* A locked entry binds machine mode too. Each covers from the address of the one before it up to its own. */
#define PMP_R 0x01
#define PMP_TOR 0x08
#define PMP_L 0x80
#define PMP_SHIFT 2
#define NO_ACCESS (PMP_L | PMP_TOR)
#define READ_ONLY (PMP_L | PMP_TOR | PMP_R)
#define SOC_DEBUG_LOW 0x20000000

.macro function name, section
    .section \section, "ax"
    .global \name
    .type \name, @function
\name:
.endm

.macro end_function name
    .size \name, . - \name
.endm

.macro pmp_limit entry, address
    lui t0, %hi(\address)
    addi t0, t0, %lo(\address)
    srli t0, t0, PMP_SHIFT
    csrw pmpaddr\entry, t0
.endm

/* First in the region, and so aligned to 256 bytes. Interrupts are off, so every trap is a fault. The stack starts
 * afresh, because the old one may be what failed. */
function edge_vectors, .vectors
    csrr a0, mcause
    csrr a1, mepc
    csrr a2, mtval
    mv a3, ra
    mv a4, sp
    la sp, __stack_top
    tail edge_esp32c3_fault
end_function edge_vectors

function _start, .text._start
    csrci mstatus, MSTATUS_MIE
    la t0, edge_vectors + MTVEC_VECTORED
    csrw mtvec, t0
    csrwi CSR_PCER_MACHINE, 1       /* The performance counter counts cycles, */
    csrwi CSR_PCMR_MACHINE, 1       /* and runs. */
    la sp, __stack_top

    /* As esp_hw_support/port/esp32c3/cpu_region_protect.c does. Entry 1, for the debugger's region, stays off. */
    pmp_limit 0, SOC_DEBUG_LOW      /* A null pointer. */
    pmp_limit 1, SOC_DROM_LOW
    pmp_limit 2, SOC_DRAM_LOW       /* The flash. */
    pmp_limit 3, edge_stack         /* The code, as data: where the stack would overflow to. */
    li t0, NO_ACCESS | READ_ONLY << 16 | NO_ACCESS << 24
    csrw pmpcfg0, t0
    tail edge_start
end_function _start

function edge_board_halt, .text.edge_board_halt
1:  wfi
    j 1b
end_function edge_board_halt
