/* The console is a USB serial port. usb.c drives the controller and enumerates, and serial.c is the port itself. */
#ifndef EDGE_USB_H
#define EDGE_USB_H

#include <stdbool.h>

#include "rp2040.h"

#define PACKET_BYTES 64

enum pipe { CONTROL_IN, CONTROL_OUT, NOTICE_IN, DATA_IN = 4, DATA_OUT, PIPES };

/* A SETUP packet: see the USB 2.0 specification, 9.3. */
struct request {
    uint8_t type, code;
    uint16_t value, index, length;
};

void edge_usb_start(void);

/* Deals with all that the controller has reported. No interrupt may come meanwhile. */
void edge_usb_serve(void);

volatile uint8_t *edge_usb_buffer(enum pipe pipe);

/* Hands the pipe's buffer to the controller, to send `size` bytes or to receive as many. */
void edge_usb_submit(enum pipe pipe, size_t size);

bool edge_usb_is_busy(enum pipe pipe);

/* Answers the current request. `data` must last until the next one. */
void edge_usb_answer(const void *data, size_t size);

void edge_serial_start(void);

/* usb.c calls these three. The first follows a reset of the bus, and each choice of a configuration. */
void edge_serial_configure(bool is_configured);

/* Returns false for a request that it does not know. It gets one with data only once those have arrived. */
bool edge_serial_request(const struct request *request);

/* The host has taken the answer to a request. */
void edge_serial_answered(void);

#endif
