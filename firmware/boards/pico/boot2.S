/* Boot stage 2. The ROM copies these 256 bytes to RAM, checks their CRC, and runs them. They map the flash.
 *
 * The settings are those of the Pico SDK's boot2_w25q080.S, for a Winbond W25Q flash such as the Pico's: four data
 * lines at half the CPU's clock, with no command before each read. Registers are from hardware/regs/ssi.h and
 * pads_qspi.h. `image:T` fills in the CRC. */

#define PADS_QSPI_BASE 0x40020000
#define PADS_QSPI_SCLK 0x04
#define PADS_QSPI_SD0 0x08
#define PAD_8_MA_AND_FAST 0x21
#define PAD_SCHMITT 0x02

#define XIP_SSI_BASE 0x18000000
#define SSI_CTRLR0 0x00
#define FRAMES_OF_8_BITS (7 << 16)
#define QUAD_READS_OF_32_BITS (2 << 21 | 31 << 16 | 3 << 8)
#define SSI_CTRLR1 0x04
#define SSI_SSIENR 0x08
#define SSI_BAUDR 0x14
#define SSI_SR 0x28
#define SSI_SR_BUSY 0x01
#define SSI_SR_TFE 0x04
#define SSI_DR0 0x60
#define SSI_RX_SAMPLE_DLY 0xF0
#define SSI_SPI_CTRLR0 0xF4
#define ADDRESS_AND_WAIT (8 << 2 | 4 << 11) /* 24 bits of address and 8 of mode, and then 4 clocks. */
#define SERIAL_COMMAND (2 << 8 | 1)
#define MODE_AND_NO_COMMAND(mode) ((mode) << 24 | 2)

#define WRITE_STATUS 0x01
#define READ_STATUS 0x05
#define WRITE_ENABLE 0x06
#define READ_STATUS_2 0x35
#define QUAD_READ 0xEB
#define QUAD_ENABLE 0x02
#define STAY_IN_READ_MODE 0xA0

#define VECTORS 0x10000100
#define SCB_VTOR 0xE000ED08

    .syntax unified
    .thumb

    .macro set register, value
    .if (\value) < 256
    movs \register, #\value
    .else
    ldr \register, =\value
    .endif
    .endm

/* Writes the register at this offset from r4. */
    .macro put offset, value
    set r0, (\value)
    .if (\offset) < 128
    str r0, [r4, #\offset]
    .else
    movs r1, #\offset
    str r0, [r4, r1]
    .endif
    .endm

/* Sends `count` bytes to the flash, the lowest first, and leaves the last that came back in r0. */
    .macro command bytes, count
    set r0, (\bytes)
    movs r1, #\count
    bl exchange
    .endm

    .section .boot2, "ax"
    .global edge_boot2
    .thumb_func
edge_boot2:
    set r4, PADS_QSPI_BASE
    put PADS_QSPI_SCLK, PAD_8_MA_AND_FAST
    adds r4, #PADS_QSPI_SD0
    ldr r0, [r4]
    movs r1, #PAD_SCHMITT
    bics r0, r1
    .rept 4 /* The data lines. */
    stm r4!, {r0}
    .endr

    set r4, XIP_SSI_BASE
    put SSI_SSIENR, 0
    put SSI_BAUDR, 2
    put SSI_RX_SAMPLE_DLY, 1
    put SSI_CTRLR0, FRAMES_OF_8_BITS
    put SSI_SSIENR, 1

    command (READ_STATUS_2 * 0x101), 2
    cmp r0, #QUAD_ENABLE
    beq 2f
    command WRITE_ENABLE, 1
    command (WRITE_STATUS | QUAD_ENABLE << 16), 3
1:  command (READ_STATUS * 0x101), 2
    lsrs r0, #1 /* The busy bit. */
    bcs 1b

    /* One read has the command. Its mode bits tell the flash that the later ones have none. */
2:  put SSI_SSIENR, 0
    put SSI_CTRLR0, QUAD_READS_OF_32_BITS
    put SSI_CTRLR1, 0
    put SSI_SPI_CTRLR0, (ADDRESS_AND_WAIT | SERIAL_COMMAND)
    put SSI_SSIENR, 1
    put SSI_DR0, QUAD_READ
    put SSI_DR0, STAY_IN_READ_MODE
    bl wait_until_sent
    put SSI_SSIENR, 0
    put SSI_SPI_CTRLR0, (ADDRESS_AND_WAIT | MODE_AND_NO_COMMAND(STAY_IN_READ_MODE))
    put SSI_SSIENR, 1

    set r4, SCB_VTOR
    put 0, VECTORS
    ldm r0, {r0, r1}
    msr msp, r0
    bx r1

exchange:
    push {r1, lr}
1:  uxtb r2, r0
    str r2, [r4, #SSI_DR0]
    lsrs r0, #8
    subs r1, #1
    bne 1b
    bl wait_until_sent
    pop {r1}
2:  ldr r0, [r4, #SSI_DR0]
    subs r1, #1
    bne 2b
    pop {pc}

wait_until_sent:
    ldr r2, [r4, #SSI_SR]
    movs r3, #(SSI_SR_TFE | SSI_SR_BUSY)
    ands r2, r3
    cmp r2, #SSI_SR_TFE
    bne wait_until_sent
    bx lr

    .ltorg
    .org 252
    .word 0 /* The CRC. */
    .size edge_boot2, . - edge_boot2
