/* The console: UARTHS, polled, 8N1, on the pins through which the chip is flashed. */
#include "k210.h"

/* The SDK's console uses the same two pins (lib/bsp/entry_user.c). */
#define RX_PIN 4
#define TX_PIN 5

/* A function can have only one pin, so any other pin loses it first (fpioa_set_function in lib/drivers/fpioa.c). */
static void route(unsigned pin, uint32_t function, uint32_t pad) {
    for (unsigned other = 0; other < FPIOA_PINS; other++) {
        if (other != pin && (FPIOA_IO(other) & FPIOA_FUNCTION_MASK) == function) {
            FPIOA_IO(other) = FUNC_RESV0;
        }
    }
    FPIOA_IO(pin) = function | pad;
}

void edge_k210_start_uart(void) {
    /* The pin multiplexer is on bus APB0 (sysctl_clock_bus_en). The pad settings are from fpioa.c's function_config. */
    SYSCTL_CLK_EN_CENT |= APB0_CLK_EN;
    SYSCTL_CLK_EN_PERI |= FPIOA_CLK_EN;
    route(RX_PIN, FUNC_UARTHS_RX, FPIOA_IE_EN | FPIOA_SCHMITT);
    route(TX_PIN, FUNC_UARTHS_TX, FPIOA_OE_EN | FPIOA_DRIVE_MOST);

    /* As in uarths_init of lib/drivers/uarths.c, but with the divider rounded and no interrupt. */
    UARTHS_DIV = (EDGE_CPU_MHZ * 1000000 + EDGE_BAUD / 2) / EDGE_BAUD - 1;
    UARTHS_IE = 0;
    UARTHS_TXCTRL = UARTHS_ENABLE;
    UARTHS_RXCTRL = UARTHS_ENABLE;
}

size_t edge_board_read(void *data, size_t size) {
    uint32_t word;

    (void)size;
    do {
        word = UARTHS_RXDATA; /* One read both tests the FIFO and takes from it. */
    } while (word & UARTHS_RX_EMPTY);
    *(uint8_t *)data = (uint8_t)word;
    return 1;
}

void edge_board_write(const void *data, size_t size) {
    for (const uint8_t *byte = data; size > 0; size--) {
        while (UARTHS_TXDATA & UARTHS_TX_FULL) {
        }
        UARTHS_TXDATA = *byte++;
    }
}
