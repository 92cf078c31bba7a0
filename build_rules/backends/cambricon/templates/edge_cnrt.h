/* Runs offline models through CNRT 4. Each model's own file describes it with these types. */
#ifndef EDGE_CNRT_H
#define EDGE_CNRT_H

#include <cnrt.h>
#include <stdbool.h>
#include <stddef.h>

/* An input or output. The card holds it as batch, pixels, card_channels. */
typedef struct {
    void *data; /* The app's buffer. */
    cnrtDataType_t type, card_type;
    size_t item_bytes, card_item_bytes;
    size_t batch, pixels, channels, card_channels;
    bool channels_first; /* The app holds it as batch, channels, pixels. */
    int card_rank;
    const int *card_shape;
} edge_cnrt_port;

typedef struct edge_cnrt_session edge_cnrt_session;

typedef struct {
    const char *name;
    const char *file; /* Within the bundle. */
    const char *function;
    cnrtCoreVersion_t core_version;
    int cores;
    int input_count, output_count;
    const edge_cnrt_port *ports; /* The inputs, and then the outputs. */
    edge_cnrt_session *session;  /* NULL until the first run. It is freed when the program exits. */
} edge_cnrt_model;

/* Returns 0, or prints the cause and returns 1. After a failure, the next run loads the model again. */
int edge_cnrt_run(edge_cnrt_model *model);

#endif
