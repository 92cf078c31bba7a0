/* Runs a TFLite file on the CPU through the C API of LiteRT 2.3.
 *
 * The wheel has no headers, so the few declarations that are needed follow litert/c/ of
 * github.com/google-ai-edge/LiteRT. They change between minor versions, so check them when you upgrade LiteRT. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "edge.h"
#include "edge_interpreter.h"

typedef struct LiteRtEnvironmentT *LiteRtEnvironment;
typedef struct LiteRtModelT *LiteRtModel;
typedef struct LiteRtOptionsT *LiteRtOptions;
typedef struct LiteRtOpaqueOptionsT *LiteRtOpaqueOptions;
typedef struct LiteRtCompiledModelT *LiteRtCompiledModel;
typedef struct LiteRtTensorBufferT *LiteRtTensorBuffer;

/* litert_environment_options.h, litert_any.h, litert_common.h, internal/litert_logging.h */
enum { TAG_AUTO_REGISTER_ACCELERATORS = 24, TAG_MIN_LOGGER_SEVERITY = 25 };
enum { ANY_INT = 2, ACCELERATOR_CPU = 1, SEVERITY_ERROR = 3 };
typedef struct {
    int tag;
    struct {
        int type;
        int64_t integer;
    } value;
} LiteRtEnvOption;

/* litert_model_types.h, litert_layout.h */
enum { MAX_RANK = 8 };
typedef struct {
    int element_type;
    unsigned rank : 7, has_strides : 1;
    int32_t dimensions[MAX_RANK];
    uint32_t strides[MAX_RANK];
} LiteRtRankedTensorType;

static const int element_types[] = {
    [EDGE_ELEMENT_FLOAT32] = 1, [EDGE_ELEMENT_INT32] = 2, [EDGE_ELEMENT_UINT8] = 3, [EDGE_ELEMENT_INT64] = 4,
    [EDGE_ELEMENT_BOOL] = 6,    [EDGE_ELEMENT_INT16] = 7, [EDGE_ELEMENT_INT8] = 9,
};

int LiteRtCreateEnvironment(int count, const LiteRtEnvOption *, LiteRtEnvironment *);
int LiteRtCreateModelFromBuffer(LiteRtEnvironment, const void *content, size_t bytes, LiteRtModel *);
int LiteRtCreateOptions(LiteRtOptions *);
int LiteRtSetOptionsHardwareAccelerators(LiteRtOptions, int accelerators);
int LiteRtCreateOpaqueOptions(const char *identifier, void *payload, void (*destroy)(void *), LiteRtOpaqueOptions *);
int LiteRtAddOpaqueOptions(LiteRtOptions, LiteRtOpaqueOptions);
int LiteRtCreateCompiledModel(LiteRtEnvironment, LiteRtModel, LiteRtOptions, LiteRtCompiledModel *);
int LiteRtCreateTensorBufferFromHostMemory(const LiteRtRankedTensorType *, void *data, size_t bytes,
                                           void (*release)(void *), LiteRtTensorBuffer *);
int LiteRtRunCompiledModel(LiteRtCompiledModel, size_t signature, size_t input_count, LiteRtTensorBuffer *inputs,
                           size_t output_count, LiteRtTensorBuffer *outputs);
void LiteRtDestroyTensorBuffer(LiteRtTensorBuffer);
void LiteRtDestroyCompiledModel(LiteRtCompiledModel);
void LiteRtDestroyOpaqueOptions(LiteRtOpaqueOptions);
void LiteRtDestroyOptions(LiteRtOptions);
void LiteRtDestroyModel(LiteRtModel);
void LiteRtDestroyEnvironment(LiteRtEnvironment);

struct session {
    LiteRtEnvironment environment;
    unsigned char *content;
    LiteRtModel file;
    LiteRtOptions options;
    LiteRtOpaqueOptions cpu_options; /* Until `options` owns them. */
    char cpu_toml[64];
    LiteRtCompiledModel compiled;
    LiteRtTensorBuffer buffers[];
};

#define CHECK(function, ...)                                                                     \
    do {                                                                                         \
        int status = function(__VA_ARGS__);                                                      \
        if (status != 0)                                                                         \
            return edge_interpreted_fail(model, "%s failed with status %d", #function, status);  \
    } while (0)

static size_t session_bytes(int tensors)
{
    return sizeof(struct session) + (size_t)tensors * sizeof(LiteRtTensorBuffer);
}

static int map_file(const struct edge_interpreted_model *model, struct session *session, const char *path)
{
    int file = open(path, O_RDONLY);
    void *content = file < 0 ? MAP_FAILED : mmap(NULL, model->file_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    int error = errno;
    if (file >= 0)
        close(file);
    if (content == MAP_FAILED)
        return edge_interpreted_fail(model, "%s", strerror(error));
    session->content = content;
    return 0;
}

/* LiteRT's loader refuses variable tensors, such as the state of a fused LSTM (core/model/model_load.cc). The
 * interpreter that it builds from the same bytes can run them. So their flags are cleared while the loader runs. */
static void set_variable_flags(const struct edge_interpreted_model *model, struct session *session, unsigned char value)
{
    for (int at = 0; at < model->variable_count; at++)
        session->content[model->variable_flags[at]] = value;
}

static void keep_payload(void *payload)
{
    (void)payload;
}

static int choose_options(const struct edge_interpreted_model *model, struct session *session)
{
    CHECK(LiteRtCreateOptions, &session->options);
    CHECK(LiteRtSetOptionsHardwareAccelerators, session->options, ACCELERATOR_CPU);
    /* The CPU's options are passed as TOML, under the name "xnnpack": see options/litert_cpu_options.cc. */
    snprintf(session->cpu_toml, sizeof session->cpu_toml, "num_threads = %d\n%s", edge_threads(),
             model->builtin_kernels ? "kernel_mode = \"builtin\"\n" : "");
    CHECK(LiteRtCreateOpaqueOptions, "xnnpack", session->cpu_toml, keep_payload, &session->cpu_options);
    CHECK(LiteRtAddOpaqueOptions, session->options, session->cpu_options);
    session->cpu_options = NULL;
    return 0;
}

static int load(const struct edge_interpreted_model *model, const char *path)
{
    /* By default LiteRT looks for GPU and NPU libraries, and logs what it finds. */
    static const LiteRtEnvOption settings[] = {
        {TAG_AUTO_REGISTER_ACCELERATORS, {ANY_INT, ACCELERATOR_CPU}},
        {TAG_MIN_LOGGER_SEVERITY, {ANY_INT, SEVERITY_ERROR}},
    };
    struct session *session = model->session;
    CHECK(LiteRtCreateEnvironment, sizeof settings / sizeof *settings, settings, &session->environment);
    if (map_file(model, session, path) != 0 || choose_options(model, session) != 0)
        return 1;
    set_variable_flags(model, session, 0);
    CHECK(LiteRtCreateModelFromBuffer, session->environment, session->content, model->file_bytes, &session->file);
    set_variable_flags(model, session, 1);
    CHECK(LiteRtCreateCompiledModel, session->environment, session->file, session->options, &session->compiled);

    for (int at = 0; at < model->inputs + model->outputs; at++) {
        const struct edge_interpreted_tensor *tensor = &model->tensors[at];
        if (tensor->rank > MAX_RANK)
            return edge_interpreted_fail(model, "%s has more than %d axes", tensor->name, MAX_RANK);
        LiteRtRankedTensorType type = {.element_type = element_types[tensor->type], .rank = (unsigned)tensor->rank};
        for (int axis = 0; axis < tensor->rank; axis++)
            type.dimensions[axis] = (int32_t)tensor->shape[axis];
        CHECK(LiteRtCreateTensorBufferFromHostMemory, &type, tensor->data, tensor->room, NULL, &session->buffers[at]);
    }
    return 0;
}

static int run(const struct edge_interpreted_model *model)
{
    struct session *session = model->session;
    LiteRtTensorBuffer *inputs = session->buffers, *outputs = inputs + model->inputs;
    CHECK(LiteRtRunCompiledModel, session->compiled, 0, (size_t)model->inputs, inputs, (size_t)model->outputs, outputs);
    return 0;
}

static void unload(const struct edge_interpreted_model *model)
{
    struct session *session = model->session;
    if (session->compiled)
        LiteRtDestroyCompiledModel(session->compiled);
    for (int at = 0; at < model->inputs + model->outputs; at++)
        if (session->buffers[at])
            LiteRtDestroyTensorBuffer(session->buffers[at]);
    if (session->cpu_options)
        LiteRtDestroyOpaqueOptions(session->cpu_options);
    if (session->options)
        LiteRtDestroyOptions(session->options);
    if (session->file)
        LiteRtDestroyModel(session->file);
    if (session->content)
        munmap(session->content, model->file_bytes);
    if (session->environment)
        LiteRtDestroyEnvironment(session->environment);
}

const struct edge_interpreter edge_litert = {session_bytes, load, run, unload};
