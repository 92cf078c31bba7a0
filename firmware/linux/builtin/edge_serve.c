/* Serves `doit verify` and `doit infer`. The other end is build_rules/platforms/linux/client.py. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "edge.h"
#include "edge_files.h"
#include "edge_program.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the protocol is little-endian, and is not converted");

#define PROTOCOL_VERSION 1

/* After RUN and RESET_AND_RUN come the bytes of each input. After FEED come a count, as u64, and so many samples.
 * After DECODE come a picture's width and height, as i32. */
enum command { RUN, RESET_AND_RUN, RESET, FEED, EVENT, DECODE, FRAME };

typedef struct {
    uint32_t model, command;
} request;

/* The status is what the call returned. After a run come the outputs, and then any features. After DECODE, the
 * boxes. After FRAME, the inputs. */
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

static void receive(void *data, size_t size) {
    if (fread(data, 1, size, stdin) != size) {
        edge_fail("the request is cut short");
    }
}

static int send_reply(int status, uint64_t start, FILE *replies) {
    const reply head = {status, edge_micros() - start};

    fwrite(&head, sizeof head, 1, replies);
    return status;
}

static void send_outputs(const edge_model *model, FILE *replies) {
    for (int index = 0; index < model->output_count; index++) {
        fwrite(model->output(index), model->outputs[index].bytes, 1, replies);
    }
}

static void run(const edge_model *model, FILE *replies) {
    for (int index = 0; index < model->input_count; index++) {
        receive(edge_input_of(model, index), model->inputs[index].bytes);
    }
    const uint64_t start = edge_micros();

    if (send_reply(model->run(), start, replies) == 0) {
        send_outputs(model, replies);
    }
}

static void feed(const edge_model *model, FILE *replies) {
    uint64_t count;

    receive(&count, sizeof count);
    void *const samples = edge_allocate(count, model->sample_bytes);

    receive(samples, count * model->sample_bytes);
    const uint64_t start = edge_micros();

    if (send_reply(model->feed(samples, count), start, replies) > 0) {
        send_outputs(model, replies);
        fwrite(model->features(), model->inputs[0].bytes, 1, replies);
    }
    free(samples);
}

static void set_test_frame(const edge_model *model, FILE *replies) {
    edge_input_of(model, 0); /* So that the time leaves out the loading of the model. */
    const uint64_t start = edge_micros();
    const int status = send_reply(model->set_test_frame(), start, replies);

    for (int index = 0; index < model->input_count && status == 0; index++) {
        fwrite(model->input(index), model->inputs[index].bytes, 1, replies);
    }
}

static void decode(const edge_model *model, FILE *replies) {
    int32_t size[2];

    receive(size, sizeof size);
    const uint64_t start = edge_micros();
    const int count = send_reply(model->decode(size[0], size[1]), start, replies);

    fwrite(model->boxes, model->bytes_of_a_box, count > 0 ? (size_t)count : 0, replies);
}

static void answer(const request *asked, FILE *replies) {
    if (asked->model >= (uint32_t)edge_model_count) {
        edge_fail("there is no model %" PRIu32, asked->model);
    }
    const edge_model *model = &edge_models[asked->model];
    const uint32_t command = asked->command;

    if (command == RESET || command == RESET_AND_RUN) {
        model->reset();
    }
    if (command == RUN || command == RESET_AND_RUN) {
        run(model, replies);
    } else if (command == RESET) {
        send_reply(0, edge_micros(), replies);
    } else if (command == FEED && model->feed) {
        feed(model, replies);
    } else if (command == EVENT && model->event) {
        send_reply(model->event(), edge_micros(), replies);
    } else if (command == DECODE && model->decode) {
        decode(model, replies);
    } else if (command == FRAME && model->set_test_frame) {
        set_test_frame(model, replies);
    } else {
        edge_fail("the model %s has no command %" PRIu32, model->name, command);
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
