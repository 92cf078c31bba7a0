/* The ESP32-C3's entry point and exception vector. The control registers are from ESP-IDF 5.5.1,
 * riscv/include/riscv/csr.h and rv_utils.h. ESP-IDF never starts this chip's performance counter itself, so the two
 * bits that start it are from the ESP32-C6: PCER_CYCLES and PCMR_GLOBAL_EN in
 * esp_hw_support/lowpower/port/esp32c6/sleep_cpu_asm.S. */

#define MSTATUS_MIE 0x8
#define MTVEC_VECTORED 1            /* The only mode that the chip has. Exceptions take the first slot. */
#define CSR_PCER_MACHINE 0x7E0
#define CSR_PCMR_MACHINE 0x7E1
#define SOC_DRAM_LOW 0x3FC80000
#define SOC_DROM_LOW 0x3C000000

/* Memory protection (PMP). L applies an entry to machine mode. TOR makes it start at the previous entry's address. */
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

/* The vector is first in its region, which aligns it to 256 bytes. Interrupts are off, so every trap is a fault. The
 * handler resets the stack pointer, because the stack may have caused the fault. */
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
    csrwi CSR_PCER_MACHINE, 1       /* Make the performance counter count cycles. */
    csrwi CSR_PCMR_MACHINE, 1       /* Start it. */
    la sp, __stack_top

    /* Follows esp_hw_support/port/esp32c3/cpu_region_protect.c. Entry 1 covers the debugger's region, and stays off. */
    pmp_limit 0, SOC_DEBUG_LOW      /* No access: this catches null pointers. */
    pmp_limit 1, SOC_DROM_LOW
    pmp_limit 2, SOC_DRAM_LOW       /* Read-only: the mapped flash. */
    pmp_limit 3, edge_stack         /* No access: the code on the data bus. This catches a stack overflow. */
    li t0, NO_ACCESS | READ_ONLY << 16 | NO_ACCESS << 24
    csrw pmpcfg0, t0
    tail edge_start
end_function _start

function edge_board_halt, .text.edge_board_halt
1:  wfi
    j 1b
end_function edge_board_halt
