/* A full-speed USB device with one serial port. The controller is driven as in TinyUSB's dcd_rp2040.c, but without its
 * workarounds for the errata RP2040-E5 and E15. Requests and descriptors are from USB 2.0, chapter 9, and CDC 1.2. */
#include "usb.h"

#define TO_HOST 0x80
#define KIND(request) ((request).type >> 5 & 3)
#define RECIPIENT(request) ((request).type & 0x1F)
#define WORD(value) (value) & 0xFF, (value) >> 8
#define ADDRESS_OF(pipe) ((pipe) / 2 | ((pipe) % 2 ? 0 : TO_HOST))
#define BUFFER_OF(pipe) ((pipe) < NOTICE_IN ? 0x100 : 0x100 + PACKET_BYTES * (pipe))

enum { STANDARD, CLASS };
enum { TO_ENDPOINT = 2 };
enum { GET_STATUS, CLEAR_FEATURE, SET_ADDRESS = 5, GET_DESCRIPTOR, GET_CONFIGURATION = 8, SET_CONFIGURATION };
enum { DEVICE = 1, CONFIGURATION, STRING, INTERFACE, ENDPOINT, ASSOCIATION = 11, CS_INTERFACE = 0x24 };
enum { BULK = 2, INTERRUPT };

/* The ids are those of the Pico SDK's own serial port, in stdio_usb_descriptors.c. */
static const uint8_t DEVICE_DESCRIPTOR[] = {
    18, DEVICE, WORD(0x200), 0xEF, 2, 1, PACKET_BYTES, WORD(0x2E8A), WORD(0x000A), WORD(0x100), 0, 1, 0, 1,
};
static const uint8_t CONFIGURATION_DESCRIPTOR[75] = {
    9, CONFIGURATION, WORD(75), 2, 1, 0, 0x80, 125, /* Two interfaces, and 250 mA from the bus. */
    8, ASSOCIATION, 0, 2, 2, 2, 0, 0,
    9, INTERFACE, 0, 0, 1, 2, 2, 0, 0, /* The abstract control model: */
    5, CS_INTERFACE, 0, WORD(0x120),
    5, CS_INTERFACE, 1, 0, 1,          /* no calls, */
    4, CS_INTERFACE, 2, 2,             /* a baud rate and control lines, */
    5, CS_INTERFACE, 6, 0, 1,          /* and the next interface for data. */
    7, ENDPOINT, ADDRESS_OF(NOTICE_IN), INTERRUPT, WORD(8), 16,
    9, INTERFACE, 1, 0, 2, 10, 0, 0, 0,
    7, ENDPOINT, ADDRESS_OF(DATA_OUT), BULK, WORD(PACKET_BYTES), 0,
    7, ENDPOINT, ADDRESS_OF(DATA_IN), BULK, WORD(PACKET_BYTES), 0,
};
static const uint16_t LANGUAGES[] = {STRING << 8 | 4, 0x0409};
static const uint16_t PRODUCT[] = {STRING << 8 | 20, 'd', 'o', 'i', 't', '-', 'e', 'd', 'g', 'e'};

static struct request request;
static const uint8_t *answer; /* What is left of it. */
static size_t answer_bytes;
static uint8_t configuration;
static uint8_t busy, at_data1; /* A bit for each pipe. */

volatile uint8_t *edge_usb_buffer(enum pipe pipe) {
    return (volatile uint8_t *)USBCTRL_DPRAM_BASE + BUFFER_OF(pipe);
}

bool edge_usb_is_busy(enum pipe pipe) {
    return busy & BIT(pipe);
}

void edge_usb_submit(enum pipe pipe, size_t size) {
    const uint32_t toggle = at_data1 & BIT(pipe) ? USB_BUF_CTRL_DATA1_PID : 0;
    const uint32_t control = size | toggle | (pipe % 2 ? 0 : USB_BUF_CTRL_FULL);

    at_data1 ^= BIT(pipe);
    busy |= BIT(pipe);
    USB_BUF_CTRL(pipe) = control;
    for (volatile int i = 0; i < 3; i++) { /* The controller's slower clock must see the other bits first. */
    }
    USB_BUF_CTRL(pipe) = control | USB_BUF_CTRL_AVAIL;
}

static void cancel(enum pipe pipe) {
    USB_BUF_CTRL(pipe) = 0;
    USB_BUFF_STATUS = BIT(pipe);
    busy &= ~BIT(pipe);
    at_data1 &= ~BIT(pipe);
}

static void send_part_of_answer(void) {
    size_t size = 0;

    for (; size < PACKET_BYTES && answer_bytes > 0; answer_bytes--) {
        edge_usb_buffer(CONTROL_IN)[size++] = *answer++;
    }
    edge_usb_submit(CONTROL_IN, size);
}

/* No descriptor fills its last packet, so none needs an empty one after it. */
void edge_usb_answer(const void *data, size_t size) {
    answer = data;
    answer_bytes = size < request.length ? size : request.length;
    send_part_of_answer();
}

static void configure(uint8_t value) {
    configuration = value;
    for (enum pipe pipe = NOTICE_IN; pipe < PIPES; pipe++) {
        const uint32_t type = pipe < DATA_IN ? INTERRUPT : BULK;
        const uint32_t control = EP_CTRL_INTERRUPT_PER_BUFFER | type << EP_CTRL_BUFFER_TYPE_LSB | BUFFER_OF(pipe);

        cancel(pipe);
        EP_CTRL(pipe) = value ? control | EP_CTRL_ENABLE : 0;
    }
    edge_serial_configure(value);
}

/* No pipe ever halts, but hosts clear the halt as they open the port, and then expect DATA0. */
static void clear_halt(enum pipe pipe) {
    const uint32_t waiting = USB_BUF_CTRL(pipe);

    at_data1 &= ~BIT(pipe);
    if (waiting & USB_BUF_CTRL_AVAIL) {
        cancel(pipe);
        edge_usb_submit(pipe, waiting & USB_BUF_CTRL_LEN_MASK);
    }
}

static bool describe(void) {
    switch (request.value) {
    case DEVICE << 8: edge_usb_answer(DEVICE_DESCRIPTOR, sizeof DEVICE_DESCRIPTOR); return true;
    case CONFIGURATION << 8: edge_usb_answer(CONFIGURATION_DESCRIPTOR, sizeof CONFIGURATION_DESCRIPTOR); return true;
    case STRING << 8: edge_usb_answer(LANGUAGES, sizeof LANGUAGES); return true;
    case STRING << 8 | 1: edge_usb_answer(PRODUCT, sizeof PRODUCT); return true;
    default: return false;
    }
}

static bool standard_request(void) {
    static const uint16_t NO_STATUS = 0;

    switch (request.code) {
    case GET_DESCRIPTOR: return describe();
    case GET_STATUS: edge_usb_answer(&NO_STATUS, sizeof NO_STATUS); return true;
    case GET_CONFIGURATION: edge_usb_answer(&configuration, sizeof configuration); return true;
    case SET_CONFIGURATION: configure((uint8_t)request.value); break;
    case SET_ADDRESS: break; /* The answer still comes from the old address. */
    case CLEAR_FEATURE:
        if (RECIPIENT(request) == TO_ENDPOINT && (request.index & 0xF) == DATA_IN / 2) {
            clear_halt(request.index & TO_HOST ? DATA_IN : DATA_OUT);
        }
        break;
    default: return false;
    }
    edge_usb_answer(NULL, 0);
    return true;
}

static void carry_out_request(void) {
    if (!(KIND(request) == STANDARD ? standard_request() : KIND(request) == CLASS && edge_serial_request(&request))) {
        USB_EP_STALL_ARM = BIT(CONTROL_IN) | BIT(CONTROL_OUT);
        USB_BUF_CTRL(CONTROL_IN) = USB_BUF_CTRL(CONTROL_OUT) = USB_BUF_CTRL_STALL;
    }
}

static void receive_request(void) {
    request = *(volatile struct request *)USBCTRL_DPRAM_BASE;
    USB_SIE_STATUS = USB_SIE_STATUS_SETUP_REC;
    cancel(CONTROL_IN);
    cancel(CONTROL_OUT);
    at_data1 |= BIT(CONTROL_IN) | BIT(CONTROL_OUT);
    if (request.type & TO_HOST || request.length == 0) {
        carry_out_request();
    } else {
        edge_usb_submit(CONTROL_OUT, PACKET_BYTES);
    }
}

static void continue_answer(void) {
    if (answer_bytes > 0) {
        send_part_of_answer();
    } else if (request.type & TO_HOST) {
        edge_usb_submit(CONTROL_OUT, 0); /* The host ends the transfer with an empty packet. */
    } else if (KIND(request) == CLASS) {
        edge_serial_answered();
    } else if (request.code == SET_ADDRESS) {
        USB_ADDR_ENDP = request.value;
    }
}

void edge_usb_serve(void) {
    /* The status comes first, so that no packet of an earlier request is left unseen. */
    const uint32_t status = USB_SIE_STATUS, done = USB_BUFF_STATUS;

    USB_BUFF_STATUS = done;
    busy &= ~done;
    if (done & BIT(CONTROL_IN)) {
        continue_answer();
    }
    if (done & BIT(CONTROL_OUT) && !(request.type & TO_HOST)) {
        carry_out_request();
    }
    if (status & USB_SIE_STATUS_BUS_RESET) {
        USB_SIE_STATUS = USB_SIE_STATUS_BUS_RESET;
        USB_ADDR_ENDP = 0;
        configure(0);
    }
    if (status & USB_SIE_STATUS_SETUP_REC) {
        receive_request();
    }
}

void edge_usb_start(void) {
    reset_peripherals(RESETS_USBCTRL);
    for (uint32_t offset = 0; offset < BUFFER_OF(CONTROL_IN); offset += 4) {
        REG(USBCTRL_DPRAM_BASE + offset) = 0;
    }
    USB_USB_MUXING = USB_USB_MUXING_TO_PHY | USB_USB_MUXING_SOFTCON;
    USB_USB_PWR = USB_USB_PWR_VBUS_DETECT | USB_USB_PWR_VBUS_DETECT_OVERRIDE_EN; /* A Pico has no pin for that. */
    USB_MAIN_CTRL = USB_MAIN_CTRL_CONTROLLER_EN;
    USB_INTE = USB_INTE_BUFF_STATUS | USB_INTE_BUS_RESET | USB_INTE_SETUP_REQ;
    USB_SIE_CTRL = USB_SIE_CTRL_EP0_INT_1BUF | USB_SIE_CTRL_PULLUP_EN;
}
