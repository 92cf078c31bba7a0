/* What lies between a model's generated code and the library that interprets the model. */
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
    int index; /* Among the tensors of a TFLite file's first subgraph. */
    enum edge_element type;
    int rank;
    const int64_t *shape;
    void *data;
    size_t bytes;
    size_t room; /* More than `bytes`, since vector kernels read past the end. */
};

struct edge_interpreted_model {
    const char *file; /* In the bundle. */
    size_t file_bytes;
    int variable_count;
    const size_t *variable_flags; /* Where in a TFLite file the bytes lie that mark its variable tensors. */
    int builtin_kernels;          /* Whether LiteRT is to do without XNNPACK. */
    const struct edge_interpreter *interpreter;
    int inputs, outputs;
    const struct edge_interpreted_tensor *tensors; /* The inputs, and then the outputs. */
    void *session;                                 /* The interpreter's own. */
    enum { EDGE_NOT_LOADED, EDGE_LOADED, EDGE_NOT_LOADABLE } state;
};

/* `load` gets a session of zeros. It and `run` return 0, or else what edge_interpreted_fail does.
 * `unload` also follows a `load` that failed half way. */
struct edge_interpreter {
    size_t (*session_bytes)(int tensors);
    int (*load)(const struct edge_interpreted_model *model, const char *path);
    int (*run)(const struct edge_interpreted_model *model);
    void (*unload)(const struct edge_interpreted_model *model);
};

void *edge_interpreted_input(struct edge_interpreted_model *model, int index);
const void *edge_interpreted_output(const struct edge_interpreted_model *model, int index);
int edge_interpreted_run(struct edge_interpreted_model *model);

/* The interpreters' own resets do not bring back a variable's first value. */
void edge_interpreted_reload(struct edge_interpreted_model *model);

/* Prints a line about the model to stderr, and returns 1. */
int edge_interpreted_fail(const struct edge_interpreted_model *model, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
