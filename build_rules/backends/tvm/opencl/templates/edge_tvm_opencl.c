/* Runs a model's kernels through OpenCL, from the tables in its C file. Copied here by doit-edge: do not edit.
 *
 * A function that returns false has already printed the reason to stderr.
 */
#include "edge_tvm_opencl.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "edge.h"
#include "edge_opencl_api.h"

#define MOST_PLATFORMS 16
#define WORK_GROUP 64 /* What the Mali driver usually picks. Source: Arm's Mali OpenCL Developer Guide, 9.2. */

struct edge_cl {
    const char *name;
    cl_device_id device;
    cl_context context;
    cl_command_queue queue;
    cl_program program;
    cl_mem *buffers;
    cl_kernel *kernels; /* One for each launch, so that its arguments are set only once. */
};

static bool succeeded(const struct edge_cl *cl, int32_t status, const char *action, const char *subject)
{
    if (status != CL_SUCCESS) {
        fprintf(stderr, "%s: cannot %s %s: OpenCL error %d\n", cl->name, action, subject, (int)status);
    }
    return status == CL_SUCCESS;
}

static bool find_device(uint64_t type, cl_device_id *device)
{
    cl_platform_id platforms[MOST_PLATFORMS];
    uint32_t count = 0;
    if (clGetPlatformIDs(MOST_PLATFORMS, platforms, &count) != CL_SUCCESS) {
        return false;
    }
    for (uint32_t index = 0; index < count && index < MOST_PLATFORMS; ++index) {
        if (clGetDeviceIDs(platforms[index], type, 1, device, NULL) == CL_SUCCESS) {
            return true;
        }
    }
    return false;
}

static bool open_device(struct edge_cl *cl)
{
    if (!find_device(CL_DEVICE_TYPE_GPU, &cl->device)) {
        if (!find_device(CL_DEVICE_TYPE_ALL, &cl->device)) {
            fprintf(stderr, "%s: OpenCL finds no device\n  fix: install the GPU's OpenCL driver (for a Mali, libmali), "
                    "and let this user open its file in /dev; `clinfo` then lists it\n", cl->name);
            return false;
        }
        char device[256] = "";
        clGetDeviceInfo(cl->device, CL_DEVICE_NAME, sizeof device - 1, device, NULL);
        fprintf(stderr, "%s: OpenCL finds no GPU, so this runs on %s\n", cl->name, device);
    }
    int32_t status;
    cl->context = clCreateContext(NULL, 1, &cl->device, NULL, NULL, &status);
    if (status == CL_SUCCESS) {
        cl->queue = clCreateCommandQueue(cl->context, cl->device, 0, &status);
    }
    return succeeded(cl, status, "open", "the device");
}

/* The caller frees the text. */
static char *read_text(const char *path)
{
    FILE *const file = fopen(path, "rb");
    const long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    char *text = size >= 0 ? calloc((size_t)size + 1, 1) : NULL;
    if (!text || fseek(file, 0, SEEK_SET) != 0 || fread(text, 1, (size_t)size, file) != (size_t)size) {
        fprintf(stderr, "cannot read %s: %s\n", path, strerror(errno));
        free(text);
        text = NULL;
    }
    if (file) {
        fclose(file);
    }
    return text;
}

static void print_build_log(const struct edge_cl *cl)
{
    size_t size = 0;
    clGetProgramBuildInfo(cl->program, cl->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *const log = calloc(size + 1, 1);
    if (log && clGetProgramBuildInfo(cl->program, cl->device, CL_PROGRAM_BUILD_LOG, size, log, NULL) == CL_SUCCESS) {
        fprintf(stderr, "%s\n", log);
    }
    free(log);
}

static bool compile(struct edge_cl *cl, const char *source)
{
    char *const text = read_text(edge_bundle_path(source));
    if (!text) {
        return false;
    }
    int32_t status;
    cl->program = clCreateProgramWithSource(cl->context, 1, &(const char *){text}, NULL, &status);
    free(text);
    if (status == CL_SUCCESS &&
        (status = clBuildProgram(cl->program, 1, &cl->device, "-w", NULL, NULL)) != CL_SUCCESS) {
        print_build_log(cl);
    }
    return succeeded(cl, status, "compile", source);
}

static bool create_buffer(struct edge_cl *cl, const edge_cl_buffer *buffer, cl_mem *memory)
{
    const uint64_t flags = buffer->constant ? CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR : CL_MEM_READ_WRITE;
    int32_t status;
    *memory = clCreateBuffer(cl->context, flags, buffer->bytes, (void *)buffer->constant, &status);
    return succeeded(cl, status, "allocate", "a buffer");
}

static bool create_kernel(struct edge_cl *cl, const edge_cl_launch *launch, cl_kernel *kernel)
{
    int32_t status;
    *kernel = clCreateKernel(cl->program, launch->kernel, &status);
    for (int index = 0; status == CL_SUCCESS && index < launch->argument_count; ++index) {
        status = clSetKernelArg(*kernel, (uint32_t)index, sizeof(cl_mem), &cl->buffers[launch->arguments[index]]);
    }
    return succeeded(cl, status, "prepare", launch->kernel);
}

static void unload(struct edge_cl *cl, const edge_cl_model *model)
{
    for (int index = 0; cl->kernels && index < model->launch_count && cl->kernels[index]; ++index) {
        clReleaseKernel(cl->kernels[index]);
    }
    for (int index = 0; cl->buffers && index < model->buffer_count && cl->buffers[index]; ++index) {
        clReleaseMemObject(cl->buffers[index]);
    }
    if (cl->program) {
        clReleaseProgram(cl->program);
    }
    if (cl->queue) {
        clReleaseCommandQueue(cl->queue);
    }
    if (cl->context) {
        clReleaseContext(cl->context);
    }
    free(cl->kernels);
    free(cl->buffers);
}

static bool load(edge_cl_model *model)
{
    struct edge_cl cl = {
        .name = model->name,
        .buffers = calloc((size_t)model->buffer_count, sizeof(cl_mem)),
        .kernels = calloc((size_t)model->launch_count + 1, sizeof(cl_kernel)),
    };
    struct edge_cl *const kept = malloc(sizeof cl);
    bool ok = kept && cl.buffers && cl.kernels;
    if (!ok) {
        fprintf(stderr, "%s: out of memory\n", model->name);
    }
    ok = ok && open_device(&cl) && (model->launch_count == 0 || compile(&cl, model->source));
    for (int index = 0; ok && index < model->buffer_count; ++index) {
        ok = create_buffer(&cl, &model->buffers[index], &cl.buffers[index]);
    }
    for (int index = 0; ok && index < model->launch_count; ++index) {
        ok = create_kernel(&cl, &model->launches[index], &cl.kernels[index]);
    }
    if (ok) {
        *kept = cl;
        model->loaded = kept;
    } else {
        unload(&cl, model);
        free(kept);
    }
    return ok;
}

static bool write_input(const struct edge_cl *cl, const edge_cl_port *port)
{
    const cl_mem buffer = cl->buffers[port->buffer];
    const int32_t status = clEnqueueWriteBuffer(cl->queue, buffer, CL_TRUE, 0, port->bytes, port->data, 0, NULL, NULL);
    return succeeded(cl, status, "write", "an input");
}

static bool start(const struct edge_cl *cl, const edge_cl_launch *launch, cl_kernel kernel)
{
    const size_t group = WORK_GROUP, items = (launch->items + group - 1) / group * group;
    const int32_t status = clEnqueueNDRangeKernel(cl->queue, kernel, 1, NULL, &items, &group, 0, NULL, NULL);
    return succeeded(cl, status, "launch", launch->kernel);
}

static bool read_output(const struct edge_cl *cl, const edge_cl_port *port)
{
    const cl_mem buffer = cl->buffers[port->buffer];
    const int32_t status = clEnqueueReadBuffer(cl->queue, buffer, CL_TRUE, 0, port->bytes, port->data, 0, NULL, NULL);
    return succeeded(cl, status, "compute", "an output");
}

int edge_cl_run(edge_cl_model *model)
{
    bool ok = model->loaded || load(model);
    const struct edge_cl *const cl = model->loaded;
    for (int index = 0; ok && index < model->input_count; ++index) {
        ok = write_input(cl, &model->inputs[index]);
    }
    if (ok && model->hook) {
        model->hook(-1);
    }
    for (int index = 0; ok && index < model->launch_count; ++index) {
        const edge_cl_launch *const launch = &model->launches[index];
        ok = start(cl, launch, cl->kernels[index]);
        if (ok && model->hook && (index + 1 == model->launch_count || launch[1].layer != launch->layer)) {
            ok = succeeded(cl, clFinish(cl->queue), "finish", launch->kernel);
            model->hook(launch->layer);
        }
    }
    for (int index = 0; ok && index < model->output_count; ++index) {
        ok = read_output(cl, &model->outputs[index]);
    }
    return !ok;
}
