/* The built-in program of a Linux bundle. Its table of models is generated from edge_models.c.j2. */
#ifndef EDGE_PROGRAM_H
#define EDGE_PROGRAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "edge_picture.h"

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

/* How an input holds a picture. */
typedef struct {
    int width, height, channels; /* `channels` is 0 if the input cannot take a picture. */
    bool planar, bgr;
    edge_fit fit;
    uint8_t fill;
    const char *table; /* A file with the input values of the pixels 0 to 255, for each channel. */
    const char *advice; /* A warning for a user who gives this input a picture; may be empty. */
} edge_feed;

typedef struct {
    const char *title; /* The tensor's name, type and shape. */
    edge_type type;
    size_t elements, bytes;
    double scale, zero_point;
    const char *sample; /* The file with its self-test values; NULL for an output with no reference. */
    double tolerance;
    size_t outliers; /* How many elements may be beyond the tolerance, in a model that amplifies rounding. */
    edge_feed feed;
} edge_tensor;

typedef struct {
    const char *name;
    void *(*input)(int index);
    const void *(*output)(int index);
    int (*run)(void);
    void (*reset)(void);
    /* The calls that the model's tables add. Those that it lacks are null. */
    size_t sample_bytes;
    int (*feed)(const void *samples, size_t count);
    const void *(*features)(void);
    int (*event)(void); /* Returns the class of a new event, or -1. */
    const void *boxes; /* What `decode` has found. */
    size_t bytes_of_a_box;
    int (*decode)(int width, int height);
    int (*set_test_frame)(void);
    int input_count, output_count;
    const edge_tensor *inputs, *outputs;
    bool classifier;
    long true_class; /* The label of the self-test's sample, or -1 if it is not known. */
    const char *labels; /* The file with one label a line, or NULL. */
} edge_model;

extern const int edge_model_count;
extern const edge_model edge_models[];

/* edge_tensors.c */
void *edge_input_of(const edge_model *model, int index);
/* Reads a file of the bundle, which must have this size. The caller frees it. */
uint8_t *edge_bundled(const char *relative, size_t size);
/* Fills an input from a picture, or from a .bin file of raw bytes. */
void edge_fill(const edge_model *model, int index, const char *path);
/* edge_element returns an element as it is stored, and edge_real the real number that it stands for. */
double edge_element(const edge_tensor *tensor, const void *values, size_t index);
double edge_real(const edge_tensor *tensor, const void *values, size_t index);
/* Returns the best class after `previous`, or the best of all if that is -1. A tie goes to the lower index. */
long edge_next_class(const edge_model *model, long previous);
void edge_print_class(const edge_model *model, long index);

/* edge_self_test.c: prints the result, and returns whether the model passed. */
bool edge_self_test(const edge_model *model);

/* edge_serve.c: answers requests from stdin until it is closed. */
void edge_serve(void);

#endif
