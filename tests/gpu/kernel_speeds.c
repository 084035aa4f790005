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

enum { CHANNELS = 256, SIDE = 56, PIXELS = SIDE * SIDE, CLASSES = 1000, FOLDED = 128, BUFFERS = 4 };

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

/* Activations in bf16, which take 2 bytes a value. */
static el_matrix matrix_of(const bench *b, size_t rows_per_index)
{
    uint32_t rows = (uint32_t)(b->images * PIXELS);
    return (el_matrix){rows, CHANNELS, (uint32_t)(rows / rows_per_index), true};
}

static el_matrix streamed(const bench *b)
{
    return matrix_of(b, 16);
}

static el_matrix summed(const bench *b)
{
    return matrix_of(b, EL_MAX(b->images * PIXELS / 4096, 32));
}

static el_parts parts_of(const bench *b)
{
    return (el_parts){D, summed(b).parts, CHANNELS};
}

static el_norm_tensors norm_of(const bench *b)
{
    return (el_norm_tensors){C, C, C, C, 1e-5F};
}

static work scale_case(const bench *b, el_scale_args *out)
{
    *out = (el_scale_args){A, B,      (uint32_t)N, (uint32_t)N / EL_SCALED_PER_INDEX,
                           3, PIXELS, {0},         {1, 1, 1}};
    return (work){out->stride, 5 * N};
}

static work reorder_case(const bench *b, el_reorder_args *out)
{
    *out = (el_reorder_args){B, A, (uint32_t)b->images, CHANNELS, PIXELS, .last_bf16 = true};
    return (work){el_reorder_indices(out), 6 * N};
}

static work copy_channels_case(const bench *b, el_copy_channels_args *out)
{
    *out = (el_copy_channels_args){streamed(b), A, B, 2 * CHANNELS, 0, true};
    return (work){el_matrix_indices(out->m), 4 * N};
}

static work gate_case(const bench *b, el_gate_args *out)
{
    *out = (el_gate_args){streamed(b), A, B, C};
    return (work){el_matrix_indices(out->m), 6 * N};
}

static work add_case(const bench *b, el_add_args *out)
{
    *out = (el_add_args){streamed(b), A, B, C};
    return (work){el_matrix_indices(out->m), 6 * N};
}

static work add_bias_case(const bench *b, el_add_bias_args *out)
{
    *out = (el_add_bias_args){streamed(b), A, B};
    return (work){el_matrix_indices(out->m), 4 * N};
}

static work drop_case(const bench *b, el_drop_args *out)
{
    *out = (el_drop_args){streamed(b), A, B, C, PIXELS, 0.5F};
    return (work){el_matrix_indices(out->m), 4 * N};
}

/* As after ResNet-50's stem, from the large side to the small one or back. */
static work pool_case(const bench *b, el_pool_args *out, bool forwards)
{
    const el_window window = {3, 2, 1};
    uint32_t to = forwards ? SIDE / 2 : SIDE;
    uint32_t from = forwards ? SIDE : SIDE / 2;
    uint32_t rows = (uint32_t)b->images * to * to;
    *out = (el_pool_args){{rows, CHANNELS, rows, true},
                          A,
                          B,
                          forwards ? NULL : C,
                          to,
                          to,
                          from,
                          from,
                          window,
                          window,
                          forwards};
    return (work){el_matrix_indices(out->m), 2 * N + N / 2 + (forwards ? 0 : N)};
}
#define average_case(b, out) pool_case(b, out, true)
#define pick_case(b, out) pool_case(b, out, true)
#define pass_to_picked_case(b, out) pool_case(b, out, false)

static work sum_moments_case(const bench *b, el_sum_moments_args *out)
{
    *out = (el_sum_moments_args){summed(b), B, parts_of(b)};
    return (work){el_matrix_indices(out->m), 2 * N};
}
#define sum_columns_case sum_moments_case

static work fold_case(const bench *b, el_fold_args *out)
{
    *out = (el_fold_args){{A, FOLDED, CHANNELS}, parts_of(b)};
    return (work){(size_t)2 * FOLDED * CHANNELS,
                  (size_t)8 * CHANNELS * (out->parts.count + FOLDED)};
}

static work finish_moments_case(const bench *b, el_finish_moments_args *out)
{
    *out = (el_finish_moments_args){summed(b), B, {D, FOLDED, CHANNELS}, A, C, A, C};
    return (work){CHANNELS, (size_t)8 * FOLDED * CHANNELS};
}

static work normalise_case(const bench *b, el_normalise_args *out)
{
    *out = (el_normalise_args){streamed(b), norm_of(b), A, B, D, NULL, true};
    return (work){el_matrix_indices(out->m), 6 * N};
}

static work sum_gradients_case(const bench *b, el_sum_gradients_args *out)
{
    *out = (el_sum_gradients_args){
        summed(b), {norm_of(b), A, .input = B, .rectifies = true}, parts_of(b)};
    return (work){el_matrix_indices(out->m), 4 * N};
}

static work finish_gradients_case(const bench *b, el_finish_gradients_args *out)
{
    *out = (el_finish_gradients_args){{D, FOLDED, CHANNELS}, A, B, C, 1e-5F};
    return (work){CHANNELS, (size_t)8 * FOLDED * CHANNELS};
}

static work pass_back_case(const bench *b, el_pass_back_args *out)
{
    *out =
        (el_pass_back_args){streamed(b), {norm_of(b), D, .input = B, .rectifies = true}, A, C, C};
    return (work){el_matrix_indices(out->m), 6 * N};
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

static work sum_squares_case(const bench *b, el_sum_squares_args *out)
{
    *out = (el_sum_squares_args){A, B, N};
    return (work){EL_SQUARE_PARTS, 4 * N};
}

static work find_peak_case(const bench *b, el_find_peak_args *out)
{
    *out = (el_find_peak_args){A, B, N, N / EL_VALUES_PER_INDEX};
    return (work){out->stride, 4 * N};
}

/* For a table of one row, with that many items. */
static size_t one_row(el_table *table, size_t items, size_t per_block)
{
    *table = (el_table){1, {(uint32_t)(items / per_block)}};
    return (size_t)table->ends[0] * EL_BLOCK_THREADS;
}

static work update_case(const bench *b, el_update_args *out)
{
    out->rows[0] = (el_update){A, B, C,        D,
                               N, 1, EL_ADAMW, .adamw = {1, 0.1F, 0.999F, 0.001F, 1e-3F, 1, 1e-8F}};
    return (work){one_row(&out->table, N, EL_ITEMS_PER_BLOCK_update), 28 * N};
}

static work accumulate_case(const bench *b, el_accumulate_args *out)
{
    out->rows[0] = (el_addition){{A, B}, C, N, 1024, D, 1};
    return (work){one_row(&out->table, N, EL_ITEMS_PER_BLOCK_accumulate), 12 * N};
}

static work convert_case(const bench *b, el_convert_args *out)
{
    out->rows[0] = (el_conversion){EL_WORDS_TO_FLOAT, A, B, NULL, N, 1};
    return (work){one_row(&out->table, N, EL_ITEMS_PER_BLOCK_convert), 8 * N};
}

static work count_values_case(const bench *b, el_count_values_args *out)
{
    out->rows[0] = (el_counting){A, C, B, N, 1};
    return (work){one_row(&out->table, N, EL_ITEMS_PER_BLOCK_count_values), 4 * N};
}

static work checksum_case(const bench *b, el_checksum_args *out)
{
    out->rows[0] = (el_hashing){A, B, 4 * N, 1};
    return (work){one_row(&out->table, 4 * N, EL_ITEMS_PER_BLOCK_checksum), 4 * N};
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
        el_##name##_args args = {0};                                                               \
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
