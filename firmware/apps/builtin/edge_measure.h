/* Runs a model, and measures its cycles and its stack. The protocol sends these structures as they are. */
#ifndef EDGE_MEASURE_H
#define EDGE_MEASURE_H

#include "edge_model.h"

typedef struct __attribute__((packed)) {
    int32_t result;
    uint64_t cycles;
    uint32_t model_stack; /* The bytes that the model's run function took. */
    uint32_t stack_peak; /* The most stack that the firmware has used since it started. */
    /* How many bytes before its arena, and past it, the model's writes reached. */
    uint32_t before_arena, past_arena;
} edge_measurement;

/* Measures `work`, which is the model's run function or a call of its processing. */
edge_measurement edge_measure(const edge_model *model, int (*work)(void));

/* Runs the model and fills edge_layer_cycles. False if its code has no hook, or the run fails. */
bool edge_measure_layers(const edge_model *model);

#endif
