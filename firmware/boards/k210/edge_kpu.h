/* The driver for the KPU, the K210's neural-network accelerator. Generated code calls it, one layer at a time. */
#ifndef EDGE_KPU_H
#define EDGE_KPU_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a model's run function returns if the KPU does not finish a layer. */
#define EDGE_KPU_TIMED_OUT (-1)

/* A convolution with its batch norm, activation and pooling, from one feature map in the KPU's RAM to another. */
typedef struct {
    const void *weights;
    const void *batch_norm;
    const void *activation; /* Aligned to 256 bytes. */
    uint64_t words[12];     /* The SDK's kpu_layer_argument_t, without the three addresses above. */
} edge_kpu_layer;

/* Makes tables visible to the KPU, which bypasses the CPU's cache. Their address and size must be multiples of 8. */
void edge_kpu_publish(const void *tables, size_t size);

/* These move a feature map between a dense array and the KPU's own layout. `map` is an uncached address. */
void edge_kpu_upload(void *map, const void *dense, unsigned channels, unsigned height, unsigned width);
void edge_kpu_download(void *dense, const void *map, unsigned channels, unsigned height, unsigned width);

/* Runs a layer, and waits for it. Call edge_kpu_publish() on its tables first. Returns 0 or EDGE_KPU_TIMED_OUT. */
int edge_kpu_run(const edge_kpu_layer *layer);

#ifdef __cplusplus
}
#endif

#endif
