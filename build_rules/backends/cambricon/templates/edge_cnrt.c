/* The calls and their order are those of cnrt.h 4.2 and of the offline examples in Cambricon/caffe. */
#include "edge_cnrt.h"

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "edge.h"

enum { CARD = 0 }; /* The first card that MLU_VISIBLE_DEVICES allows. */

/* The resources of a loaded model. A null member has not been created yet. */
struct edge_cnrt_session {
    edge_cnrt_model *model;
    edge_cnrt_session *next;
    cnrtModel_t loaded;
    cnrtFunction_t function;
    cnrtRuntimeContext_t context;
    cnrtQueue_t queue;
    void *ordered;  /* One tensor in the card's order and the app's type. */
    void *cast;     /* The same in the card's type. */
    void *params[]; /* On the card: the inputs, and then the outputs. */
};

/* Models may run in different threads. The lock protects the two variables after it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool started;
static edge_cnrt_session *sessions;

static bool fail(const edge_cnrt_model *model, const char *cause)
{
    fprintf(stderr, "edge: %s: %s\n", model->name, cause);
    return false;
}

static bool succeeded(const edge_cnrt_model *model, const char *call, cnrtRet_t code)
{
    if (code != CNRT_RET_SUCCESS) {
        fprintf(stderr, "edge: %s: %s failed with %d: %s\n", model->name, call, (int)code, cnrtGetErrorStr(code));
    }
    return code == CNRT_RET_SUCCESS;
}

#define CALL(function, ...) succeeded(model, #function, function(__VA_ARGS__))

static int port_count(const edge_cnrt_model *model)
{
    return model->input_count + model->output_count;
}

static size_t card_elements(const edge_cnrt_port *port)
{
    return port->batch * port->pixels * port->card_channels;
}

static size_t card_bytes(const edge_cnrt_port *port)
{
    return card_elements(port) * port->card_item_bytes;
}

/* Each thread has its own current device, so every run selects the card. */
static bool choose_card(const edge_cnrt_model *model)
{
    cnrtDev_t card;
    return CALL(cnrtGetDeviceHandle, &card, CARD) && CALL(cnrtSetCurrentDevice, card);
}

/* Continues after a failure, to free as much as possible. */
static void close_session(edge_cnrt_model *model)
{
    edge_cnrt_session *session = model->session, **link = &sessions;
    for (int index = 0; index < port_count(model); index++) {
        if (session->params[index]) CALL(cnrtFree, session->params[index]);
    }
    if (session->queue) CALL(cnrtDestroyQueue, session->queue);
    if (session->context) CALL(cnrtDestroyRuntimeContext, session->context);
    if (session->function) CALL(cnrtDestroyFunction, session->function);
    if (session->loaded) CALL(cnrtUnloadModel, session->loaded);
    while (*link != session) link = &(*link)->next;
    *link = session->next;
    free(session->ordered);
    free(session->cast);
    free(session);
    model->session = NULL;
}

static void stop(void)
{
    pthread_mutex_lock(&lock);
    if (sessions) choose_card(sessions->model);
    while (sessions) close_session(sessions->model);
    cnrtDestroy();
    started = false;
    pthread_mutex_unlock(&lock);
}

static bool start(const edge_cnrt_model *model)
{
    if (started) return true;
    if (!CALL(cnrtInit, 0)) return fail(model, "check that the card's driver is loaded: cnmon lists the cards");
    if (atexit(stop) != 0) {
        cnrtDestroy();
        return fail(model, "out of memory");
    }
    return started = true;
}

static bool not_the_model(const edge_cnrt_model *model, const char *difference)
{
    fprintf(stderr, "edge: %s: %s differs from its twins file in %s; build with the two files of one compilation\n",
            model->name, model->file, difference);
    return false;
}

static bool check_shape(const edge_cnrt_model *model, bool input, int index, const edge_cnrt_port *port)
{
    int *shape = NULL, rank = 0;
    cnrtFunction_t function = model->session->function;
    if (!(input ? CALL(cnrtGetInputDataShape, &shape, &rank, index, function)
                : CALL(cnrtGetOutputDataShape, &shape, &rank, index, function))) {
        return false;
    }
    bool same = rank == port->card_rank && memcmp(shape, port->card_shape, (size_t)rank * sizeof *shape) == 0;
    free(shape); /* The caller must free a shape, but not the sizes or the types. */
    return same || not_the_model(model, "a shape");
}

/* Checks that the model has the tensors of the twins file, from which this program was generated. */
static bool check_ports(const edge_cnrt_model *model, bool input)
{
    const edge_cnrt_port *ports = model->ports + (input ? 0 : model->input_count);
    int count = input ? model->input_count : model->output_count, size_count = 0, type_count = 0;
    int64_t *sizes = NULL;
    cnrtDataType_t *types = NULL;
    cnrtFunction_t function = model->session->function;
    if (!(input ? CALL(cnrtGetInputDataSize, &sizes, &size_count, function) &&
                      CALL(cnrtGetInputDataType, &types, &type_count, function)
                : CALL(cnrtGetOutputDataSize, &sizes, &size_count, function) &&
                      CALL(cnrtGetOutputDataType, &types, &type_count, function))) {
        return false;
    }
    if (size_count != count || type_count != count) return not_the_model(model, "the number of tensors");
    for (int index = 0; index < count; index++) {
        if (types[index] != ports[index].card_type) return not_the_model(model, "a type");
        if (!check_shape(model, input, index, &ports[index])) return false;
        if (sizes[index] != (int64_t)card_bytes(&ports[index])) return not_the_model(model, "a size");
    }
    return true;
}

static bool check_cores(const edge_cnrt_model *model)
{
    cnrtCoreVersion_t version;
    int cores = 0;
    return CALL(cnrtQueryCoreVersion, model->session->loaded, &version) &&
           (version == model->core_version ||
            fail(model, "it was compiled for another core version than the target's")) &&
           CALL(cnrtQueryModelParallelism, model->session->loaded, &cores) &&
           (cores == model->cores || not_the_model(model, "the number of cores"));
}

static bool allocate(const edge_cnrt_model *model)
{
    edge_cnrt_session *session = model->session;
    size_t largest = 0;
    for (int index = 0; index < port_count(model); index++) {
        const edge_cnrt_port *port = &model->ports[index];
        if (!CALL(cnrtMalloc, &session->params[index], card_bytes(port))) return false;
        if (card_elements(port) * port->item_bytes > largest) largest = card_elements(port) * port->item_bytes;
    }
    session->ordered = malloc(largest);
    session->cast = malloc(largest); /* The card's type is never the wider one. */
    return (session->ordered && session->cast) || fail(model, "out of memory");
}

static bool open_session(edge_cnrt_model *model)
{
    edge_cnrt_session *session = calloc(1, sizeof *session + (size_t)port_count(model) * sizeof(void *));
    if (!session) return fail(model, "out of memory");
    session->model = model;
    session->next = sessions;
    model->session = sessions = session;
    return CALL(cnrtLoadModel, &session->loaded, edge_bundle_path(model->file)) && check_cores(model) &&
           CALL(cnrtCreateFunction, &session->function) &&
           CALL(cnrtExtractFunction, &session->function, session->loaded, model->function) &&
           check_ports(model, true) && check_ports(model, false) &&
           CALL(cnrtCreateRuntimeContext, &session->context, session->function, NULL) &&
           CALL(cnrtSetRuntimeContextDeviceId, session->context, CARD) &&
           CALL(cnrtInitRuntimeContext, session->context, NULL) &&
           CALL(cnrtRuntimeContextCreateQueue, session->context, &session->queue) && allocate(model);
}

/* Copies a tensor between the app's axis order and the card's. The card's padding channels are set to zero. */
static void reorder(const edge_cnrt_port *port, char *ordered, bool to_card)
{
    size_t item = port->item_bytes;
    size_t pixel_step = port->channels_first ? 1 : port->channels;
    size_t channel_step = port->channels_first ? port->pixels : 1;
    if (to_card && port->card_channels > port->channels) memset(ordered, 0, card_elements(port) * item);
    for (size_t sample = 0; sample < port->batch; sample++) {
        char *data = (char *)port->data + sample * port->pixels * port->channels * item;
        for (size_t pixel = 0; pixel < port->pixels; pixel++, ordered += port->card_channels * item) {
            for (size_t channel = 0; channel < port->channels; channel++) {
                char *apps = data + (pixel * pixel_step + channel * channel_step) * item;
                char *cards = ordered + channel * item;
                memcpy(to_card ? cards : apps, to_card ? apps : cards, item);
            }
        }
    }
}

static bool needs_reordering(const edge_cnrt_port *port)
{
    return port->channels_first || port->channels != port->card_channels;
}

static bool send(const edge_cnrt_model *model, int index)
{
    const edge_cnrt_port *port = &model->ports[index];
    edge_cnrt_session *session = model->session;
    void *ordered = needs_reordering(port) ? session->ordered : port->data;
    void *cast = port->type == port->card_type ? ordered : session->cast;
    if (ordered != port->data) reorder(port, ordered, true);
    return (cast == ordered ||
            CALL(cnrtCastDataType, ordered, port->type, cast, port->card_type, (int)card_elements(port), NULL)) &&
           CALL(cnrtMemcpy, session->params[index], cast, card_bytes(port), CNRT_MEM_TRANS_DIR_HOST2DEV);
}

static bool receive(const edge_cnrt_model *model, int index)
{
    const edge_cnrt_port *port = &model->ports[index];
    edge_cnrt_session *session = model->session;
    void *ordered = needs_reordering(port) ? session->ordered : port->data;
    void *cast = port->type == port->card_type ? ordered : session->cast;
    bool ok = CALL(cnrtMemcpy, cast, session->params[index], card_bytes(port), CNRT_MEM_TRANS_DIR_DEV2HOST) &&
              (cast == ordered ||
               CALL(cnrtCastDataType, cast, port->card_type, ordered, port->type, (int)card_elements(port), NULL));
    if (ok && ordered != port->data) reorder(port, ordered, false);
    return ok;
}

static bool infer(const edge_cnrt_model *model)
{
    edge_cnrt_session *session = model->session;
    bool ok = true;
    for (int index = 0; ok && index < model->input_count; index++) ok = send(model, index);
    ok = ok && CALL(cnrtInvokeRuntimeContext, session->context, session->params, session->queue, NULL) &&
         CALL(cnrtSyncQueue, session->queue);
    for (int index = model->input_count; ok && index < port_count(model); index++) ok = receive(model, index);
    return ok;
}

int edge_cnrt_run(edge_cnrt_model *model)
{
    pthread_mutex_lock(&lock);
    bool ok = start(model) && choose_card(model) && (model->session || open_session(model));
    pthread_mutex_unlock(&lock);
    if (ok && infer(model)) return 0;

    pthread_mutex_lock(&lock);
    if (model->session) close_session(model);
    pthread_mutex_unlock(&lock);
    return 1;
}
