/* The console is USART2, polled, on PA2 and PA3. Those lead to the ST-LINK's serial port: see Zephyr's
 * boards/st/nucleo_f446re/nucleo_f446re.dts. */
#include "stm32f446.h"

#define TX_PIN 2
#define RX_PIN 3
#define MODE_ALTERNATE 2
#define PULL_UP 1
#define FUNCTION_USART2 7

/* These fields are 0 after a reset. The others in their registers keep the debug pins working. */
static void connect_pin(unsigned pin) {
    GPIOA_AFRL |= FUNCTION_USART2 << 4 * pin;
    GPIOA_PUPDR |= PULL_UP << 2 * pin;
    GPIOA_MODER |= MODE_ALTERNATE << 2 * pin;
}

void edge_stm32_start_uart(void) {
    enable_clock(&RCC_AHB1ENR, RCC_AHB1ENR_GPIOAEN);
    enable_clock(&RCC_APB1ENR, RCC_APB1ENR_USART2EN);
    connect_pin(TX_PIN);
    connect_pin(RX_PIN);
    USART2_BRR = (APB1_MHZ * 1000000 + EDGE_BAUD / 2) / EDGE_BAUD;
    USART2_CR1 = USART_CR1_UE | USART_CR1_TE | USART_CR1_RE;
}

/* Reads one byte. The USART holds no more, so the caller must be back before the next but one arrives. */
size_t edge_board_read(void *data, size_t size) {
    (void)size;
    while (!(USART2_SR & USART_SR_RXNE)) {
    }
    *(uint8_t *)data = (uint8_t)USART2_DR;
    return 1;
}

void edge_board_write(const void *data, size_t size) {
    for (const uint8_t *byte = data; size > 0; size--) {
        while (!(USART2_SR & USART_SR_TXE)) {
        }
        USART2_DR = *byte++;
    }
}
