/* Runs a model's library on TVM's Relax virtual machine. Copied here by doit-edge: do not edit. */
#ifndef EDGE_TVM_VM_H
#define EDGE_TVM_VM_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    void *data;
    size_t bytes;
    const char *dtype;
    int rank;
    int64_t *shape;
} edge_vm_tensor;

typedef struct {
    const char *library; /* The path of the .so file in the bundle. */
    int input_count, output_count;
    const edge_vm_tensor *inputs, *outputs;
    struct edge_vm *loaded; /* NULL until the first run. */
} edge_vm_model;

/* Returns 0, or else prints TVM's reason to stderr and returns 1. */
int edge_vm_run(edge_vm_model *model);

#endif
