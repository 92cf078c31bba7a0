/* Reads the digit in one.txt. It calls all that edge.h offers. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "conv2d.h"
#include "digits.h"
#include "edge.h"
#include "picture.h"

int main(void) {
    const uint64_t micros = edge_micros(), cycles = edge_cycles();
    DIGITS_OUTPUT_0_TYPE *scores = malloc(DIGITS_OUTPUT_0_BYTES);
    int best = 0;

    edge_stack_paint();
    digits_reset();
    for (int y = 0; y < DIGITS_INPUT_0_HEIGHT; y++) {
        for (int x = 0; x < DIGITS_INPUT_0_WIDTH; x++) {
            digits_input_0_set_pixel(digits_input(0), y, x, 0, picture[y * DIGITS_INPUT_0_WIDTH + x] * 255);
        }
    }
    memset(conv2d_input(0), 0, CONV2D_INPUT_0_BYTES);
    if (scores == NULL || digits_run() != 0 || conv2d_run() != 0) {
        return 1;
    }
    memcpy(scores, digits_output(0), DIGITS_OUTPUT_0_BYTES);
    for (int i = 1; i < DIGITS_OUTPUT_0_ELEMENTS; i++) {
        best = scores[i] > scores[best] ? i : best;
    }
    if (edge_micros() < micros || edge_cycles() <= cycles || edge_stack_peak() == 0) {
        return 2;
    }
    printf("reader %s at %u MHz: the digit is %d\n", edge_build_id(), (unsigned)edge_cpu_mhz(), best);
    return 0;
}
