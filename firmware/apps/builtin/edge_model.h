/* The firmware's models, as the built-in app sees them. The table is generated from edge_models.c.j2. */
#ifndef EDGE_MODEL_H
#define EDGE_MODEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EDGE_GUARD_BYTES 64 /* As in platforms/memory/layout.py. */
#define EDGE_MOST_ARENAS 2
#define EDGE_CHUNK_BYTES 112 /* The most data in a frame of the protocol. */

typedef enum {
    EDGE_TYPE_BOOL,
    EDGE_TYPE_INT8,
    EDGE_TYPE_UINT8,
    EDGE_TYPE_INT16,
    EDGE_TYPE_INT32,
    EDGE_TYPE_INT64,
    EDGE_TYPE_FLOAT16,
    EDGE_TYPE_FLOAT32,
} edge_type;

/* What the reference gave for one output of the self-test's sample. */
typedef struct {
    edge_type type;
    uint32_t elements;
    const void *values;
    float tolerance;
    uint32_t outliers; /* How many elements may be beyond the tolerance, in a model that amplifies rounding. */
} edge_expected;

typedef struct {
    uint32_t input_count;
    uint32_t output_count;
    uint32_t bytes[]; /* The size of each input, and then of each output. */
} edge_sizes;

/* The guard bytes on each side of an arena. */
typedef struct {
    uint8_t *before, *past;
} edge_guards;

/* The calls that a model's tables add. Those that it lacks are null. */
typedef struct {
    void *samples; /* Room for the samples that `feed` takes. */
    uint32_t sample_bytes, sample_room;
    int (*feed)(size_t count);
    const void *(*features)(void);
    int (*event)(void); /* Returns the class of a new event, or -1. */
    const void *boxes; /* What `decode` has found. */
    uint32_t box_bytes;
    int (*decode)(int width, int height);
    int (*set_test_frame)(void);
} edge_processing;

typedef struct {
    const char *name;
    void *(*input)(int index);
    const void *(*output)(int index);
    int (*run)(void);
    void (*reset)(void);
    const edge_sizes *sizes;
    const edge_processing *processing;

    int (*profile)(void (*passed)(int layer)); /* Like `run`, but calls `passed` with -1 and then after each layer. */
    uint32_t layer_count;
    edge_guards guards[EDGE_MOST_ARENAS]; /* Null for an arena that the model does not have. */

    const void *const *sample; /* The self-test's data for each input. */
    const edge_expected *expected; /* One for each output. */
    bool classifier;
    int32_t true_class; /* -1 where it is not known. */
    uint32_t label_count;
    const char *const *labels;
} edge_model;

/* The result of a model's self-test. */
typedef struct {
    bool passed;
    char words[299];
} edge_verdict;

extern const size_t edge_model_count;
extern const edge_model edge_models[];
extern edge_verdict edge_verdicts[];
extern uint64_t edge_layer_cycles[]; /* With room for the model that has the most layers. */

void edge_self_test(const edge_model *model, edge_verdict *verdict);

#endif
