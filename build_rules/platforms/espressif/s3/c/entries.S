/* Where the firmware enters the stand-in: by a call of the ROM, or by an exception. The lx106 assembler lacks the
 * instructions that are spelt as bytes here. */
#define RSR(special, t) .byte t << 4, special, 0x03
#define WSR(special, t) .byte t << 4, special, 0x13
#define LBEG 0
#define LEND 1
#define LCOUNT 2
#define CPENABLE 224
#define ICOUNT 236

#define ENTRY_32 .byte 0x36, 0x41, 0x00
#define RETW .byte 0x90, 0x00, 0x00
#define CALLX8_A8 .byte 0xE0, 0x08, 0x00
#define S32E(t, s, offset) .byte t << 4, (16 + offset / 4) << 4 | s, 0x49
#define L32E(t, s, offset) .byte t << 4, (16 + offset / 4) << 4 | s, 0x09
#define RFWO .byte 0x00, 0x34, 0x00
#define RFWU .byte 0x00, 0x35, 0x00

    .section .rom, "ax"
/* The windowed ABI's handlers for a frame that called with CALL8 (Xtensa ISA Reference Manual, 4.7.1). */
    .org 0x80
    S32E(0, 9, -16); L32E(0, 1, -12); S32E(1, 9, -12); S32E(2, 9, -8); S32E(3, 9, -4)
    S32E(4, 0, -32); S32E(5, 0, -28); S32E(6, 0, -24); S32E(7, 0, -20)
    RFWO

    .org 0xC0
    L32E(0, 9, -16); L32E(1, 9, -12); L32E(2, 9, -8); L32E(7, 1, -12); L32E(3, 9, -4)
    L32E(4, 7, -32); L32E(5, 7, -28); L32E(6, 7, -24); L32E(7, 7, -20)
    RFWU

/* The routine that stands for any other. It nests until its caller's registers have been spilt, as a real one may. */
    .org 0x200
    .literal_position
    .balign 4
routine:
    ENTRY_32
    beqz a2, 1f
    addi a10, a2, -1
    movi a8, routine
    CALLX8_A8
1:  movi a2, 0
    RETW

/* The rest of the ROM holds zeros, which are illegal instructions, and so each call of it comes here. See rom.py. */
    .org 0x340
    movi a9, rom_call
    .irp n, 10, 11, 12, 13, 14, 15
    s32i a\n, a9, 4 * (\n - 9)
    .endr
    rsr.epc1 a10
    s32i a10, a9, 0
    movi a10, routine
    wsr.epc1 a10
    movi a10, 8
    rfe

/* Fills in a struct cpu, and calls trap.c with a stack of its own. Vector instructions leave SAR alone. */
    .section .text.trap, "ax"
    .literal_position
    .global trap
trap:                               /* The emulator's springboard has saved a1 in EXCSAVE1. */
    movi a1, cpu
    .irp n, 0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    s32i a\n, a1, 4 * \n
    .endr
    rsr.excsave1 a2;  s32i a2, a1, 4
    rsr.exccause a2;  bnez a2, 1f
    rsr.epc1 a2;      s32i a2, a1, 64
    RSR(LBEG, 2);     s32i a2, a1, 68
    RSR(LEND, 2);     s32i a2, a1, 72
    RSR(LCOUNT, 2);   s32i a2, a1, 76
    RSR(ICOUNT, 2);   s32i a2, a1, 80
    RSR(CPENABLE, 2); s32i a2, a1, 84
    rsr.sar a12
    mov a2, a1
    call0 emulate
    wsr.sar a12
    l32i a3, a1, 64;  wsr.epc1 a3
    l32i a3, a1, 76;  WSR(LCOUNT, 3)
    l32i a3, a1, 80;  WSR(ICOUNT, 3)
    beqz a2, 1f
    .irp n, 0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 1
    l32i a\n, a1, 4 * \n
    .endr
    rfe

/* The exception is the firmware's. Go on after the instruction that the emulator replaced, which saves a2. */
1:  .irp n, 0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 1
    l32i a\n, a1, 4 * \n
    .endr
    wsr.excsave1 a2
    rsr.vecbase a2
    addmi a2, a2, 0x300
    addi a2, a2, 0x43
    jx a2

    .bss
    .balign 16
    .skip 1024
cpu:
    .skip 64
trapped:                            /* The address of the instruction that is being emulated. */
    .skip 24
