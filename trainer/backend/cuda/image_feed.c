#include "trainer/backend/cuda/image_feed.h"

#include "trainer/backend/cuda/kernels.h"

el_status el_image_feed_init(el_image_feed *feed, el_cuda_queue compute, size_t batch_bytes,
                             el_error *err)
{
    *feed = (el_image_feed){.compute = compute, .buffer_bytes = batch_bytes};
    if (batch_bytes == 0) return EL_OK;
    EL_TRY(el_cuda_stream_create(&feed->stream, err));
    EL_TRY(el_cuda_event_create(&feed->arrived, err));
    for (size_t i = 0; i < EL_FEED_BUFFERS; i++) {
        EL_TRY(el_cuda_event_create(&feed->emptied[i], err));
        EL_TRY(el_cuda_allocate(&compute, batch_bytes, &feed->buffers[i], err));
    }
    /* Or the zeroing of the buffers could land on top of the first images. */
    return el_cuda_wait(&compute, err);
}

void el_image_feed_deinit(el_image_feed *feed)
{
    el_cuda_stream_destroy(feed->stream);
    el_cuda_event_destroy(feed->arrived);
    for (size_t i = 0; i < EL_FEED_BUFFERS; i++) {
        el_cuda_release(&feed->compute, feed->buffers[i]);
        el_cuda_event_destroy(feed->emptied[i]);
    }
}

static el_cu_result unpack(const el_cuda_queue *compute, float *to, const void *from,
                           const el_images *images)
{
    size_t count = images->batch * el_shape_count(images->shape);
    if (!images->scale) return el_cuda_copy(compute->stream, to, from, count * sizeof *to);
    el_scale_args args = {.out = to,
                          .bytes = from,
                          .count = (uint32_t)count,
                          .stride = (uint32_t)((count - 1) / EL_SCALED_PER_INDEX + 1),
                          .channels = (uint32_t)images->shape.channels,
                          .pixels = (uint32_t)(images->shape.height * images->shape.width)};
    _Static_assert(sizeof args.mean == sizeof images->scale->mean, "as many channels");
    memcpy(args.mean, images->scale->mean, sizeof args.mean);
    memcpy(args.std, images->scale->std, sizeof args.std);
    return el_launch_scale(compute, &args, args.stride);
}

el_status el_image_feed_send(el_image_feed *feed, float *to, const el_images *images, el_error *err)
{
    const char *doing = "uploading images";
    size_t bytes = images->batch * el_shape_count(images->shape) * (images->scale ? 1 : sizeof *to);
    size_t turn = feed->batches++ % EL_FEED_BUFFERS;
    EL_ASSERT(bytes > 0 && bytes <= feed->buffer_bytes);
    EL_CUDA_TRY(cuStreamWaitEvent(feed->stream, feed->emptied[turn], 0), doing);
    EL_CUDA_TRY(el_cuda_copy(feed->stream, feed->buffers[turn], images->values, bytes), doing);
    EL_CUDA_TRY(cuEventRecord(feed->arrived, feed->stream), doing);
    EL_CUDA_TRY(cuEventSynchronize(feed->arrived), doing);
    EL_CUDA_TRY(unpack(&feed->compute, to, feed->buffers[turn], images), doing);
    return el_cuda_check(cuEventRecord(feed->emptied[turn], feed->compute.stream), doing, err);
}
