/* The built-in app: checks each model on its sample, then serves inferences. See firmware/apps/PROTOCOL.md. */
#include <string.h>

#include "edge.h"
#include "edge_console.h"
#include "edge_frame.h"
#include "edge_measure.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the protocol's numbers are copied as they lie in memory");

#define PROTOCOL_VERSION 1
#define REPLY_BIT 0x80

enum command {
    HELLO = 1, SIZES, VERDICT, RESET, WRITE, RUN, READ, PROFILE, STEP, ARENA,
    FEED, FEATURES, EVENT, DECODE, BOXES, FRAME, INPUT,
};
enum status { DONE, NOT_GREETED, BAD_REQUEST };

typedef struct {
    uint8_t command;
    uint8_t sequence;
    uint8_t model;
    uint8_t tensor;
    uint32_t offset;
} request_head;

_Static_assert(sizeof(request_head) + EDGE_CHUNK_BYTES == EDGE_FRAME_BODY_BYTES, "a chunk fills a frame");

static edge_frame request, last_request, reply;

static void add(const void *data, size_t size) {
    memcpy(reply.body + reply.size, data, size);
    reply.size += size;
}

/* A chunk that is not full tells the host that it is the last. */
static enum status add_chunk(const void *data, size_t size, uint32_t offset) {
    if (offset > size) {
        return BAD_REQUEST;
    }
    add((const uint8_t *)data + offset, size - offset < EDGE_CHUNK_BYTES ? size - offset : EDGE_CHUNK_BYTES);
    return DONE;
}

static enum status hello(void) {
    const uint32_t facts[] = {PROTOCOL_VERSION, edge_cpu_mhz(), edge_model_count};

    add(facts, sizeof facts);
    add(edge_build_id(), strlen(edge_build_id()));
    return DONE;
}

static enum status write_input(const edge_model *model, const request_head *head) {
    const size_t size = request.size - sizeof *head;

    if (head->tensor >= model->sizes->input_count) {
        return BAD_REQUEST;
    }
    const uint32_t room = model->sizes->bytes[head->tensor];

    if (head->offset > room || size > room - head->offset) {
        return BAD_REQUEST;
    }
    memcpy((uint8_t *)model->input(head->tensor) + head->offset, request.body + sizeof *head, size);
    return DONE;
}

static enum status read_output(const edge_model *model, const request_head *head) {
    const edge_sizes *sizes = model->sizes;

    if (head->tensor >= sizes->output_count) {
        return BAD_REQUEST;
    }
    return add_chunk(model->output(head->tensor), sizes->bytes[sizes->input_count + head->tensor], head->offset);
}

static enum status run(const edge_model *model, int (*work)(void)) {
    const edge_measurement found = edge_measure(model, work);

    add(&found, sizeof found);
    return DONE;
}

static enum status profile(const edge_model *model, uint32_t offset) {
    if (offset == 0 && !edge_measure_layers(model)) {
        return DONE;
    }
    return add_chunk(edge_layer_cycles, model->layer_count * sizeof edge_layer_cycles[0], offset);
}

/* The model that STEP runs, the layer after which it is to pause, and whether it is paused now. */
static const edge_model *stepped;
static uint32_t pause_after;
static bool paused;

static enum status step(const edge_model *model, uint32_t layer) {
    stepped = model;
    pause_after = layer;
    paused = false;
    return DONE;
}

static size_t bytes_between(const edge_guards *guards) {
    return (uintptr_t)guards->past - (uintptr_t)guards->before - EDGE_GUARD_BYTES;
}

/* The offsets of a second arena count on from the end of the first. No buffer lies in both. */
static enum status read_arena(const edge_model *model, uint32_t offset) {
    const edge_guards *guards = model->guards;

    if (guards[1].before && offset >= bytes_between(guards)) {
        offset -= bytes_between(guards++);
    }
    const uintptr_t start = (uintptr_t)guards->before + EDGE_GUARD_BYTES;

    return paused ? add_chunk((const void *)start, bytes_between(guards), offset) : BAD_REQUEST;
}

/* The processing that is being measured, and the arguments of its call. */
static const edge_processing *called;
static int32_t arguments[2];

static int call_feed(void) {
    return called->feed((size_t)arguments[0]);
}

static int call_decode(void) {
    return called->decode(arguments[0], arguments[1]);
}

/* A sample may be larger than a chunk. The head's `tensor` says how many are whole, once this chunk has been added. */
static enum status feed(const edge_model *model, const request_head *head) {
    const size_t size = request.size - sizeof *head, room = called->sample_room;

    if (head->offset > room || size > room - head->offset || head->tensor * called->sample_bytes > room) {
        return BAD_REQUEST;
    }
    memcpy((uint8_t *)called->samples + head->offset, request.body + sizeof *head, size);
    arguments[0] = head->tensor;
    return run(model, call_feed);
}

static enum status process(const edge_model *model, const request_head *head) {
    called = model->processing;
    if (head->command == FEED && called->feed) {
        return feed(model, head);
    }
    if (head->command == FEATURES && called->features) {
        return add_chunk(called->features(), model->sizes->bytes[0], head->offset);
    }
    if (head->command == EVENT && called->event) {
        const int32_t class_index = called->event();

        add(&class_index, sizeof class_index);
        return DONE;
    }
    if (head->command == DECODE && called->decode && request.size == sizeof *head + sizeof arguments) {
        memcpy(arguments, request.body + sizeof *head, sizeof arguments);
        return run(model, call_decode);
    }
    if (head->command == BOXES && called->boxes) {
        return add_chunk(called->boxes, called->box_bytes, head->offset);
    }
    if (head->command == FRAME && called->set_test_frame) {
        return run(model, called->set_test_frame);
    }
    if (head->command == INPUT && head->tensor < model->sizes->input_count) {
        return add_chunk(model->input(head->tensor), model->sizes->bytes[head->tensor], head->offset);
    }
    return BAD_REQUEST;
}

static enum status execute(const request_head *head) {
    /* A board that has restarted has lost its inputs and its state. The host must get an error, not an answer. */
    static bool greeted;

    if (head->command == HELLO) {
        greeted = true;
        return hello();
    }
    if (!greeted) {
        return NOT_GREETED;
    }
    if (head->model >= edge_model_count) {
        return BAD_REQUEST;
    }
    const edge_model *model = &edge_models[head->model];
    const edge_verdict *verdict = &edge_verdicts[head->model];
    const size_t tensors = model->sizes->input_count + model->sizes->output_count;

    switch (head->command) {
    case SIZES: return add_chunk(model->sizes, sizeof(edge_sizes) + tensors * sizeof(uint32_t), head->offset);
    case VERDICT: return add_chunk(verdict, offsetof(edge_verdict, words) + strlen(verdict->words), head->offset);
    case RESET: model->reset(); return DONE;
    case WRITE: return write_input(model, head);
    case RUN: return run(model, model->run);
    case READ: return read_output(model, head);
    case PROFILE: return profile(model, head->offset);
    case STEP: return step(model, head->offset);
    case ARENA: return read_arena(model, head->offset);
    default: return process(model, head);
    }
}

static void serve_one(void) {
    request_head head;

    edge_frame_receive(&request);
    if (request.size < sizeof head) {
        return;
    }
    /* A repeated request means that the reply was lost. Only the reply is repeated, or a model would run twice. */
    if (request.size != last_request.size || memcmp(request.body, last_request.body, request.size) != 0) {
        last_request = request;
        memcpy(&head, request.body, sizeof head);
        reply.size = 3;
        reply.body[0] = head.command | REPLY_BIT;
        reply.body[1] = head.sequence;
        reply.body[2] = (uint8_t)execute(&head);
    }
    edge_frame_send(&reply);
}

static void serve_while_paused(int layer) {
    paused = (uint32_t)layer == pause_after;
    while (paused) {
        serve_one();
    }
}

int main(void) {
    for (size_t i = 0; i < edge_model_count; i++) {
        edge_self_test(&edge_models[i], &edge_verdicts[i]);
        edge_say("%s", edge_verdicts[i].words);
    }
    edge_say("ready");
    for (;;) {
        serve_one();
        if (stepped) {
            stepped->profile(serve_while_paused);
            stepped = NULL;
        }
    }
}
