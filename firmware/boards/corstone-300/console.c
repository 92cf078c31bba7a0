/* The console is UART0, polled. It leads to the second serial port of the board's debug USB. */
#include "an547.h"

void edge_an547_start_uart(void) {
    UART0_BAUDDIV = (UART_HZ + EDGE_BAUD / 2) / EDGE_BAUD;
    UART0_CTRL = UART_CTRL_TX_EN | UART_CTRL_RX_EN;
}

/* Reads one byte. The UART holds no more, so the caller must be back before the next but one arrives. */
size_t edge_board_read(void *data, size_t size) {
    (void)size;
    while (!(UART0_STATE & UART_STATE_RXFULL)) {
    }
    *(uint8_t *)data = (uint8_t)UART0_DATA;
    return 1;
}

void edge_board_write(const void *data, size_t size) {
    for (const uint8_t *byte = data; size > 0; size--) {
        while (UART0_STATE & UART_STATE_TXFULL) {
        }
        UART0_DATA = *byte++;
    }
}
