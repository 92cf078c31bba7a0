/* Runs a model's kernels through OpenCL, from the tables in its C file. Copied here by doit-edge: do not edit. */
#ifndef EDGE_TVM_OPENCL_H
#define EDGE_TVM_OPENCL_H

#include <stddef.h>

typedef struct {
    size_t bytes;
    const void *constant; /* The contents of a constant buffer, or NULL. */
} edge_cl_buffer;

/* An input or an output: its address for the app, and the index of its buffer on the GPU. */
typedef struct {
    void *data;
    size_t bytes;
    int buffer;
} edge_cl_port;

typedef struct {
    const char *kernel;
    size_t items; /* The number of work-items. Extra ones that only fill the last work-group do nothing. */
    int argument_count;
    const int *arguments; /* Indices into the model's buffers. */
    int layer;
} edge_cl_launch;

typedef struct {
    const char *name;
    const char *source; /* The path of the .cl file in the bundle. */
    void (*hook)(int layer); /* May be NULL. If it is set, the run waits for the GPU after each layer. */
    int input_count, output_count, buffer_count, launch_count;
    const edge_cl_port *inputs, *outputs;
    const edge_cl_buffer *buffers;
    const edge_cl_launch *launches;
    struct edge_cl *loaded; /* NULL until the first run. */
} edge_cl_model;

/* Returns 0, or else prints the reason to stderr and returns 1. */
int edge_cl_run(edge_cl_model *model);

#endif
