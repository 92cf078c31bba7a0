/* Runs an ONNX file on the CPU through ONNX Runtime's C API.
 *
 * The wheel has no headers, so the few declarations that are needed follow onnxruntime_c_api.h. The API is one table of
 * functions, which only ever grows at its end. All those used here have been in it since version 1. */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200112L
#endif
#include <stdlib.h>

#include "edge.h"
#include "edge_interpreter.h"

typedef struct OrtStatus OrtStatus;
typedef struct OrtEnv OrtEnv;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtSession OrtSession;
typedef struct OrtMemoryInfo OrtMemoryInfo;
typedef struct OrtValue OrtValue;

enum { API_VERSION = 1, LOGGING_LEVEL_ERROR = 3, DEVICE_ALLOCATOR = 0, MEM_TYPE_DEFAULT = 0 };

/* ONNXTensorElementDataType */
static const int element_types[] = {
    [EDGE_ELEMENT_FLOAT32] = 1, [EDGE_ELEMENT_UINT8] = 2, [EDGE_ELEMENT_INT8] = 3, [EDGE_ELEMENT_INT16] = 5,
    [EDGE_ELEMENT_INT32] = 6,   [EDGE_ELEMENT_INT64] = 7, [EDGE_ELEMENT_BOOL] = 9,
};

#define UNUSED(first, last) void (*unused_##first[last - first + 1])(void)

typedef struct {
    UNUSED(0, 1);
    const char *(*GetErrorMessage)(const OrtStatus *);
    OrtStatus *(*CreateEnv)(int logging_level, const char *name, OrtEnv **);
    UNUSED(4, 6);
    OrtStatus *(*CreateSession)(const OrtEnv *, const char *path, const OrtSessionOptions *, OrtSession **);
    UNUSED(8, 8);
    OrtStatus *(*Run)(OrtSession *, const void *run_options, const char *const *input_names, OrtValue *const *inputs,
                      size_t input_count, const char *const *output_names, size_t output_count, OrtValue **outputs);
    OrtStatus *(*CreateSessionOptions)(OrtSessionOptions **);
    UNUSED(11, 23);
    OrtStatus *(*SetIntraOpNumThreads)(OrtSessionOptions *, int threads);
    UNUSED(25, 48);
    OrtStatus *(*CreateTensorWithDataAsOrtValue)(const OrtMemoryInfo *, void *data, size_t bytes, const int64_t *shape,
                                                 size_t rank, int element_type, OrtValue **);
    UNUSED(50, 68);
    OrtStatus *(*CreateCpuMemoryInfo)(int allocator_type, int mem_type, OrtMemoryInfo **);
    UNUSED(70, 91);
    void (*ReleaseEnv)(OrtEnv *);
    void (*ReleaseStatus)(OrtStatus *);
    void (*ReleaseMemoryInfo)(OrtMemoryInfo *);
    void (*ReleaseSession)(OrtSession *);
    void (*ReleaseValue)(OrtValue *);
    UNUSED(97, 99);
    void (*ReleaseSessionOptions)(OrtSessionOptions *);
} OrtApi;

typedef struct {
    const OrtApi *(*GetApi)(uint32_t version);
} OrtApiBase;

const OrtApiBase *OrtGetApiBase(void);

struct session {
    const OrtApi *api;
    OrtEnv *environment;
    OrtSessionOptions *options;
    OrtSession *loaded;
    OrtMemoryInfo *memory;
    const char **names;
    OrtValue *values[];
};

#define CHECK(function, ...)                                                                                   \
    do {                                                                                                       \
        OrtStatus *status = session->api->function(__VA_ARGS__);                                               \
        if (status) {                                                                                          \
            edge_interpreted_fail(model, "%s failed: %s", #function, session->api->GetErrorMessage(status));   \
            session->api->ReleaseStatus(status);                                                               \
            return 1;                                                                                          \
        }                                                                                                      \
    } while (0)

/* Only this variable stops all the library's usage reports to Microsoft: see the wheel's Privacy.md. It is set before
 * main(), while no other thread can be reading the environment. */
__attribute__((constructor)) static void switch_off_telemetry(void)
{
    if (setenv("ORT_DISABLE_TELEMETRY", "1", 0) != 0)
        abort();
}

static size_t session_bytes(int tensors)
{
    return sizeof(struct session) + (size_t)tensors * sizeof(OrtValue *);
}

static int load(const struct edge_interpreted_model *model, const char *path)
{
    struct session *session = model->session;
    const int count = model->inputs + model->outputs;
    if (!(session->api = OrtGetApiBase()->GetApi(API_VERSION)))
        return edge_interpreted_fail(model, "ONNX Runtime lacks version %d of its API", API_VERSION);
    if (!(session->names = calloc((size_t)count, sizeof *session->names)))
        return edge_interpreted_fail(model, "out of memory");
    CHECK(CreateEnv, LOGGING_LEVEL_ERROR, "edge", &session->environment);
    CHECK(CreateSessionOptions, &session->options);
    CHECK(SetIntraOpNumThreads, session->options, edge_threads());
    CHECK(CreateSession, session->environment, path, session->options, &session->loaded);
    CHECK(CreateCpuMemoryInfo, DEVICE_ALLOCATOR, MEM_TYPE_DEFAULT, &session->memory);
    /* The outputs get fixed buffers too, so a run fails if an output has another shape. */
    for (int at = 0; at < count; at++) {
        const struct edge_interpreted_tensor *tensor = &model->tensors[at];
        session->names[at] = tensor->name;
        CHECK(CreateTensorWithDataAsOrtValue, session->memory, tensor->data, tensor->bytes, tensor->shape,
              (size_t)tensor->rank, element_types[tensor->type], &session->values[at]);
    }
    return 0;
}

static int run(const struct edge_interpreted_model *model)
{
    struct session *session = model->session;
    const size_t inputs = (size_t)model->inputs;
    CHECK(Run, session->loaded, NULL, session->names, session->values, inputs, session->names + inputs,
          (size_t)model->outputs, session->values + inputs);
    return 0;
}

static void unload(const struct edge_interpreted_model *model)
{
    struct session *session = model->session;
    free(session->names);
    if (!session->environment)
        return;
    /* Each of these accepts NULL. */
    for (int at = 0; at < model->inputs + model->outputs; at++)
        session->api->ReleaseValue(session->values[at]);
    session->api->ReleaseMemoryInfo(session->memory);
    session->api->ReleaseSession(session->loaded);
    session->api->ReleaseSessionOptions(session->options);
    session->api->ReleaseEnv(session->environment);
}

const struct edge_interpreter edge_onnxruntime = {session_bytes, load, run, unload};
