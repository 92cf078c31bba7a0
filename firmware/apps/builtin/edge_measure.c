#include "edge_measure.h"

#include <string.h>

#include "edge.h"

#if __has_attribute(noipa)
#define ONE_COPY __attribute__((noipa))
#else
#define ONE_COPY __attribute__((noinline))
#endif

/* The runtime's edge_stack.c replaces these. An SDK has a stack of its own, which is not measured. */
__attribute__((weak)) size_t edge_stack_paint(void) {
    return 0;
}

__attribute__((weak)) size_t edge_stack_peak(void) {
    return 0;
}

static size_t stack_at_call;

static int do_nothing(void) {
    return 0;
}

/* This times both an empty function and the model. It is never inlined or specialised, so its own cost cancels. */
ONE_COPY static uint64_t cycles_of(int (*volatile work)(void), int32_t *result) {
    stack_at_call = edge_stack_paint();
    const uint64_t start = edge_cycles();

    *result = work();
    const uint64_t end = edge_cycles();

    return end - start;
}

static uint64_t less(uint64_t cycles, uint64_t overhead) {
    return cycles > overhead ? cycles - overhead : 0;
}

/* Every guard byte is different, so a stray memset cannot leave the guards looking intact. */
static uint8_t guard_byte(size_t index) {
    return (uint8_t)(0xC5 + 37 * index);
}

edge_measurement edge_measure(const edge_model *model, int (*work)(void)) {
    static size_t peak;
    const size_t peak_before = edge_stack_peak();
    int32_t result;

    for (size_t arena = 0; arena < EDGE_MOST_ARENAS && model->guards[arena].before; arena++) {
        for (size_t i = 0; i < EDGE_GUARD_BYTES; i++) {
            model->guards[arena].before[i] = model->guards[arena].past[i] = guard_byte(i);
        }
    }
    const uint64_t overhead = cycles_of(do_nothing, &result);
    const uint64_t total = cycles_of(work, &result);
    const size_t peak_of_run = edge_stack_peak();

    peak = peak_before > peak ? peak_before : peak;
    peak = peak_of_run > peak ? peak_of_run : peak;
    edge_measurement found = {result, less(total, overhead), less(peak_of_run, stack_at_call), peak, 0, 0};

    for (size_t reach = 1; reach <= EDGE_GUARD_BYTES; reach++) {
        for (size_t arena = 0; arena < EDGE_MOST_ARENAS && model->guards[arena].before; arena++) {
            if (model->guards[arena].before[EDGE_GUARD_BYTES - reach] != guard_byte(EDGE_GUARD_BYTES - reach)) {
                found.before_arena = reach;
            }
            if (model->guards[arena].past[reach - 1] != guard_byte(reach - 1)) {
                found.past_arena = reach;
            }
        }
    }
    return found;
}

static uint64_t layer_began, last_lap, hook_cycles;

/* The clock is read on entry and on exit, so this function always adds the same number of cycles to a layer. */
ONE_COPY static void layer_passed(int layer) {
    last_lap = edge_cycles() - layer_began;
    if (layer >= 0) {
        edge_layer_cycles[layer] += less(last_lap, hook_cycles);
    }
    layer_began = edge_cycles();
}

bool edge_measure_layers(const edge_model *model) {
    /* The second of two calls with nothing between them tells what the hook itself adds to a layer. */
    layer_passed(-1);
    layer_passed(-1);
    hook_cycles = last_lap;
    memset(edge_layer_cycles, 0, model->layer_count * sizeof edge_layer_cycles[0]);
    return model->profile(layer_passed) == 0;
}
