/* The console uses both UART0 and USB-Serial-JTAG, so one firmware suits a board with either socket. Both are polled.
 * The ROM has already routed the UART's pins and set it to 8N1. The register sequences are from ESP-IDF 5.5.1:
 * hal/esp32{c3,s3}/include/hal/uart_ll.h and usb_serial_jtag_ll.h. */
#include <stdbool.h>

#include "chip.h"

#define UART_SCLK_XTAL 3
#define TX_FIFO_LIMIT 100 /* Well below the FIFO's size of 128 bytes. */

/* A USB packet holds 64 bytes, but the host's driver holds back a full packet until a shorter one follows. */
#define USB_PACKET_BYTES 63
/* How long a host may take to collect a packet, as in esp_driver_usb_serial_jtag/src/usb_serial_jtag_vfs.c. */
#define USB_TIMEOUT_MICROS 50000

static bool last_input_was_usb;

void edge_esp_drain_uart(void) {
    while (UART_TXFIFO_CNT(UART_STATUS) != 0 || UART_ST_UTX_OUT(UART_FSM_STATUS) != 0) {
    }
}

void edge_esp_start_uart(void) {
    const uint32_t clock = CRYSTAL_MHZ * 1000000;
    const uint32_t prescaler = (uint32_t)((clock - 1) / ((uint64_t)UART_CLKDIV_MAX * EDGE_BAUD)) + 1;
    const uint32_t sixteenths = (clock * 16 + EDGE_BAUD * prescaler / 2) / (EDGE_BAUD * prescaler);

    set_field(&UART_CLK_CONF, UART_SCLK_SEL, UART_SCLK_XTAL);
    set_field(&UART_CLK_CONF, UART_SCLK_DIV_NUM, prescaler - 1);
    UART_CLKDIV = (sixteenths & 0xF) << UART_CLKDIV_FRAG_SHIFT | sixteenths >> 4;
}

/* Reads one byte. Any others wait in the hardware FIFO. */
size_t edge_board_read(void *data, size_t size) {
    (void)size;
    for (;;) {
        last_input_was_usb = USB_SERIAL_JTAG_EP1_CONF & USB_SERIAL_JTAG_SERIAL_OUT_EP_DATA_AVAIL;
        if (last_input_was_usb || UART_RXFIFO_CNT(UART_STATUS) != 0) {
            *(uint8_t *)data = (uint8_t)(last_input_was_usb ? USB_SERIAL_JTAG_EP1 : UART_FIFO);
            return 1;
        }
    }
}

static bool usb_has_room(void) {
    return USB_SERIAL_JTAG_EP1_CONF & USB_SERIAL_JTAG_SERIAL_IN_EP_DATA_FREE;
}

/* Waits for the host to collect the last packet. After one timeout it stops waiting, until the host reads again. */
static bool usb_host_is_reading(void) {
    static bool timed_out;

    if (!timed_out && !usb_has_room()) {
        for (const uint64_t start = edge_micros(); !usb_has_room() && edge_micros() - start < USB_TIMEOUT_MICROS;) {
        }
    }
    timed_out = !usb_has_room();
    return !timed_out;
}

static void write_usb(const uint8_t *data, size_t size) {
    while (size > 0 && usb_host_is_reading()) {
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
    if (!last_input_was_usb) { /* If the host is on USB, writing to the UART too would only slow USB down. */
        write_uart(data, size);
    }
}
