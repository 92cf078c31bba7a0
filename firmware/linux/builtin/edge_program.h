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
    int width, height, channels; /* No channels: it cannot hold one. */
    bool planar, bgr;
    edge_fit fit;
    const char *table; /* The file with what the pixels 0 to 255 become, for each channel, in the input's type. */
    const char *advice; /* What to tell the user who gives it a picture, if anything. */
} edge_feed;

typedef struct {
    const char *title; /* Its name, type and shape. */
    edge_type type;
    size_t elements, bytes;
    double scale, zero_point;
    const char *sample; /* The file with its values in the self-test; NULL for an output that has no reference. */
    double tolerance;
    edge_feed feed;
} edge_tensor;

typedef struct {
    const char *name;
    void *(*input)(int index);
    const void *(*output)(int index);
    int (*run)(void);
    void (*reset)(void);
    int input_count, output_count;
    const edge_tensor *inputs, *outputs;
    bool classifier;
    long true_class; /* Of the self-test's sample; -1 where that is not known. */
    const char *labels; /* The file with one label a line, or NULL. */
} edge_model;

extern const int edge_model_count;
extern const edge_model edge_models[];

/* edge_tensors.c */
void *edge_input_of(const edge_model *model, int index);
/* Reads a file of the bundle, which must have this size. The caller frees it. */
uint8_t *edge_bundled(const char *relative, size_t size);
/* Fills an input from a picture, or from a .bin file of its own bytes. */
void edge_fill(const edge_model *model, int index, const char *path);
/* An element as it is stored, and the real number that it stands for. */
double edge_element(const edge_tensor *tensor, const void *values, size_t index);
double edge_real(const edge_tensor *tensor, const void *values, size_t index);
/* The class that ranks next after `previous`, or first if that is -1. Of equal scores the earlier class wins. */
long edge_next_class(const edge_model *model, long previous);
void edge_print_class(const edge_model *model, long index);

/* edge_self_test.c: prints the verdict. */
bool edge_self_test(const edge_model *model);

/* edge_serve.c: answers requests on the standard streams until they end. */
void edge_serve(void);

#endif
