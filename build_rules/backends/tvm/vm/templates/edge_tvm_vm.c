/* Runs a model's library on TVM's Relax virtual machine. Copied here by doit-edge: do not edit.
 *
 * It uses only TVM's C interface, so it need not be built with the same C++ library as the runtime.
 */
#include "edge_tvm_vm.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tvm/ffi/c_api.h>

#include "edge.h"

#define POOLED_ALLOCATOR 2 /* Source: AllocatorType in TVM's include/tvm/runtime/memory/memory_manager.h. */
#define BIG_CORES_FIRST 1  /* Source: ThreadGroup::AffinityMode in TVM's threading_backend.h. */

#define NONE ((TVMFFIAny){.type_index = kTVMFFINone})
#define INT(value) ((TVMFFIAny){.type_index = kTVMFFIInt, .v_int64 = (value)})
#define TEXT(value) ((TVMFFIAny){.type_index = kTVMFFIRawStr, .v_c_str = (value)})
#define TRUE ((TVMFFIAny){.type_index = kTVMFFIBool, .v_int64 = 1})

struct edge_vm {
    TVMFFIAny library, machine, main;
    TVMFFIAny arguments[];
};

static void release(TVMFFIAny *value)
{
    if (value->type_index >= kTVMFFIStaticObjectBegin) {
        TVMFFIObjectDecRef(value->v_obj);
    }
    *value = NONE;
}

/* An object's data, its "cell", follows its header. Source: TVMFFIErrorGetCellPtr, which exists only in C++. */
static const void *cell(TVMFFIObjectHandle object)
{
    return (const TVMFFIObject *)object + 1;
}

/* Each function below returns whether it succeeded. If not, TVM holds the error. */
static bool refuse(const char *kind, const char *message)
{
    TVMFFIErrorSetRaisedFromCStr(kind, message);
    return false;
}

static bool call_global(const char *name, TVMFFIAny *arguments, int count, TVMFFIAny *result)
{
    TVMFFIObjectHandle function = NULL;
    if (TVMFFIFunctionGetGlobal(&(TVMFFIByteArray){name, strlen(name)}, &function) != 0) {
        return false;
    }
    if (!function) {
        return refuse("libtvm_runtime.so lacks a function", name);
    }
    const bool ok = TVMFFIFunctionCall(function, arguments, count, result) == 0;
    TVMFFIObjectDecRef(function);
    return ok;
}

static bool find(TVMFFIAny module, const char *name, TVMFFIAny *function)
{
    return call_global("ffi.ModuleGetFunction", (TVMFFIAny[]){module, TEXT(name), TRUE}, 3, function)
        && (function->type_index == kTVMFFIFunction || refuse("the library lacks a function", name));
}

static bool call_member(TVMFFIAny module, const char *name, TVMFFIAny *arguments, int count, TVMFFIAny *result)
{
    TVMFFIAny function = NONE;
    const bool ok = find(module, name, &function) && TVMFFIFunctionCall(function.v_obj, arguments, count, result) == 0;
    release(&function);
    return ok;
}

static void free_view(DLManagedTensor *view)
{
    free(view);
}

/* Makes a TVM tensor that points at the input's bytes, without copying them. */
static bool wrap(const edge_vm_tensor *input, TVMFFIAny *tensor)
{
    DLDataType dtype;
    if (TVMFFIDataTypeFromString(&(TVMFFIByteArray){input->dtype, strlen(input->dtype)}, &dtype) != 0) {
        return false;
    }
    DLManagedTensor *const view = malloc(sizeof *view);
    if (!view) {
        return refuse("MemoryError", "out of memory");
    }
    *view = (DLManagedTensor){{input->data, {kDLCPU, 0}, input->rank, dtype, input->shape, NULL, 0}, NULL, free_view};
    TVMFFIObjectHandle handle;
    if (TVMFFITensorFromDLPack(view, 0, 0, &handle) != 0) {
        free(view);
        return false;
    }
    *tensor = (TVMFFIAny){.type_index = kTVMFFITensor, .v_obj = handle};
    return true;
}

static bool load(edge_vm_model *model)
{
    struct edge_vm *const vm = calloc(1, sizeof *vm + (size_t)model->input_count * sizeof vm->arguments[0]);
    if (!vm) {
        return refuse("MemoryError", "out of memory");
    }
    TVMFFIAny device[] = {INT(kDLCPU), INT(0), INT(POOLED_ALLOCATOR)};
    bool ok = call_global("ffi.ModuleLoadFromFile", &TEXT(edge_bundle_path(model->library)), 1, &vm->library)
        && call_member(vm->library, "vm_load_executable", NULL, 0, &vm->machine)
        && call_member(vm->machine, "vm_initialization", device, 3, &NONE)
        && find(vm->machine, "main", &vm->main);
    for (int index = 0; ok && index < model->input_count; ++index) {
        ok = wrap(&model->inputs[index], &vm->arguments[index]);
    }
    if (ok) {
        model->loaded = vm;
        return true;
    }
    for (int index = 0; index < model->input_count; ++index) {
        release(&vm->arguments[index]);
    }
    release(&vm->main);
    release(&vm->machine);
    release(&vm->library);
    free(vm);
    return false;
}

/* TVM has a separate thread pool for each thread that calls it, so each must configure its own. */
static bool choose_threads(void)
{
    static _Thread_local bool chosen;
    TVMFFIAny arguments[] = {INT(BIG_CORES_FIRST), INT(edge_threads())};
    return chosen = chosen || call_global("runtime.config_threadpool", arguments, 2, &NONE);
}

static bool copy_output(TVMFFIAny results, int index, const edge_vm_tensor *output)
{
    TVMFFIAny item = NONE;
    if (!call_global("ffi.ArrayGetItem", (TVMFFIAny[]){results, INT(index)}, 2, &item)) {
        return false;
    }
    const DLTensor *const tensor = item.type_index == kTVMFFITensor ? cell(item.v_obj) : NULL;
    size_t bytes = tensor ? (tensor->dtype.bits + 7u) / 8 : 0;
    for (int axis = 0; tensor && axis < tensor->ndim; ++axis) {
        bytes *= (size_t)tensor->shape[axis];
    }
    if (bytes == output->bytes) {
        memcpy(output->data, (const char *)tensor->data + tensor->byte_offset, bytes);
    }
    release(&item);
    return bytes == output->bytes || refuse("ValueError", "this is not the model that the program was built with");
}

int edge_vm_run(edge_vm_model *model)
{
    TVMFFIAny results = NONE;
    bool ok = choose_threads() && (model->loaded || load(model))
        && TVMFFIFunctionCall(model->loaded->main.v_obj, model->loaded->arguments, model->input_count, &results) == 0;
    for (int index = 0; ok && index < model->output_count; ++index) {
        ok = copy_output(results, index, &model->outputs[index]);
    }
    release(&results);
    if (!ok) {
        TVMFFIObjectHandle raised;
        TVMFFIErrorMoveFromRaised(&raised);
        const TVMFFIErrorCell *const error = cell(raised);
        fprintf(stderr, "%s: %.*s: %.*s\n", model->library, (int)error->kind.size, error->kind.data,
                (int)error->message.size, error->message.data);
        TVMFFIObjectDecRef(raised);
    }
    return !ok;
}
