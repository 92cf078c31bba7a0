/* Implements edge.h and the console with kendryte-standalone-sdk. Paths in comments are within the SDK. */
#include <encoding.h>
#include <sysctl.h>
#include <uart.h>

#include "edge_board.h"
#include "edge_console.h"

/* lib/bsp/entry_user.c has connected this UART to IO4 and IO5, and made it stdout. */
#define CONSOLE UART_DEVICE_3
#define MHZ 1000000u

/* The build writes the id here once the firmware is linked. */
char edge_build_id_text[17] = "................";

const char *edge_build_id(void) {
    return edge_build_id_text;
}

uint64_t edge_micros(void) {
    return sysctl_get_time_us();
}

uint64_t edge_cycles(void) {
    return read_cycle();
}

uint32_t edge_cpu_mhz(void) {
    return sysctl_clock_get_freq(SYSCTL_CLOCK_CPU) / MHZ;
}

size_t edge_board_read(void *data, size_t size) {
    int count;

    do {
        count = uart_receive_data(CONSOLE, data, size); /* This call does not block. */
    } while (count <= 0);
    return (size_t)count;
}

void edge_board_write(const void *data, size_t size) {
    uart_send_data(CONSOLE, data, size);
}

/* Runs before the app's own constructors. The clocks are set as in nncase's examples/yolox/k210. */
__attribute__((constructor(101))) static void start(void) {
    sysctl_pll_set_freq(SYSCTL_PLL0, 2 * EDGE_CPU_MHZ * MHZ); /* The CPU runs at half of PLL0. */
    sysctl_pll_set_freq(SYSCTL_PLL1, 400 * MHZ);
    sysctl_clock_enable(SYSCTL_CLOCK_AI);
    uart_configure(CONSOLE, EDGE_BAUD, UART_BITWIDTH_8BIT, UART_STOP_1, UART_PARITY_NONE);
    edge_say("build %s, CPU at %u MHz", edge_build_id(), (unsigned)edge_cpu_mhz());
}
