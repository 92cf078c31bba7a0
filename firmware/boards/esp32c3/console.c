/* The console is UART0 and USB-Serial-JTAG at once, both polled, so one firmware suits a board with either socket.
 * The ROM has given the UART its pins and set it to 8N1. The sources are in ESP-IDF 5.5.1:
 * hal/esp32c3/include/hal/uart_ll.h and usb_serial_jtag_ll.h. */
#include <stdbool.h>

#include "esp32c3.h"

#define UART_SCLK_XTAL 3
#define TX_FIFO_LIMIT 100 /* Well short of its 128 bytes. */

/* A packet holds 64, but a host passes on a full one only when a shorter one follows. */
#define USB_PACKET_BYTES 63
/* How long a host may take to collect a packet, as in esp_driver_usb_serial_jtag/src/usb_serial_jtag_vfs.c. */
#define USB_PATIENCE_MICROS 50000

static bool usb_spoke_last;

void edge_esp32c3_drain_uart(void) {
    while (UART_TXFIFO_CNT(UART_STATUS) != 0 || UART_ST_UTX_OUT(UART_FSM_STATUS) != 0) {
    }
}

void edge_esp32c3_start_uart(void) {
    const uint32_t clock = CRYSTAL_MHZ * 1000000;
    const uint32_t prescaler = (uint32_t)((clock - 1) / ((uint64_t)UART_CLKDIV_MAX * EDGE_BAUD)) + 1;
    const uint32_t sixteenths = (clock * 16 + EDGE_BAUD * prescaler / 2) / (EDGE_BAUD * prescaler);

    set_field(&UART_CLK_CONF, UART_SCLK_SEL, UART_SCLK_XTAL);
    set_field(&UART_CLK_CONF, UART_SCLK_DIV_NUM, prescaler - 1);
    UART_CLKDIV = (sixteenths & 0xF) << UART_CLKDIV_FRAG_SHIFT | sixteenths >> 4;
}

/* One byte at a time leaves the rest in the FIFO, which is as good a place as any. */
size_t edge_board_read(void *data, size_t size) {
    (void)size;
    for (;;) {
        usb_spoke_last = USB_SERIAL_JTAG_EP1_CONF & USB_SERIAL_JTAG_SERIAL_OUT_EP_DATA_AVAIL;
        if (usb_spoke_last || UART_RXFIFO_CNT(UART_STATUS) != 0) {
            *(uint8_t *)data = (uint8_t)(usb_spoke_last ? USB_SERIAL_JTAG_EP1 : UART_FIFO);
            return 1;
        }
    }
}

static bool usb_has_room(void) {
    return USB_SERIAL_JTAG_EP1_CONF & USB_SERIAL_JTAG_SERIAL_IN_EP_DATA_FREE;
}

/* With no host, the last packet is never collected. That costs one wait, and not one for each write. */
static bool usb_listens(void) {
    static bool deserted;

    if (!deserted && !usb_has_room()) {
        for (const uint64_t start = edge_micros(); !usb_has_room() && edge_micros() - start < USB_PATIENCE_MICROS;) {
        }
    }
    deserted = !usb_has_room();
    return !deserted;
}

static void write_usb(const uint8_t *data, size_t size) {
    while (size > 0 && usb_listens()) {
        for (size_t room = USB_PACKET_BYTES; room > 0 && size > 0; room--, size--) {
            USB_SERIAL_JTAG_EP1 = *data++;
        }
        USB_SERIAL_JTAG_EP1_CONF = USB_SERIAL_JTAG_WR_DONE;
    }
}

static void write_uart(const uint8_t *data, size_t size) {
    for (; size > 0; size--) {
        while (UART_TXFIFO_CNT(UART_STATUS) > TX_FIFO_LIMIT) {
        }
        UART_FIFO = *data++;
    }
}

void edge_board_write(const void *data, size_t size) {
    write_usb(data, size);
    if (!usb_spoke_last) { /* Otherwise the UART would only hold USB to its own pace. */
        write_uart(data, size);
    }
}
