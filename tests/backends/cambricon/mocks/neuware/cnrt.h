/* A mock of the part of CNRT 4's interface that the generated code calls. */
#ifndef MOCK_CNRT_H
#define MOCK_CNRT_H

#include <stddef.h>
#include <stdint.h>

typedef enum { CNRT_RET_SUCCESS = 0, CNRT_RET_ERR_MOCK = 632007 } cnrtRet_t;
typedef enum { CNRT_FLOAT16 = 0x12, CNRT_FLOAT32 = 0x13, CNRT_INT32 = 0x23, CNRT_UINT8 = 0x31 } cnrtDataType_t;
typedef enum { CNRT_MLU270 = 5, CNRT_MLU220 = 6 } cnrtCoreVersion_t;
typedef enum { CNRT_MEM_TRANS_DIR_HOST2DEV = 0, CNRT_MEM_TRANS_DIR_DEV2HOST = 2 } cnrtMemTransDir_t;
typedef uint64_t cnrtDev_t;
typedef struct mock_model *cnrtModel_t;
typedef struct mock_function *cnrtFunction_t;
typedef struct mock_context *cnrtRuntimeContext_t;
typedef struct mock_queue *cnrtQueue_t;

const char *cnrtGetErrorStr(cnrtRet_t code);
cnrtRet_t cnrtInit(unsigned flags);
void cnrtDestroy(void);
cnrtRet_t cnrtGetDeviceHandle(cnrtDev_t *card, int ordinal);
cnrtRet_t cnrtSetCurrentDevice(cnrtDev_t card);

cnrtRet_t cnrtLoadModel(cnrtModel_t *model, const char *path);
cnrtRet_t cnrtUnloadModel(cnrtModel_t model);
cnrtRet_t cnrtQueryCoreVersion(cnrtModel_t model, cnrtCoreVersion_t *version);
cnrtRet_t cnrtQueryModelParallelism(cnrtModel_t model, int *cores);

cnrtRet_t cnrtCreateFunction(cnrtFunction_t *function);
cnrtRet_t cnrtExtractFunction(cnrtFunction_t *function, cnrtModel_t model, const char *name);
cnrtRet_t cnrtDestroyFunction(cnrtFunction_t function);
cnrtRet_t cnrtGetInputDataSize(int64_t **sizes, int *count, cnrtFunction_t function);
cnrtRet_t cnrtGetOutputDataSize(int64_t **sizes, int *count, cnrtFunction_t function);
cnrtRet_t cnrtGetInputDataType(cnrtDataType_t **types, int *count, cnrtFunction_t function);
cnrtRet_t cnrtGetOutputDataType(cnrtDataType_t **types, int *count, cnrtFunction_t function);
cnrtRet_t cnrtGetInputDataShape(int **shape, int *rank, int index, cnrtFunction_t function);
cnrtRet_t cnrtGetOutputDataShape(int **shape, int *rank, int index, cnrtFunction_t function);

cnrtRet_t cnrtCreateRuntimeContext(cnrtRuntimeContext_t *context, cnrtFunction_t function, void *extra);
cnrtRet_t cnrtSetRuntimeContextDeviceId(cnrtRuntimeContext_t context, int ordinal);
cnrtRet_t cnrtInitRuntimeContext(cnrtRuntimeContext_t context, void *extra);
cnrtRet_t cnrtDestroyRuntimeContext(cnrtRuntimeContext_t context);
cnrtRet_t cnrtRuntimeContextCreateQueue(cnrtRuntimeContext_t context, cnrtQueue_t *queue);
cnrtRet_t cnrtDestroyQueue(cnrtQueue_t queue);
cnrtRet_t cnrtInvokeRuntimeContext(cnrtRuntimeContext_t context, void **params, cnrtQueue_t queue, void *extra);
cnrtRet_t cnrtSyncQueue(cnrtQueue_t queue);

cnrtRet_t cnrtMalloc(void **memory, size_t bytes);
cnrtRet_t cnrtFree(void *memory);
cnrtRet_t cnrtMemcpy(void *to, void *from, size_t bytes, cnrtMemTransDir_t direction);
cnrtRet_t cnrtCastDataType(void *from, cnrtDataType_t from_type, void *to, cnrtDataType_t to_type,
    int count, void *scale);

#endif
