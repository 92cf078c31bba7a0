/* The console: UART0, polled. The ROM has already routed its pins and set it to 8N1. The workarounds for the FIFO's
 * hardware bugs are from ESP-IDF 5.5.1, hal/esp32/include/hal/uart_ll.h. */
#include <stdbool.h>

#include "esp32.h"

#define TX_FIFO_LIMIT 100 /* Well below the FIFO's size of 128 bytes. */

void edge_esp32_drain_uart(void) {
    uint32_t status;

    do {
        status = UART_STATUS;
    } while (UART_TXFIFO_CNT(status) != 0 || UART_ST_UTX_OUT(status) != 0);
}

void edge_esp32_start_uart(uint32_t bus_mhz) {
    const uint32_t sixteenths = (bus_mhz * 16000000 + EDGE_BAUD / 2) / EDGE_BAUD;

    UART_CLKDIV = (sixteenths & 0xF) << UART_CLKDIV_FRAG_SHIFT | sixteenths >> 4;
}

/* The FIFO's count is unreliable when read through DPORT, so it is used only to tell a full FIFO from an empty one. */
static bool byte_waiting(void) {
    const uint32_t count = UART_RXFIFO_CNT(UART_STATUS);
    const uint32_t pointers = UART_MEM_RX_STATUS;

    return UART_MEM_RX_RD_ADDR(pointers) != UART_MEM_RX_WR_ADDR(pointers) || count != 0;
}

/* Interrupts are masked, because one during this read would hang the peripheral bus permanently. Every revision of the
 * chip has this bug: see CPU-3.21 in Espressif's ESP32 Series SoC Errata. */
static uint8_t take_byte(void) {
    uint32_t state, byte;

    __asm__ volatile("rsil %0, 15\n"
                     "memw\n"
                     "l32i %1, %2, 0\n"
                     "wsr.ps %0\n"
                     "rsync"
                     : "=&a"(state), "=a"(byte)
                     : "a"(&UART_FIFO)
                     : "memory");
    return (uint8_t)byte;
}

/* Reads one byte. Any others wait in the hardware FIFO. */
size_t edge_board_read(void *data, size_t size) {
    (void)size;
    while (!byte_waiting()) {
    }
    *(uint8_t *)data = take_byte();
    return 1;
}

void edge_board_write(const void *data, size_t size) {
    for (const uint8_t *byte = data; size > 0; size--) {
        while (UART_TXFIFO_CNT(UART_STATUS) > TX_FIFO_LIMIT) {
        }
        UART_FIFO_AHB = *byte++; /* Writes in quick succession to UART_FIFO can be lost. */
    }
}
