/* Serves `doit verify` and `doit infer`. The other end is build_rules/platforms/linux/client.py. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "edge.h"
#include "edge_program.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the protocol is little-endian, and is not converted");

#define PROTOCOL_VERSION 1

/* The bytes of each input follow a request. */
typedef struct {
    uint32_t model, reset;
} request;

/* If the status is 0, the bytes of each output follow the reply. */
typedef struct {
    int64_t status;
    uint64_t microseconds;
} reply;

static void greet(FILE *replies) {
    fprintf(replies, "\nedge: serving {\"version\": %d, \"build_id\": \"%s\", \"sizes\": [", PROTOCOL_VERSION,
            edge_build_id());
    for (const edge_model *model = edge_models; model < edge_models + edge_model_count; model++) {
        fputs(model == edge_models ? "[[" : ", [[", replies);
        for (int index = 0; index < model->input_count; index++) {
            fprintf(replies, "%s%zu", index ? ", " : "", model->inputs[index].bytes);
        }
        fputs("], [", replies);
        for (int index = 0; index < model->output_count; index++) {
            fprintf(replies, "%s%zu", index ? ", " : "", model->outputs[index].bytes);
        }
        fputs("]]", replies);
    }
    fputs("]}\n", replies);
}

static void answer(const request *asked, FILE *replies) {
    if (asked->model >= (uint32_t)edge_model_count) {
        edge_fail("there is no model %" PRIu32, asked->model);
    }
    const edge_model *model = &edge_models[asked->model];

    if (asked->reset) {
        model->reset();
    }
    for (int index = 0; index < model->input_count; index++) {
        if (fread(edge_input_of(model, index), model->inputs[index].bytes, 1, stdin) != 1) {
            edge_fail("the request is cut short");
        }
    }
    const uint64_t start = edge_micros();
    const int status = model->run();
    const reply head = {status, edge_micros() - start};

    fwrite(&head, sizeof head, 1, replies);
    for (int index = 0; index < model->output_count && status == 0; index++) {
        fwrite(model->output(index), model->outputs[index].bytes, 1, replies);
    }
}

void edge_serve(void) {
    /* Replies use a copy of stdout, and stdout goes to stderr. So a runtime that prints cannot corrupt a reply. */
    FILE *replies = fdopen(dup(STDOUT_FILENO), "wb");
    request asked;

    if (!replies || dup2(STDERR_FILENO, STDOUT_FILENO) < 0) {
        edge_fail("cannot use the standard streams");
    }
    greet(replies);
    while (fflush(replies) == 0 && fread(&asked, sizeof asked, 1, stdin) == 1) {
        answer(&asked, replies);
    }
}
