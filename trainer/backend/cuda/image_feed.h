/* Brings images to the GPU while it computes.
 *
 * They are copied to one of two buffers on a stream of their own, and from there to where they
 * belong in the compute stream's order. So the slow leg never waits for the place that the batch
 * before is still using. */
#ifndef EL_BACKEND_CUDA_IMAGE_FEED_H
#define EL_BACKEND_CUDA_IMAGE_FEED_H

#include "trainer/backend/backend.h"
#include "trainer/cuda/queue.h"

enum { EL_FEED_BUFFERS = 2 };

typedef struct {
    el_cuda_queue compute; /* borrowed */
    el_cu_stream stream;
    el_cu_event arrived, emptied[EL_FEED_BUFFERS];
    void *buffers[EL_FEED_BUFFERS];
    size_t buffer_bytes, batches;
} el_image_feed;

/* Takes nothing for 0 bytes. el_image_feed_deinit must follow even if this fails. */
el_status el_image_feed_init(el_image_feed *feed, el_cuda_queue compute, size_t batch_bytes,
                             el_error *err);
void el_image_feed_deinit(el_image_feed *feed);

/* Waits for the copy, which also keeps the host from running far ahead of the GPU. */
el_status el_image_feed_send(el_image_feed *feed, float *to, const el_images *images,
                             el_error *err);

#endif
