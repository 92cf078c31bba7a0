/* A BBC micro:bit V1. Registers are from the nRF51 Reference Manual, chapters 13, 18 and 29. */
#include "edge_cortex_m.h"

#define UART(offset) REG(0x40002000 + (offset))
#define TIMER0(offset) REG(0x40008000 + (offset))

void edge_board_init(void) {
    REG(0x40000000) = 1;      /* HFCLKSTART */
    TIMER0(0x508) = 3;        /* BITMODE: 32 bits */
    TIMER0(0x510) = 0;        /* PRESCALER */
    TIMER0(0x000) = 1;        /* START */
    UART(0x50C) = 24;         /* PSELTXD */
    UART(0x514) = 25;         /* PSELRXD */
    UART(0x524) = 0x01D7E000; /* BAUDRATE */
    UART(0x500) = 4;          /* ENABLE */
    UART(0x000) = UART(0x008) = 1; /* STARTRX and STARTTX */
}

uint32_t edge_cpu_mhz(void) {
    return EDGE_CPU_MHZ;
}

uint64_t edge_cycles(void) {
    TIMER0(0x040) = 1; /* CAPTURE[0] */
    return TIMER0(0x540);
}

size_t edge_board_read(void *data, size_t size) {
    (void)size;
    wait_for(&UART(0x108), 1, 1); /* RXDRDY */
    UART(0x108) = 0;
    *(uint8_t *)data = (uint8_t)UART(0x518);
    return 1;
}

void edge_board_write(const void *data, size_t size) {
    for (const uint8_t *byte = data; size > 0; size--) {
        UART(0x11C) = 0; /* TXDRDY */
        UART(0x51C) = *byte++;
        wait_for(&UART(0x11C), 1, 1);
    }
}
