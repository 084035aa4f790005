/* What the runtime, cuDNN, cuBLAS and the kernels of the double share, beyond double.h. Everything
 * but double_lock and the double_start functions needs the lock. */
#ifndef EL_TESTS_DOUBLE_PARTS_H
#define EL_TESTS_DOUBLE_PARTS_H

#include <stdint.h>

#include "double.h"

/* Takes the lock without counting as a call; double_leave gives it up. */
void double_lock(void);
/* Writes a line of the trace, as double_enter does. */
void double_trace(const char *call, cudaStream_t stream);
/* Zeroed host memory for the double's own use; never NULL. */
void *double_allocate(size_t count, size_t item_bytes);
void *double_grow(void *items, size_t count, size_t item_bytes);

/* double_enter, with all faults applied: gives the sticky error, or cudaErrorUnknown for the fault
 * `error`. The second is for calls that queue work, and checks the stream. */
cudaError_t double_start(const char *call, cudaStream_t stream);
cudaError_t double_start_work(const char *call, cudaStream_t stream);
/* double_leave, for the runtime's calls: keeps a failure for cudaGetLastError, and gives it. */
cudaError_t double_finish(cudaError_t status);

/* Fails unless a visible GPU has that index. */
cudaError_t double_find_gpu(int index);
/* A violation unless this thread has set that GPU. */
void double_check_gpu(const char *call, int gpu);
/* A violation unless the GPUs can compute in bf16. */
void double_check_bf16(const char *call);
/* A violation while a collective is pending that no other thread polls. */
void double_check_may_block(const char *call);
/* For a call that waits for the whole GPU: the same, and then waits until they have ended. */
void double_await_collectives(const char *call);

/* A handle points to `bytes` of zeroed state, belongs to the current GPU and is never reused. Only
 * the caller refers to it, so LeakSanitizer reports one that is lost. */
typedef enum {
    DOUBLE_STREAM,
    DOUBLE_EVENT,
    DOUBLE_CUDNN,
    DOUBLE_CUBLAS,
    DOUBLE_MODULE,
    DOUBLE_GRAPH,
    DOUBLE_GRAPH_EXEC
} double_handle_kind;
void *double_handle_create(const char *call, double_handle_kind kind, size_t bytes);
bool double_handle_lives(const void *handle, double_handle_kind kind);
void double_handle_check(const char *call, const void *handle, double_handle_kind kind);
void double_handle_destroy(const char *call, void *handle, double_handle_kind kind);

cudaStream_t double_stream_create(const char *call);
/* The stream itself, or the one that stands for the current GPU's default stream. Needs no lock. */
cudaStream_t double_stream_of(cudaStream_t stream);
/* From 1, in the order of creation; 0 for anything but a live stream. */
size_t double_stream_number(cudaStream_t stream);
/* Blocks until the stream's work has run. */
cudaError_t double_synchronize(const char *call, cudaStream_t stream);

/* As double_enqueue, for a kernel or a library's work, which a graph may capture. Its cost is the
 * bytes that the call has resolved. */
void double_enqueue_computing(cudaStream_t stream, const double_work *work, size_t flops);
/* Whether such work is only traced, and not run. */
bool double_only_counts(void);
/* Then memory is not filled either, beyond this much at a time. */
enum { DOUBLE_SPARED_BYTES = 1 << 20 };
/* A violation if that stream is being captured; or for NULL, if this thread is capturing. */
void double_check_not_capturing(const char *call, cudaStream_t stream);

typedef struct {
    const char *name; /* in an image */
    size_t args_bytes;
    cudaError_t (*launch)(cudaStream_t stream, const void *args, size_t count); /* needs no lock */
} double_kernel;
const double_kernel *double_find_kernel(const char *name);

/* How much device memory this process may allocate. */
size_t double_memory_bytes(void);
typedef enum { DOUBLE_PAGEABLE, DOUBLE_PINNED, DOUBLE_DEVICE } double_place;
double_place double_place_of(const void *pointer);
/* double_resolve for pinned memory. */
void *double_resolve_pinned(const char *call, const void *pointer, size_t bytes);
/* double_resolve for items that must be aligned. */
void *double_resolve_items(const char *call, const void *device_pointer, size_t count,
                           size_t item_bytes, size_t alignment);
float *double_resolve_floats(const char *call, const void *device_pointer, size_t count);
void double_check_apart(const char *call, const void *a, size_t a_bytes, const void *b,
                        size_t b_bytes);

/* The allocations that a piece of queued work uses: those resolved since the last call began or
 * the last work was queued. They cannot be freed between holding and releasing. */
typedef struct {
    struct double_allocation *allocations[16];
    size_t count;
} double_uses;
size_t double_resolved_bytes(void);
void double_uses_forget(void);
void double_uses_hold(double_uses *uses, const char *call, int gpu);
void double_uses_release(const double_uses *uses);

#endif
