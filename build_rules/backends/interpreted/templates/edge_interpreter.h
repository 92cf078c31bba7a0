/* The interface between a model's generated code and the library that interprets the model. */
#ifndef EDGE_INTERPRETER_H
#define EDGE_INTERPRETER_H

#include <stddef.h>
#include <stdint.h>

enum edge_element {
    EDGE_ELEMENT_FLOAT32,
    EDGE_ELEMENT_INT8,
    EDGE_ELEMENT_UINT8,
    EDGE_ELEMENT_INT16,
    EDGE_ELEMENT_INT32,
    EDGE_ELEMENT_INT64,
    EDGE_ELEMENT_BOOL
};

struct edge_interpreted_tensor {
    const char *name;
    int index; /* Its index in the first subgraph of a TFLite file. */
    enum edge_element type;
    int rank;
    const int64_t *shape;
    void *data;
    size_t bytes;
    size_t room; /* The size of the buffer. It exceeds `bytes`, because vector kernels read past the end. */
};

struct edge_interpreted_model {
    const char *file; /* Relative to the bundle. */
    size_t file_bytes;
    int variable_count;
    const size_t *variable_flags; /* The offset in the TFLite file of each variable tensor's is_variable byte. */
    int builtin_kernels;          /* Nonzero if LiteRT must not use XNNPACK. */
    const struct edge_interpreter *interpreter;
    int inputs, outputs;
    const struct edge_interpreted_tensor *tensors; /* The inputs, and then the outputs. */
    void *session;                                 /* Private to the interpreter. */
    enum { EDGE_NOT_LOADED, EDGE_LOADED, EDGE_NOT_LOADABLE } state;
};

/* `load` is given a zeroed session. `load` and `run` return 0, or the result of edge_interpreted_fail. `unload` is also
 * called after a `load` that failed part of the way through. */
struct edge_interpreter {
    size_t (*session_bytes)(int tensors);
    int (*load)(const struct edge_interpreted_model *model, const char *path);
    int (*run)(const struct edge_interpreted_model *model);
    void (*unload)(const struct edge_interpreted_model *model);
};

void *edge_interpreted_input(struct edge_interpreted_model *model, int index);
const void *edge_interpreted_output(const struct edge_interpreted_model *model, int index);
int edge_interpreted_run(struct edge_interpreted_model *model);

/* Resets a model by loading it again. The interpreters' own resets do not restore a variable's initial value. */
void edge_interpreted_reload(struct edge_interpreted_model *model);

/* Prints a line about the model to stderr, and returns 1. */
int edge_interpreted_fail(const struct edge_interpreted_model *model, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
