/* Usage: kernel_speeds IMAGES
 *
 * Times each of our kernels on as many values as ResNet-50's largest activations have for that
 * batch, and prints gpu-check's figures. The bytes are those that a kernel must read and write. */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/backend/cuda/kernels.h"
#include "trainer/core/sum/cuda/kernels.h"
#include "trainer/cuda/queue.h"

enum { CHANNELS = 256, SIDE = 56, PIXELS = SIDE * SIDE, CLASSES = 1000, BUFFERS = 4 };

typedef struct {
    el_cuda_gpu gpu;
    el_cuda_queue queue;
    size_t images, values;
    void *buffers[BUFFERS]; /* of 8 bytes a value */
    void *zeros;            /* as labels */
} bench;

/* Each NAME_case fills in a kernel's arguments. */
typedef struct {
    size_t indices, bytes;
} work;

#define A (b->buffers[0])
#define B (b->buffers[1])
#define C (b->buffers[2])
#define D (b->buffers[3])
#define N (b->values)

static work gate_case(const bench *b, el_gate_args *out)
{
    *out = (el_gate_args){A, B, C};
    return (work){N, 12 * N};
}

static work drop_case(const bench *b, el_drop_args *out)
{
    *out = (el_drop_args){A, B, 0.5F, 1};
    return (work){N, 8 * N};
}

static work add_case(const bench *b, el_add_args *out)
{
    *out = (el_add_args){A, B, C};
    return (work){N, 12 * N};
}

static work copy_runs_case(const bench *b, el_copy_runs_args *out)
{
    size_t length = N / b->images;
    *out = (el_copy_runs_args){A, B, length, 2 * length, length};
    return (work){N, 8 * N};
}

static work average_case(const bench *b, el_average_args *out)
{
    const el_window halving = {.size = 2, .stride = 2};
    *out = (el_average_args){A, B, SIDE / 2, SIDE / 2, SIDE, SIDE, halving, halving, true};
    return (work){N / 4, 5 * N};
}

static work rescale_case(const bench *b, el_rescale_args *out)
{
    *out = (el_rescale_args){A, B, C, D, CHANNELS, PIXELS, 1e-5F};
    return (work){N, 8 * N};
}

static work repeat_row_case(const bench *b, el_repeat_row_args *out)
{
    *out = (el_repeat_row_args){A, B, CLASSES};
    return (work){b->images * CLASSES, 4 * b->images * CLASSES};
}

static work sum_rows_case(const bench *b, el_sum_rows_args *out)
{
    *out = (el_sum_rows_args){A, B, b->images, CLASSES};
    return (work){CLASSES, 4 * b->images * CLASSES};
}

static work sample_loss_case(const bench *b, el_sample_loss_args *out)
{
    *out = (el_sample_loss_args){A, B, b->zeros, CLASSES, 0};
    return (work){b->images, 4 * b->images * CLASSES};
}

static work loss_gradient_case(const bench *b, el_loss_gradient_args *out)
{
    *out = (el_loss_gradient_args){A, b->zeros, B, b->zeros, b->images, CLASSES, 0};
    return (work){b->images * CLASSES, 8 * b->images * CLASSES};
}

static work total_loss_case(const bench *b, el_total_loss_args *out)
{
    *out = (el_total_loss_args){A, b->zeros, b->images};
    return (work){1, b->images * sizeof(el_sample_score)};
}

static work descend_case(const bench *b, el_descend_args *out)
{
    *out = (el_descend_args){{A, C, NULL, B, N, 1}, {.rate = 0.1F, .momentum = 0.9F}};
    return (work){N, 20 * N};
}

static work adapt_case(const bench *b, el_adapt_args *out)
{
    *out = (el_adapt_args){{A, C, D, B, N, 1}, {1, 0.1F, 0.999F, 0.001F, 0.001F, 1, 1e-8F}};
    return (work){N, 28 * N};
}

static work track_case(const bench *b, el_track_args *out)
{
    *out = (el_track_args){A, B};
    return (work){N, 12 * N};
}

static work sum_squares_case(const bench *b, el_sum_squares_args *out)
{
    *out = (el_sum_squares_args){A, B, N};
    return (work){EL_SQUARE_PARTS, 4 * N};
}

static work narrow_case(const bench *b, el_narrow_args *out)
{
    *out = (el_narrow_args){A, B, {b->images, CHANNELS, PIXELS}};
    return (work){el_run_count(out->planes), 6 * N};
}

static work widen_case(const bench *b, el_widen_args *out)
{
    *out = (el_widen_args){A, B, {b->images, CHANNELS, PIXELS}};
    return (work){el_run_count(out->planes), 6 * N};
}

static work accumulate_case(const bench *b, el_accumulate_args *out)
{
    *out = (el_accumulate_args){{A, C}, B, D, N, N / EL_VALUES_PER_THREAD, 1};
    return (work){out->stride, 12 * N};
}

static work find_peak_case(const bench *b, el_find_peak_args *out)
{
    *out = (el_find_peak_args){A, B, N, N / EL_VALUES_PER_THREAD};
    return (work){out->stride, 4 * N};
}

static work to_float_case(const bench *b, el_to_float_args *out)
{
    *out = (el_to_float_args){A, B, 1};
    return (work){N, 12 * N};
}

static work words_to_float_case(const bench *b, el_words_to_float_args *out)
{
    *out = (el_words_to_float_args){A, {.low = B}, 1};
    return (work){N, 8 * N};
}

static work join_words_case(const bench *b, el_join_words_args *out)
{
    *out = (el_join_words_args){A, {B, C}};
    return (work){N, 16 * N};
}

static work count_values_case(const bench *b, el_count_values_args *out)
{
    *out = (el_count_values_args){A, C, B, N, N / EL_COUNTED_VALUES_PER_THREAD, 1};
    return (work){out->stride, 4 * N};
}

static work checksum_case(const bench *b, el_checksum_args *out)
{
    *out = (el_checksum_args){A, B, 4 * N, 4 * N / EL_CHECKSUM_BYTES_PER_THREAD, 1};
    return (work){out->stride, 4 * N};
}

/* Zeros would flatter a GPU, which then draws less power, and take other branches. */
static el_status fill(const bench *b, el_error *err)
{
    for (size_t i = 0; i < BUFFERS; i++)
        EL_CUDA_TRY(el_cuda_fill(b->queue.stream, b->buffers[i], 0x3c, 8 * N), "filling");
    return EL_OK;
}

static el_status print(const char *name, work each, double seconds, el_error *err)
{
    if (printf("figure: %.1f GB/s %s, %.0f us\n", (double)each.bytes / seconds / 1e9, name,
               seconds * 1e6) < 0)
        return el_fail_errno(err, EL_IO, "cannot write");
    return EL_OK;
}

/* The first launch warms up, and is not timed. */
#define DEFINE_TIMER(name)                                                                         \
    static el_status time_##name(const bench *b, el_error *err)                                    \
    {                                                                                              \
        el_##name##_args args;                                                                     \
        work each = name##_case(b, &args);                                                         \
        int repeats = b->images > 1 ? 20 : 1;                                                      \
        EL_TRY(fill(b, err));                                                                      \
        EL_CUDA_TRY(el_launch_##name(&b->queue, &args, each.indices), "launching " #name);         \
        EL_TRY(el_cuda_wait(&b->queue, err));                                                      \
        double began = el_now_seconds();                                                           \
        for (int i = 0; i < repeats; i++)                                                          \
            EL_CUDA_TRY(el_launch_##name(&b->queue, &args, each.indices), "timing " #name);        \
        EL_TRY(el_cuda_wait(&b->queue, err));                                                      \
        return print(#name, each, (el_now_seconds() - began) / repeats, err);                      \
    }
EL_SUM_KERNELS(DEFINE_TIMER)
EL_LAYER_KERNELS(DEFINE_TIMER)

static el_status time_all(bench *b, el_error *err)
{
    EL_TRY(el_cuda_gpu_init(&b->gpu, 0, &el_sum_program, err));
    EL_TRY(el_cuda_stream_create(&b->queue.stream, err));
    for (size_t i = 0; i < BUFFERS; i++)
        EL_TRY(el_cuda_allocate(&b->queue, 8 * N, &b->buffers[i], err));
    EL_TRY(el_cuda_allocate(&b->queue, b->images * sizeof(el_sample_score), &b->zeros, err));
#define TIME(name) EL_TRY(time_##name(b, err));
    EL_SUM_KERNELS(TIME)
    el_cuda_gpu_deinit(&b->gpu);
    EL_TRY(el_cuda_gpu_init(&b->gpu, 0, &el_layer_program, err));
    EL_LAYER_KERNELS(TIME)
    return EL_OK;
}

int main(int argc, char **argv)
{
    el_error err;
    int64_t images;
    if (argc != 2 || !el_parse_integer(argv[1], &images) || images < 1 || images > 1024) {
        el_error_set(&err, EL_INVALID, "usage: kernel_speeds IMAGES, from 1 to 1024");
        return el_report_error(&err);
    }
    bench b = {.images = (size_t)images, .values = (size_t)images * CHANNELS * PIXELS};
    b.queue.gpu = &b.gpu;
    el_status status = time_all(&b, &err);
    for (size_t i = 0; i < BUFFERS; i++)
        el_cuda_release(&b.queue, b.buffers[i]);
    el_cuda_release(&b.queue, b.zeros);
    el_cuda_stream_destroy(b.queue.stream);
    el_cuda_gpu_deinit(&b.gpu);
    return status == EL_OK ? EXIT_SUCCESS : el_report_error(&err);
}
