/* Launchers that run the product's own kernel bodies on the host. A new kernel needs one function
 * here, NAME_reach, which states how many items each of its pointers must reach for `n` indices. */
#include "trainer/backend/cuda/kernels.h"
#include "trainer/core/sum/cuda/kernels.h"

#include "parts.h"

static const char *launcher; /* for messages */

/* Checks the range, and makes the pointer readable. */
#define REACH(pointer, items)                                                                      \
    ((pointer) = double_resolve_items(launcher, pointer, items, sizeof *(pointer),                 \
                                      __alignof__(*(pointer))))

static void check_indices(size_t n, size_t wanted)
{
    if (n != wanted)
        double_violation("launch", "%s: has %zu indices, and needs %zu", launcher, n, wanted);
}

static void gate_reach(el_gate_args *a, size_t n)
{
    REACH(a->out, n);
    REACH(a->values, n);
    REACH(a->gates, n);
}

static void drop_reach(el_drop_args *a, size_t n)
{
    REACH(a->out, n);
    REACH(a->values, n);
}

static void add_reach(el_add_args *a, size_t n)
{
    REACH(a->out, n);
    REACH(a->left, n);
    REACH(a->right, n);
}

static void copy_runs_reach(el_copy_runs_args *a, size_t n)
{
    size_t runs = n / a->length;
    check_indices(n, runs * a->length);
    REACH(a->out, (runs - 1) * a->out_step + a->length);
    REACH(a->values, (runs - 1) * a->values_step + a->length);
}

static void average_reach(el_average_args *a, size_t n)
{
    size_t planes = n / (a->out_height * a->out_width);
    check_indices(n, planes * a->out_height * a->out_width);
    REACH(a->out, n);
    REACH(a->values, planes * a->height * a->width);
}

static void rescale_reach(el_rescale_args *a, size_t n)
{
    REACH(a->out, n);
    REACH(a->values, n);
    REACH(a->weight, a->channels);
    REACH(a->variance, a->channels);
}

static void repeat_row_reach(el_repeat_row_args *a, size_t n)
{
    REACH(a->out, n);
    REACH(a->row, a->columns);
}

static void sum_rows_reach(el_sum_rows_args *a, size_t n)
{
    check_indices(n, a->columns);
    REACH(a->out, n);
    REACH(a->values, a->rows * a->columns);
}

static size_t check_runs(el_planes planes, size_t n)
{
    check_indices(n, el_run_count(planes));
    return planes.count * planes.channels * planes.pixels;
}

static void narrow_reach(el_narrow_args *a, size_t n)
{
    size_t count = check_runs(a->planes, n);
    REACH(a->out, count);
    REACH(a->values, count);
}

static void widen_reach(el_widen_args *a, size_t n)
{
    size_t count = check_runs(a->planes, n);
    REACH(a->out, count);
    REACH(a->values, count);
}

static void sample_loss_reach(el_sample_loss_args *a, size_t n)
{
    REACH(a->samples, n);
    REACH(a->logits, n * a->classes);
    REACH(a->labels, n);
}

static void loss_gradient_reach(el_loss_gradient_args *a, size_t n)
{
    check_indices(n, a->batch * a->classes);
    REACH(a->gradient, n);
    REACH(a->samples, a->batch);
    REACH(a->logits, n);
    REACH(a->labels, a->batch);
}

static void total_loss_reach(el_total_loss_args *a, size_t n)
{
    check_indices(n, 1);
    REACH(a->scores, EL_SCORE_COUNT);
    REACH(a->samples, a->batch);
}

static void update_reach(el_update *u, size_t n, int averages)
{
    REACH(u->weights, n);
    if (averages > 0) REACH(u->first, n);
    if (averages > 1) REACH(u->second, n);
    REACH(u->gradient, n);
}

static void descend_reach(el_descend_args *a, size_t n)
{
    update_reach(&a->update, n, a->sgd.momentum != 0);
}

static void adapt_reach(el_adapt_args *a, size_t n)
{
    update_reach(&a->update, n, 2);
}

static void track_reach(el_track_args *a, size_t n)
{
    REACH(a->running, n);
    REACH(a->measured, n);
}

static void sum_squares_reach(el_sum_squares_args *a, size_t n)
{
    check_indices(n, EL_SQUARE_PARTS);
    REACH(a->parts, n);
    REACH(a->values, a->count);
}

static void accumulate_reach(el_accumulate_args *a, size_t n)
{
    check_indices(n, a->stride);
    REACH(a->sums.low, a->count);
    REACH(a->sums.high, a->count);
    REACH(a->values, a->count);
    REACH(a->peak, 1);
}

static void find_peak_reach(el_find_peak_args *a, size_t n)
{
    check_indices(n, a->stride);
    REACH(a->peak, 1);
    REACH(a->values, a->count);
}

static void checksum_reach(el_checksum_args *a, size_t n)
{
    check_indices(n, a->stride);
    REACH(a->total, 1);
    REACH(a->memory, a->bytes);
}

static void to_float_reach(el_to_float_args *a, size_t n)
{
    REACH(a->out, n);
    REACH(a->sums, n);
}

static void words_to_float_reach(el_words_to_float_args *a, size_t n)
{
    REACH(a->out, n);
    REACH(a->sums.low, n);
    if (a->sums.high) REACH(a->sums.high, n);
}

static void join_words_reach(el_join_words_args *a, size_t n)
{
    REACH(a->out, n);
    REACH(a->sums.low, n);
    REACH(a->sums.high, n);
}

static void count_values_reach(el_count_values_args *a, size_t n)
{
    check_indices(n, a->stride);
    REACH(a->nonzero, 1);
    REACH(a->small, 1);
    REACH(a->values, a->count);
}

/* Each kernel runs forwards and backwards in turn, so that indices which depend on each other give
 * different results. */
#define DEFINE_LAUNCHER(name)                                                                      \
    typedef struct {                                                                               \
        el_##name##_args args;                                                                     \
        size_t count;                                                                              \
    } name##_launch;                                                                               \
                                                                                                   \
    static bool run_##name(void *data)                                                             \
    {                                                                                              \
        static bool backwards;                                                                     \
        name##_launch *l = data;                                                                   \
        launcher = "el_launch_" #name;                                                             \
        name##_reach(&l->args, l->count);                                                          \
        for (size_t i = 0; i < l->count; i++)                                                      \
            el_##name##_at(&l->args, backwards ? l->count - 1 - i : i);                            \
        backwards = !backwards;                                                                    \
        return true;                                                                               \
    }                                                                                              \
                                                                                                   \
    static cudaError_t launch_##name(cudaStream_t stream, const void *args, size_t count)          \
    {                                                                                              \
        const char *call = "el_launch_" #name;                                                     \
        cudaError_t status = double_start_work(call, stream);                                      \
        if (status != cudaSuccess) return double_finish(status);                                   \
        name##_launch l = {*(const el_##name##_args *)args, count};                                \
        el_##name##_args checked = l.args;                                                         \
        launcher = call;                                                                           \
        name##_reach(&checked, count);                                                             \
        double_enqueue(stream, &(double_work){call, run_##name, &l, sizeof l, false});             \
        return double_finish(cudaSuccess);                                                         \
    }

EL_LAYER_KERNELS(DEFINE_LAUNCHER)
EL_SUM_KERNELS(DEFINE_LAUNCHER)

const double_kernel *double_find_kernel(const char *name)
{
#define LIST(name) {EL_KERNEL_NAME(name) sizeof(el_##name##_args), launch_##name},
    static const double_kernel kernels[] = {EL_LAYER_KERNELS(LIST) EL_SUM_KERNELS(LIST)};
    for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++)
        if (strcmp(kernels[i].name, name) == 0) return &kernels[i];
    return NULL;
}
