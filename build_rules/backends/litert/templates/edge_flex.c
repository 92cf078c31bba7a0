/* Runs a TFLite file that has Flex operators, on the interpreter within TensorFlow 2.16.1's libtensorflow_cc.
 *
 * That library exports only TFLite's C++ classes, and its wheel has no headers for them. So they are called by their
 * linker names, following the Itanium C++ ABI: `this` goes first, and a reference is a pointer. No member of a class
 * is accessed. The signatures are those of tensorflow/lite/core/{model_builder,interpreter_builder,interpreter}.h.
 *
 * The builder attaches the Flex delegate by itself. Since these calls go to the library that holds the delegate, no
 * linker can drop it as unused. */
#include <stdlib.h>

#include "edge.h"
#include "edge_interpreter.h"

/* Storage for a BuiltinOpResolver or an InterpreterBuilder. Each needs a few hundred bytes. */
struct object {
    unsigned char bytes[4096];
} __attribute__((aligned(16)));

/* C++ returns a unique_ptr through memory. The padding makes C do the same, as for any struct over 16 bytes. */
struct unique_ptr {
    void *pointer, *unused[2];
};

/* TfLiteCustomAllocation, of tensorflow/lite/core/c/common.h. */
struct allocation {
    void *data;
    size_t bytes;
};

void *DefaultErrorReporter(void) __asm__("_ZN6tflite20DefaultErrorReporterEv");
void BuiltinOpResolver(struct object *) __asm__("_ZN6tflite3ops7builtin17BuiltinOpResolverC1Ev");

struct unique_ptr VerifyAndBuildFromFile(const char *path, void *verifier, void *reporter) __asm__(
    "_ZN6tflite4impl15FlatBufferModel22VerifyAndBuildFromFileEPKcPNS_14TfLiteVerifierEPNS_13ErrorReporterE");
void DestroyFlatBufferModel(void *) __asm__("_ZN6tflite4impl15FlatBufferModelD1Ev");

void InterpreterBuilder(struct object *, const void *file, const struct object *resolver, const void *options) __asm__(
    "_ZN6tflite4impl18InterpreterBuilderC1ERKNS0_15FlatBufferModelERKNS_10OpResolverEPKNS_18InterpreterOptionsE");
int BuildInterpreter(struct object *, void **interpreter, int threads) __asm__(
    "_ZN6tflite4impl18InterpreterBuilderclEPSt10unique_ptrINS0_11InterpreterESt14default_deleteIS3_EEi");
void DestroyInterpreterBuilder(struct object *) __asm__("_ZN6tflite4impl18InterpreterBuilderD1Ev");

int SetCustomAllocationForTensor(void *, int index, const struct allocation *, int64_t flags) __asm__(
    "_ZN6tflite4impl11Interpreter28SetCustomAllocationForTensorEiRK22TfLiteCustomAllocationl");
int AllocateTensors(void *) __asm__("_ZN6tflite4impl11Interpreter15AllocateTensorsEv");
int Invoke(void *) __asm__("_ZN6tflite4impl11Interpreter6InvokeEv");
void DestroyInterpreter(void *) __asm__("_ZN6tflite4impl11InterpreterD1Ev");

struct session {
    void *file, *interpreter;
};

#define CHECK(function, ...)                                                                     \
    do {                                                                                         \
        int status = function(__VA_ARGS__);                                                      \
        if (status != 0)                                                                         \
            return edge_interpreted_fail(model, "%s failed with status %d", #function, status);  \
    } while (0)

static struct object resolver;

__attribute__((constructor)) static void make_resolver(void)
{
    BuiltinOpResolver(&resolver);
}

static size_t session_bytes(int tensors)
{
    (void)tensors;
    return sizeof(struct session);
}

static int build_interpreter(struct session *session)
{
    struct object builder;
    InterpreterBuilder(&builder, session->file, &resolver, NULL);
    int status = BuildInterpreter(&builder, &session->interpreter, edge_threads());
    DestroyInterpreterBuilder(&builder);
    return status;
}

static int load(const struct edge_interpreted_model *model, const char *path)
{
    struct session *session = model->session;
    session->file = VerifyAndBuildFromFile(path, NULL, DefaultErrorReporter()).pointer;
    if (!session->file)
        return edge_interpreted_fail(model, "the file is damaged; copy the bundle again");
    CHECK(build_interpreter, session);
    for (int at = 0; at < model->inputs + model->outputs; at++) {
        const struct edge_interpreted_tensor *tensor = &model->tensors[at];
        const struct allocation memory = {tensor->data, tensor->room};
        CHECK(SetCustomAllocationForTensor, session->interpreter, tensor->index, &memory, 0);
    }
    CHECK(AllocateTensors, session->interpreter);
    return 0;
}

static int run(const struct edge_interpreted_model *model)
{
    const struct session *session = model->session;
    CHECK(Invoke, session->interpreter);
    return 0;
}

static void unload(const struct edge_interpreted_model *model)
{
    const struct session *session = model->session;
    if (session->interpreter)
        DestroyInterpreter(session->interpreter);
    if (session->file)
        DestroyFlatBufferModel(session->file);
    /* libstdc++'s `new` calls malloc, so free() releases the objects. */
    free(session->interpreter);
    free(session->file);
}

const struct edge_interpreter edge_flex = {session_bytes, load, run, unload};
