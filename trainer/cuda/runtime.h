/* What all of our CUDA code asks of the runtime. */
#ifndef EL_CUDA_RUNTIME_H
#define EL_CUDA_RUNTIME_H

#include <cuda_runtime_api.h>
#include <stdbool.h>

#include "common/base/error.h"

/* A stream, and the GPU that it belongs to. */
typedef struct {
    int gpu;
    cudaStream_t stream;
} el_cuda_queue;

/* Lack of memory is EL_NOMEM. Anything else is EL_DEVICE_LOST, since the errors that spoil a
 * context surface in later, unrelated calls. `doing` completes "while ...". */
el_status el_cuda_check(cudaError_t result, const char *doing, el_error *err);
/* Returns on failure, and needs an `err` in scope. */
#define EL_CUDA_TRY(call, doing) EL_TRY(el_cuda_check(call, doing, err))

/* The current GPU belongs to a thread, so every entry to a module begins with this. */
el_status el_cuda_enter(const el_cuda_queue *queue, el_error *err);
el_status el_cuda_wait(const el_cuda_queue *queue, el_error *err);
/* Does not block. */
el_status el_cuda_is_idle(cudaStream_t stream, bool *idle, el_error *err);

/* The memory is zeroed in the queue's order. */
el_status el_cuda_allocate(const el_cuda_queue *queue, size_t bytes, void **out, el_error *err);
el_status el_cuda_allocate_pinned(const el_cuda_queue *queue, size_t bytes, void **out,
                                  el_error *err);
/* These accept NULL and wait for the queue. Only a lost device fails them, which the next call that
 * gives a status will report. */
void el_cuda_release(const el_cuda_queue *queue, void *memory);
void el_cuda_release_pinned(const el_cuda_queue *queue, void *memory);

/* A stream that ignores the default one, and an event whose waiters sleep. */
el_status el_cuda_stream_create(cudaStream_t *out, el_error *err);
el_status el_cuda_event_create(cudaEvent_t *out, el_error *err);
/* Such a stream whose kernels take the next free multiprocessors, even if another stream's kernel
 * has blocks waiting. */
el_status el_cuda_urgent_stream_create(cudaStream_t *out, el_error *err);
/* These accept NULL. A stream's work is finished first. */
void el_cuda_stream_destroy(cudaStream_t stream);
void el_cuda_event_destroy(cudaEvent_t event);
/* Makes what `later` is given from now on wait for what `earlier` has been given so far. */
cudaError_t el_cuda_order(cudaStream_t earlier, cudaStream_t later, cudaEvent_t event);

#endif
