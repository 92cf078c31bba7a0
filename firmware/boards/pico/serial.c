/* The console. The port appears a while after the chip starts, so output waits in a queue until a program opens it. */
#include "usb.h"

/* The queue is in the half of the controller's RAM that no pipe uses. */
#define QUEUE ((volatile uint8_t *)USBCTRL_DPRAM_BASE + 0x800)
#define QUEUE_BYTES 0x800

/* A program raises DTR as it opens the port, and then discards what has arrived. */
#define OPENING_MICROSECONDS 50000

/* Choosing one of these rates is an order. The first is that of Arduino and the Pico SDK. */
#define BOOTLOADER_BAUD 1200
#define RESTART_BAUD 2400

enum { SET_LINE_CODING = 0x20, GET_LINE_CODING, SET_CONTROL_LINE_STATE };
#define LINE_CODING_BYTES 7
#define DTR 1

static union {
    uint8_t bytes[LINE_CODING_BYTES];
    uint32_t baud;
} coding = {{EDGE_BAUD & 0xFF, EDGE_BAUD >> 8 & 0xFF, EDGE_BAUD >> 16 & 0xFF, 0, 0, 0, 8}};

static enum { UNCONFIGURED, CLOSED, OPENING, OPEN } state;
static size_t queued, sent; /* Bytes of output, in all. */
static size_t taken;        /* Bytes of the packet that has arrived. */

void edge_serial_configure(bool is_configured) {
    state = is_configured ? CLOSED : UNCONFIGURED;
    taken = 0;
    if (is_configured) {
        edge_usb_submit(DATA_OUT, PACKET_BYTES);
    }
}

bool edge_serial_request(const struct request *request) {
    if (request->code == SET_LINE_CODING) {
        for (size_t i = 0; i < LINE_CODING_BYTES; i++) {
            coding.bytes[i] = edge_usb_buffer(CONTROL_OUT)[i];
        }
    } else if (request->code == SET_CONTROL_LINE_STATE && state != UNCONFIGURED) {
        if (!(request->value & DTR)) {
            state = CLOSED;
        } else if (state == CLOSED) {
            state = OPENING;
            TIMER_ALARM3 = TIMER_TIMERAWL + OPENING_MICROSECONDS;
        }
    } else if (request->code != GET_LINE_CODING) {
        return false;
    }
    edge_usb_answer(coding.bytes, request->code == GET_LINE_CODING ? LINE_CODING_BYTES : 0);
    return true;
}

void edge_serial_answered(void) {
    if (coding.baud == BOOTLOADER_BAUD) {
        edge_rp2040_enter_bootloader();
    } else if (coding.baud == RESTART_BAUD) {
        edge_rp2040_restart();
    }
}

/* This is the handler of both interrupts. The functions below call it too, since none comes during a fault's report. */
static void serve(void) {
    if (TIMER_INTR & TIMER_ALARM_3) {
        TIMER_INTR = TIMER_ALARM_3;
        state = state == OPENING ? OPEN : state;
    }
    edge_usb_serve();
    if (state == OPEN && sent != queued && !edge_usb_is_busy(DATA_IN)) {
        size_t size = 0;

        while (size < PACKET_BYTES - 1 && sent != queued) { /* After a full packet, the host would wait for more. */
            edge_usb_buffer(DATA_IN)[size++] = QUEUE[sent++ % QUEUE_BYTES];
        }
        edge_usb_submit(DATA_IN, size);
    }
}

__attribute__((section(".vectors.interrupts"), used)) static void (*const edge_interrupts[])(void) = {
    [TIMER_IRQ_3] = serve,
    [USBCTRL_IRQ] = serve,
};

static void allow_interrupts(void) {
    __asm__ volatile("" ::: "memory");
    NVIC_ISER = BIT(TIMER_IRQ_3) | BIT(USBCTRL_IRQ);
}

static void hold_interrupts(void) {
    NVIC_ICER = BIT(TIMER_IRQ_3) | BIT(USBCTRL_IRQ);
    synchronise();
}

void edge_serial_start(void) {
    SET_BITS(TIMER_INTE) = TIMER_ALARM_3;
    allow_interrupts();
}

/* The host sends no further packet until this one has been read, so no input is lost. */
size_t edge_board_read(void *data, size_t size) {
    size_t count = 0;

    hold_interrupts();
    while (count == 0) {
        serve();
        if (state != UNCONFIGURED && !edge_usb_is_busy(DATA_OUT)) {
            const size_t arrived = USB_BUF_CTRL(DATA_OUT) & USB_BUF_CTRL_LEN_MASK;

            while (count < size && taken < arrived) {
                ((uint8_t *)data)[count++] = edge_usb_buffer(DATA_OUT)[taken++];
            }
            if (taken == arrived) {
                taken = 0;
                edge_usb_submit(DATA_OUT, PACKET_BYTES);
            }
        }
    }
    allow_interrupts();
    return count;
}

/* An app must run without a host too. So while the port is closed, what the queue has no room for is dropped. */
void edge_board_write(const void *data, size_t size) {
    hold_interrupts();
    for (const uint8_t *byte = data; size > 0; byte++, size--) {
        while (queued - sent == QUEUE_BYTES && state >= OPENING) {
            serve();
        }
        if (queued - sent < QUEUE_BYTES) {
            QUEUE[queued++ % QUEUE_BYTES] = *byte;
        }
    }
    serve();
    allow_interrupts();
}

/* The host can still fetch the last output, and flash the board. */
void edge_board_halt(void) {
    hold_interrupts();
    for (;;) {
        serve();
    }
}
