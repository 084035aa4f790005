/* The part of NVIDIA's driver API that we call, all of which is in every driver for CUDA 12 or
 * later. Declaring it here lets the sums be built without a toolkit, and share a process with a
 * framework's runtime of any version. tests/gpu/declarations/ compares it with <cuda.h>. */
#ifndef EL_CUDA_DRIVER_H
#define EL_CUDA_DRIVER_H

#include <stddef.h>

typedef unsigned el_cu_result;
typedef unsigned long long el_cu_address;
typedef struct CUctx_st *el_cu_context;
typedef struct CUmod_st *el_cu_module;
typedef struct CUfunc_st *el_cu_function;
typedef struct CUstream_st *el_cu_stream; /* the same as a cudaStream_t */
typedef struct CUevent_st *el_cu_event;
typedef struct CUgraph_st *el_cu_graph;
typedef struct CUgraphExec_st *el_cu_graph_exec;

enum { EL_CU_SUCCESS = 0, EL_CU_OUT_OF_MEMORY = 2, EL_CU_NOT_READY = 600 };
enum { EL_CU_STREAM_NON_BLOCKING = 1, EL_CU_STREAM_PER_THREAD = 2 /* as a handle */ };
enum { EL_CU_EVENT_BLOCKING_SYNC = 1, EL_CU_EVENT_DISABLE_TIMING = 2 };
enum { EL_CU_CAPTURE_THREAD_LOCAL = 1 };

el_cu_result cuInit(unsigned flags);
el_cu_result cuDriverGetVersion(int *version);
el_cu_result cuGetErrorName(el_cu_result result, const char **name);
el_cu_result cuGetErrorString(el_cu_result result, const char **text);

el_cu_result cuDeviceGet(int *device, int index);
el_cu_result cuDeviceGetPCIBusId(char *bus, int bytes, int device);
el_cu_result cuDevicePrimaryCtxRetain(el_cu_context *context, int device);
el_cu_result cuCtxSetCurrent(el_cu_context context);
el_cu_result cuCtxGetStreamPriorityRange(int *least, int *greatest);

el_cu_result cuModuleLoadData(el_cu_module *module, const void *image);
el_cu_result cuModuleGetFunction(el_cu_function *function, el_cu_module module, const char *name);
el_cu_result cuModuleUnload(el_cu_module module);
el_cu_result cuLaunchKernel(el_cu_function function, unsigned grid_x, unsigned grid_y,
                            unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                            unsigned shared_bytes, el_cu_stream stream, void **arguments,
                            void **extra);

el_cu_result cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes);
el_cu_result cuMemAlloc_v2(el_cu_address *memory, size_t bytes);
el_cu_result cuMemFree_v2(el_cu_address memory);
el_cu_result cuMemHostAlloc(void **memory, size_t bytes, unsigned flags);
el_cu_result cuMemFreeHost(void *memory);
el_cu_result cuMemcpyAsync(el_cu_address to, el_cu_address from, size_t bytes, el_cu_stream stream);
el_cu_result cuMemsetD8Async(el_cu_address memory, unsigned char value, size_t bytes,
                             el_cu_stream stream);

el_cu_result cuStreamCreateWithPriority(el_cu_stream *stream, unsigned flags, int priority);
el_cu_result cuStreamDestroy_v2(el_cu_stream stream);
el_cu_result cuStreamQuery(el_cu_stream stream);
el_cu_result cuStreamSynchronize(el_cu_stream stream);
el_cu_result cuStreamWaitEvent(el_cu_stream stream, el_cu_event event, unsigned flags);

el_cu_result cuStreamBeginCapture_v2(el_cu_stream stream, unsigned mode);
el_cu_result cuStreamEndCapture(el_cu_stream stream, el_cu_graph *graph);
el_cu_result cuGraphInstantiateWithFlags(el_cu_graph_exec *exec, el_cu_graph graph,
                                         unsigned long long flags);
el_cu_result cuGraphLaunch(el_cu_graph_exec exec, el_cu_stream stream);
el_cu_result cuGraphDestroy(el_cu_graph graph);
el_cu_result cuGraphExecDestroy(el_cu_graph_exec exec);

el_cu_result cuEventCreate(el_cu_event *event, unsigned flags);
el_cu_result cuEventDestroy_v2(el_cu_event event);
el_cu_result cuEventRecord(el_cu_event event, el_cu_stream stream);
el_cu_result cuEventSynchronize(el_cu_event event);

#endif
