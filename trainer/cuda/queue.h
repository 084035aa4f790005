/* Streams, events and memory, as all of our CUDA code uses them. */
#ifndef EL_CUDA_QUEUE_H
#define EL_CUDA_QUEUE_H

#include <stdbool.h>

#include "trainer/cuda/gpu.h"

/* A stream, which is the default one if NULL, and the GPU that it belongs to. */
typedef struct {
    const el_cuda_gpu *gpu;
    el_cu_stream stream;
} el_cuda_queue;

/* The current GPU belongs to a thread, so every entry to a module begins with this. */
el_status el_cuda_enter(const el_cuda_queue *queue, el_error *err);
el_status el_cuda_wait(const el_cuda_queue *queue, el_error *err);
/* Does not block. */
el_status el_cuda_is_idle(el_cu_stream stream, bool *idle, el_error *err);

/* The memory is zeroed in the queue's order. */
el_status el_cuda_allocate(const el_cuda_queue *queue, size_t bytes, void **out, el_error *err);
el_status el_cuda_allocate_pinned(const el_cuda_queue *queue, size_t bytes, void **out,
                                  el_error *err);
/* These accept NULL and wait for the queue. Only a lost device fails them, which the next call that
 * gives a status will report. */
void el_cuda_release(const el_cuda_queue *queue, void *memory);
void el_cuda_release_pinned(const el_cuda_queue *queue, void *memory);

/* These queue their work, of which there may be none. Either end of a copy may be host memory. */
el_cu_result el_cuda_copy(el_cu_stream stream, void *to, const void *from, size_t bytes);
el_cu_result el_cuda_fill(el_cu_stream stream, void *memory, unsigned char value, size_t bytes);
/* For the launchers that kernel.h declares. */
el_cu_result el_cuda_launch(const el_cuda_queue *queue, size_t kernel, const void *args,
                            size_t count);

/* A stream that ignores the default one, and an event whose waiters sleep. */
el_status el_cuda_stream_create(el_cu_stream *out, el_error *err);
el_status el_cuda_event_create(el_cu_event *out, el_error *err);
/* Such a stream whose kernels take the next free multiprocessors, even if another stream's kernel
 * has blocks waiting. */
el_status el_cuda_urgent_stream_create(el_cu_stream *out, el_error *err);
/* These accept NULL. A stream's work is finished first. */
void el_cuda_stream_destroy(el_cu_stream stream);
void el_cuda_event_destroy(el_cu_event event);
/* Makes what `later` is given from now on wait for what `earlier` has been given so far. */
el_cu_result el_cuda_order(el_cu_stream earlier, el_cu_stream later, el_cu_event event);

#endif
