/* A strict mock of libcnrt. It runs the models of offline_model.py, and ends a program that breaks the order of calls.
 *
 * MOCK_CNRT_FAIL=N makes the Nth call fail. At exit it prints the number of calls, and of things that were not freed.
 */
#include "cnrt.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PORTS = 8, MOST_RANK = 5, MOST_BLOCKS = 64, CARD_HANDLE = 0x5100 };

struct mock_model {
    int version, cores, inputs, outputs, functions;
    cnrtDataType_t types[MOST_PORTS];
    int ranks[MOST_PORTS], shapes[MOST_PORTS][MOST_RANK];
    int64_t elements[MOST_PORTS], sizes[MOST_PORTS], columns;
    float *matrix;
};
struct mock_function {
    cnrtModel_t model;
    int contexts;
};
struct mock_context {
    cnrtFunction_t function;
    int has_card, ready, queues;
};
struct mock_queue {
    cnrtRuntimeContext_t context;
    void **pending;
};
/* The program gets the address of a block, so it cannot reach the bytes but through cnrtMemcpy. */
static struct block {
    char *bytes;
    size_t size;
    int written;
} blocks[MOST_BLOCKS];

static int started, calls, live;
static __thread int has_card;

#define REQUIRE(condition) \
    if (!(condition)) fprintf(stderr, "mock cnrt: %s needs %s\n", __func__, #condition), _Exit(99)
#define MAY_FAIL if (fails(__func__)) return CNRT_RET_ERR_MOCK
#define ENTER REQUIRE(started && has_card); MAY_FAIL
/* A release that fails has still been asked for, so it is no leak of the program's. */
#define RELEASED return live--, fails(__func__) ? CNRT_RET_ERR_MOCK : CNRT_RET_SUCCESS

static int fails(const char *call)
{
    const char *chosen = getenv("MOCK_CNRT_FAIL");
    if (++calls != (chosen ? atoi(chosen) : 0)) return 0;
    fprintf(stderr, "mock cnrt: failing %s\n", call);
    return 1;
}

__attribute__((destructor)) static void count(void)
{
    if (calls) fprintf(stderr, "mock cnrt: %d calls, %d leaks\n", calls, live + started);
}

static void *make(size_t size)
{
    return live++, calloc(1, size);
}

/* Halves are converted by hand, since not every compiler has _Float16. Those too small to be normal become zero. */
static float load(const void *array, cnrtDataType_t type, int64_t index)
{
    if (type == CNRT_FLOAT32) return ((const float *)array)[index];
    if (type == CNRT_INT32) return (float)((const int32_t *)array)[index];
    if (type == CNRT_UINT8) return ((const uint8_t *)array)[index];
    uint32_t half = ((const uint16_t *)array)[index];
    uint32_t bits = half & 0x7C00 ? (half & 0x8000) << 16 | (((half & 0x7FFF) << 13) + (112u << 23)) : 0;
    float value;
    return memcpy(&value, &bits, 4), value;
}

static void store(void *array, cnrtDataType_t type, int64_t index, float value)
{
    if (type == CNRT_FLOAT32) ((float *)array)[index] = value;
    if (type == CNRT_INT32) ((int32_t *)array)[index] = (int32_t)value;
    if (type == CNRT_UINT8) ((uint8_t *)array)[index] = (uint8_t)value;
    if (type != CNRT_FLOAT16) return;
    uint32_t bits;
    memcpy(&bits, &value, 4);
    int32_t size = (int32_t)(((bits & 0x7FFFFFFF) + 0x1000) >> 13) - (112 << 10);
    ((uint16_t *)array)[index] = size < 0x400 ? 0 : (uint16_t)((bits >> 16 & 0x8000) | (uint32_t)size);
}

const char *cnrtGetErrorStr(cnrtRet_t code)
{
    return code ? "the mock was told to fail" : "success";
}

cnrtRet_t cnrtInit(unsigned flags)
{
    REQUIRE(!started && flags == 0);
    MAY_FAIL;
    return started = 1, CNRT_RET_SUCCESS;
}

void cnrtDestroy(void)
{
    REQUIRE(started);
    started = has_card = 0;
}

cnrtRet_t cnrtGetDeviceHandle(cnrtDev_t *card, int ordinal)
{
    REQUIRE(started && ordinal == 0);
    MAY_FAIL;
    return *card = CARD_HANDLE, CNRT_RET_SUCCESS;
}

cnrtRet_t cnrtSetCurrentDevice(cnrtDev_t card)
{
    REQUIRE(started && card == CARD_HANDLE);
    MAY_FAIL;
    return has_card = 1, CNRT_RET_SUCCESS;
}

static int next(FILE *file)
{
    int32_t value;
    REQUIRE(fread(&value, 4, 1, file) == 1);
    return value;
}

cnrtRet_t cnrtLoadModel(cnrtModel_t *loaded, const char *path)
{
    ENTER;
    FILE *file = fopen(path, "rb");
    REQUIRE(file && next(file) == 0x46454D7F);
    cnrtModel_t model = *loaded = make(sizeof *model);
    model->version = next(file), model->cores = next(file), model->inputs = next(file), model->outputs = next(file);
    int64_t rows = 0;
    for (int port = 0; port < model->inputs + model->outputs; port++) {
        cnrtDataType_t type = model->types[port] = (cnrtDataType_t)next(file);
        model->ranks[port] = next(file), model->elements[port] = 1;
        for (int axis = 0; axis < model->ranks[port]; axis++)
            model->elements[port] *= model->shapes[port][axis] = next(file);
        model->sizes[port] = model->elements[port] * (type == CNRT_UINT8 ? 1 : type == CNRT_FLOAT16 ? 2 : 4);
        *(port < model->inputs ? &model->columns : &rows) += model->elements[port];
    }
    size_t bytes = (size_t)(rows * (model->columns + 1)) * sizeof(float);
    REQUIRE(fread(model->matrix = malloc(bytes), bytes, 1, file) == 1);
    return fclose(file), CNRT_RET_SUCCESS;
}

cnrtRet_t cnrtUnloadModel(cnrtModel_t model)
{
    REQUIRE(started && !model->functions);
    free(model->matrix), free(model);
    RELEASED;
}

cnrtRet_t cnrtQueryCoreVersion(cnrtModel_t model, cnrtCoreVersion_t *version)
{
    ENTER;
    return *version = (cnrtCoreVersion_t)model->version, CNRT_RET_SUCCESS;
}

cnrtRet_t cnrtQueryModelParallelism(cnrtModel_t model, int *cores)
{
    ENTER;
    return *cores = model->cores, CNRT_RET_SUCCESS;
}

cnrtRet_t cnrtCreateFunction(cnrtFunction_t *function)
{
    ENTER;
    return *function = make(sizeof **function), CNRT_RET_SUCCESS;
}

cnrtRet_t cnrtExtractFunction(cnrtFunction_t *function, cnrtModel_t model, const char *name)
{
    REQUIRE(*function && !(*function)->model && strcmp(name, "subnet0") == 0);
    ENTER;
    return (*function)->model = model, model->functions++, CNRT_RET_SUCCESS;
}

cnrtRet_t cnrtDestroyFunction(cnrtFunction_t function)
{
    REQUIRE(started && !function->contexts);
    if (function->model) function->model->functions--;
    free(function);
    RELEASED;
}

#define QUERIES(Side, first, total)                                                                  \
    cnrtRet_t cnrtGet##Side##DataSize(int64_t **sizes, int *count, cnrtFunction_t function)          \
    {                                                                                                \
        ENTER;                                                                                       \
        cnrtModel_t model = function->model;                                                         \
        return *sizes = model->sizes + first, *count = total, CNRT_RET_SUCCESS;                      \
    }                                                                                                \
    cnrtRet_t cnrtGet##Side##DataType(cnrtDataType_t **types, int *count, cnrtFunction_t function)   \
    {                                                                                                \
        ENTER;                                                                                       \
        cnrtModel_t model = function->model;                                                         \
        return *types = model->types + first, *count = total, CNRT_RET_SUCCESS;                      \
    }                                                                                                \
    cnrtRet_t cnrtGet##Side##DataShape(int **shape, int *rank, int index, cnrtFunction_t function)   \
    {                                                                                                \
        ENTER;                                                                                       \
        cnrtModel_t model = function->model;                                                         \
        REQUIRE(index < total);                                                                      \
        size_t bytes = (size_t)(*rank = model->ranks[first + index]) * sizeof(int);                  \
        return *shape = memcpy(malloc(bytes), model->shapes[first + index], bytes), CNRT_RET_SUCCESS; \
    }
QUERIES(Input, 0, model->inputs)
QUERIES(Output, model->inputs, model->outputs)

cnrtRet_t cnrtCreateRuntimeContext(cnrtRuntimeContext_t *context, cnrtFunction_t function, void *extra)
{
    REQUIRE(function->model && !extra);
    ENTER;
    *context = make(sizeof **context);
    return (*context)->function = function, function->contexts++, CNRT_RET_SUCCESS;
}

cnrtRet_t cnrtSetRuntimeContextDeviceId(cnrtRuntimeContext_t context, int ordinal)
{
    REQUIRE(!context->ready && ordinal == 0);
    ENTER;
    return context->has_card = 1, CNRT_RET_SUCCESS;
}

cnrtRet_t cnrtInitRuntimeContext(cnrtRuntimeContext_t context, void *extra)
{
    REQUIRE(context->has_card && !context->ready && !extra);
    ENTER;
    return context->ready = 1, CNRT_RET_SUCCESS;
}

cnrtRet_t cnrtDestroyRuntimeContext(cnrtRuntimeContext_t context)
{
    REQUIRE(started && !context->queues);
    context->function->contexts--, free(context);
    RELEASED;
}

cnrtRet_t cnrtRuntimeContextCreateQueue(cnrtRuntimeContext_t context, cnrtQueue_t *queue)
{
    REQUIRE(context->ready);
    ENTER;
    *queue = make(sizeof **queue);
    return (*queue)->context = context, context->queues++, CNRT_RET_SUCCESS;
}

cnrtRet_t cnrtDestroyQueue(cnrtQueue_t queue)
{
    REQUIRE(started);
    queue->context->queues--, free(queue);
    RELEASED;
}

static struct block *on_card(void *memory)
{
    struct block *block = memory;
    REQUIRE(block >= blocks && block < blocks + MOST_BLOCKS && block->bytes);
    return block;
}

cnrtRet_t cnrtInvokeRuntimeContext(cnrtRuntimeContext_t context, void **params, cnrtQueue_t queue, void *extra)
{
    REQUIRE(queue->context == context && !queue->pending && !extra);
    ENTER;
    cnrtModel_t model = context->function->model;
    for (int port = 0; port < model->inputs + model->outputs; port++) {
        struct block *block = on_card(params[port]);
        REQUIRE((int64_t)block->size == model->sizes[port] && (block->written || port >= model->inputs));
        block->written = 0; /* Each run needs its inputs anew, and its outputs wait for cnrtSyncQueue. */
    }
    return queue->pending = params, CNRT_RET_SUCCESS;
}

cnrtRet_t cnrtSyncQueue(cnrtQueue_t queue)
{
    REQUIRE(queue->pending);
    ENTER;
    cnrtModel_t model = queue->context->function->model;
    const float *weight = model->matrix;
    for (int output = model->inputs; output < model->inputs + model->outputs; output++) {
        for (int64_t row = 0; row < model->elements[output]; row++) {
            float sum = 0;
            for (int input = 0; input < model->inputs; input++) {
                const char *bytes = on_card(queue->pending[input])->bytes;
                for (int64_t at = 0; at < model->elements[input]; at++)
                    sum += *weight++ * load(bytes, model->types[input], at);
            }
            store(on_card(queue->pending[output])->bytes, model->types[output], row, sum + *weight++);
        }
        on_card(queue->pending[output])->written = 1;
    }
    return queue->pending = NULL, CNRT_RET_SUCCESS;
}

cnrtRet_t cnrtMalloc(void **memory, size_t bytes)
{
    ENTER;
    struct block *block = blocks;
    while (block->bytes) block++;
    *block = (struct block){make(bytes), bytes, 0};
    return *memory = block, CNRT_RET_SUCCESS;
}

cnrtRet_t cnrtFree(void *memory)
{
    REQUIRE(started);
    free(on_card(memory)->bytes), on_card(memory)->bytes = NULL;
    RELEASED;
}

cnrtRet_t cnrtMemcpy(void *to, void *from, size_t bytes, cnrtMemTransDir_t direction)
{
    ENTER;
    int up = direction == CNRT_MEM_TRANS_DIR_HOST2DEV;
    struct block *block = on_card(up ? to : from);
    REQUIRE(bytes == block->size && (up || block->written));
    memcpy(up ? block->bytes : to, up ? from : block->bytes, bytes);
    return block->written = 1, CNRT_RET_SUCCESS;
}

cnrtRet_t cnrtCastDataType(void *from, cnrtDataType_t from_type, void *to, cnrtDataType_t to_type,
    int count, void *scale)
{
    REQUIRE(from != to && from_type != to_type && !scale);
    ENTER;
    for (int index = 0; index < count; index++) store(to, to_type, index, load(from, from_type, index));
    return CNRT_RET_SUCCESS;
}
