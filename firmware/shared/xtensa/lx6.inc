/* Macros for the instructions of the ESP32's LX6 core that the lx106 assembler does not know. The ESP32-S3's LX7 has
 * them too. Each emits the bytes of the Xtensa ISA's encoding, and takes register numbers as operands. The tests
 * execute each one in QEMU. */

/* Special registers: ESP-IDF 5.5.1, xtensa/include/xtensa/specreg.h. */
#define SR_LCOUNT 2
#define SR_WINDOWBASE 72
#define SR_WINDOWSTART 73
#define SR_MEMCTL 97
#define SR_EPC6 182
#define SR_EXCSAVE6 214
#define SR_CPENABLE 224
#define SR_DEBUGCAUSE 233
#define SR_ICOUNT 236

.macro rsr_number special, t
    .byte \t << 4, \special, 0x03
.endm

.macro wsr_number special, t
    .byte \t << 4, \special, 0x13
.endm

/* The RRR format: from the top nibble down, op2, op1, r, s, t and a zero. */
.macro rrr op2, op1, r, s, t
    .byte \t << 4, \r << 4 | \s, \op2 << 4 | \op1
.endm

.macro callx8 s;       rrr 0x0, 0x0, 0x0, \s, 0xE; .endm

.macro quou r, s, t;   rrr 0xC, 0x2, \r, \s, \t; .endm
.macro quos r, s, t;   rrr 0xD, 0x2, \r, \s, \t; .endm
.macro remu r, s, t;   rrr 0xE, 0x2, \r, \s, \t; .endm
.macro rems r, s, t;   rrr 0xF, 0x2, \r, \s, \t; .endm

.macro add_s r, s, t;  rrr 0x0, 0xA, \r, \s, \t; .endm
.macro sub_s r, s, t;  rrr 0x1, 0xA, \r, \s, \t; .endm
.macro mul_s r, s, t;  rrr 0x2, 0xA, \r, \s, \t; .endm
.macro float_s r, s;   rrr 0xC, 0xA, \r, \s, 0; .endm
.macro ufloat_s r, s;  rrr 0xD, 0xA, \r, \s, 0; .endm
.macro utrunc_s r, s;  rrr 0xE, 0xA, \r, \s, 0; .endm
.macro rfr r, s;       rrr 0xF, 0xA, \r, \s, 4; .endm
.macro wfr r, s;       rrr 0xF, 0xA, \r, \s, 5; .endm
.macro wur_fcr t;      rrr 0xF, 0x3, 0xE, 0x8, \t; .endm

/* Each function has its own section, so that the linker can drop it if it is unused. */
.macro function name, binding=global
    .section .text.\name, "ax"
    .balign 4
    .\binding \name
    .type \name, @function
\name:
.endm

.macro end_function name
    .size \name, . - \name
.endm
