/* The layer hook of a Linux bundle that is being tuned. It prints a line for each run: see tuning/on_linux.py. */
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

static uint64_t nanoseconds[EDGE_MOST_LAYERS], began;
static int layers;

static uint64_t now(void) {
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

/* Prints a run's times when the next run starts or the program ends, so that no layer's time includes printing. */
__attribute__((destructor)) static void print_times(void) {
    if (layers > 0) {
        fputs("\nedge: layers", stderr);
        for (int layer = 0; layer < layers; layer++) {
            fprintf(stderr, " %" PRIu64, nanoseconds[layer]);
            nanoseconds[layer] = 0;
        }
        fputs("\n", stderr);
    }
    layers = 0;
}

void edge_layer_passed(int layer) {
    if (layer < 0) {
        print_times();
    } else {
        nanoseconds[layer] += now() - began;
        layers = layer < layers ? layers : layer + 1;
    }
    began = now();
}
