/* The part of OpenCL 1.2 that is used, so that a build needs no vendor's headers.
 * Copied here by doit-edge: do not edit.
 *
 * Source: CL/cl.h of the Khronos Group's OpenCL-Headers.
 */
#ifndef EDGE_OPENCL_API_H
#define EDGE_OPENCL_API_H

#include <stddef.h>
#include <stdint.h>

typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;

#define CL_SUCCESS 0
#define CL_TRUE 1
#define CL_DEVICE_TYPE_GPU (1 << 2)
#define CL_DEVICE_TYPE_ALL 0xFFFFFFFF
#define CL_DEVICE_NAME 0x102B
#define CL_MEM_READ_WRITE (1 << 0)
#define CL_MEM_READ_ONLY (1 << 2)
#define CL_MEM_COPY_HOST_PTR (1 << 5)
#define CL_PROGRAM_BUILD_LOG 0x1183

int32_t clGetPlatformIDs(uint32_t, cl_platform_id *, uint32_t *);
int32_t clGetDeviceIDs(cl_platform_id, uint64_t, uint32_t, cl_device_id *, uint32_t *);
int32_t clGetDeviceInfo(cl_device_id, uint32_t, size_t, void *, size_t *);
cl_context clCreateContext(const intptr_t *, uint32_t, const cl_device_id *,
                           void (*)(const char *, const void *, size_t, void *), void *, int32_t *);
cl_command_queue clCreateCommandQueue(cl_context, cl_device_id, uint64_t, int32_t *);
cl_mem clCreateBuffer(cl_context, uint64_t, size_t, void *, int32_t *);
cl_program clCreateProgramWithSource(cl_context, uint32_t, const char **, const size_t *, int32_t *);
int32_t clBuildProgram(cl_program, uint32_t, const cl_device_id *, const char *, void (*)(cl_program, void *), void *);
int32_t clGetProgramBuildInfo(cl_program, cl_device_id, uint32_t, size_t, void *, size_t *);
cl_kernel clCreateKernel(cl_program, const char *, int32_t *);
int32_t clSetKernelArg(cl_kernel, uint32_t, size_t, const void *);
int32_t clEnqueueWriteBuffer(cl_command_queue, cl_mem, uint32_t, size_t, size_t, const void *, uint32_t,
                             const cl_event *, cl_event *);
int32_t clEnqueueReadBuffer(cl_command_queue, cl_mem, uint32_t, size_t, size_t, void *, uint32_t, const cl_event *,
                            cl_event *);
int32_t clEnqueueNDRangeKernel(cl_command_queue, cl_kernel, uint32_t, const size_t *, const size_t *, const size_t *,
                               uint32_t, const cl_event *, cl_event *);
int32_t clFinish(cl_command_queue);
int32_t clReleaseKernel(cl_kernel);
int32_t clReleaseProgram(cl_program);
int32_t clReleaseMemObject(cl_mem);
int32_t clReleaseCommandQueue(cl_command_queue);
int32_t clReleaseContext(cl_context);

#endif
