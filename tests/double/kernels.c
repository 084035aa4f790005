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

/* The same for a pointer that may be NULL, and for a tensor that is both read and written. */
#define REACH_ANY(pointer, items) ((pointer) ? REACH(pointer, items) : NULL)
#define REACH_BOTH(pointer, items)                                                                 \
    ((void)double_resolve(launcher, pointer, (items) * sizeof *(pointer)), REACH(pointer, items))

/* Activations, or NULL. A kernel may move them 16 bytes at a time. */
static void *reach_values(const void *values, size_t count, bool bf16)
{
    if (!values) return NULL;
    return double_resolve_items(launcher, values, count, bf16 ? sizeof(uint16_t) : sizeof(float),
                                16);
}
#define REACH_MATRIX(pointer, m)                                                                   \
    ((pointer) = reach_values(pointer, (size_t)(m).rows * (m).columns, (m).bf16))
#define REACH_FLOATS(pointer, count) ((pointer) = reach_values(pointer, count, false))

static void check_indices(size_t n, size_t wanted)
{
    if (n != wanted)
        double_violation("launch", "%s: has %zu indices, and needs %zu", launcher, n, wanted);
}

static void check_matrix(el_matrix m, size_t n)
{
    check_indices(n, el_matrix_indices(m));
    if (m.parts == 0 || m.parts > m.rows)
        double_violation("launch", "%s: %u parts of %u rows", launcher, m.parts, m.rows);
}

static void scale_reach(el_scale_args *a, size_t n)
{
    check_indices(n, a->stride);
    REACH(a->out, a->count);
    REACH(a->bytes, a->count);
}

static void reorder_reach(el_reorder_args *a, size_t n)
{
    size_t count = (size_t)a->count * a->channels * a->pixels;
    check_indices(n, el_reorder_indices(a));
    a->plain = reach_values(a->plain, count, a->plain_bf16);
    a->channels_last = reach_values(a->channels_last, count, a->last_bf16);
}

static void copy_channels_reach(el_copy_channels_args *a, size_t n)
{
    check_matrix(a->m, n);
    REACH_MATRIX(a->part, a->m);
    a->whole = reach_values(a->whole, (size_t)a->m.rows * a->whole_columns, a->m.bf16);
}

static void gate_reach(el_gate_args *a, size_t n)
{
    check_matrix(a->m, n);
    REACH_MATRIX(a->out, a->m);
    REACH_MATRIX(a->values, a->m);
    REACH_MATRIX(a->gates, a->m);
}

static void add_reach(el_add_args *a, size_t n)
{
    check_matrix(a->m, n);
    REACH_MATRIX(a->out, a->m);
    REACH_MATRIX(a->left, a->m);
    REACH_MATRIX(a->right, a->m);
}

static void add_bias_reach(el_add_bias_args *a, size_t n)
{
    void *written = a->values;
    check_matrix(a->m, n);
    REACH_MATRIX(written, a->m);
    REACH_MATRIX(a->values, a->m);
    REACH_FLOATS(a->bias, a->m.columns);
}

static void drop_reach(el_drop_args *a, size_t n)
{
    check_matrix(a->m, n);
    REACH_MATRIX(a->out, a->m);
    REACH_MATRIX(a->values, a->m);
    REACH(a->key, 1);
}

static void average_reach(el_pool_args *a, size_t n)
{
    size_t others = (size_t)a->m.rows / a->out_height / a->out_width * a->height * a->width;
    check_matrix(a->m, n);
    check_indices(a->m.parts, a->m.rows);
    REACH_MATRIX(a->out, a->m);
    a->values = reach_values(a->values, others * a->m.columns, a->m.bf16);
    REACH_FLOATS(a->winners, (a->forwards ? a->m.rows : others) * a->m.columns);
}
#define pick_reach average_reach
#define pass_to_picked_reach average_reach

static void parts_reach(el_parts *parts)
{
    REACH_FLOATS(parts->values, (size_t)parts->count * 2 * parts->columns);
}

static void fold_reach(el_fold_args *a, size_t n)
{
    check_indices(n, (size_t)a->out.count * 2 * a->out.columns);
    parts_reach(&a->out);
    parts_reach(&a->parts);
}

static void sum_moments_reach(el_sum_moments_args *a, size_t n)
{
    check_matrix(a->m, n);
    check_indices(a->parts.count, a->m.parts);
    REACH_MATRIX(a->input, a->m);
    parts_reach(&a->parts);
}
#define sum_columns_reach sum_moments_reach

static void finish_moments_reach(el_finish_moments_args *a, size_t n)
{
    check_indices(n, a->m.columns);
    a->input = reach_values(a->input, n, a->m.bf16);
    parts_reach(&a->parts);
    REACH(a->mean, n);
    REACH(a->variance, n);
    REACH(a->mean_again, n);
    REACH(a->unbiased_variance, n);
}

static void norm_tensors_reach(el_norm_tensors *t, el_matrix m)
{
    REACH_FLOATS(t->mean, m.columns);
    REACH_FLOATS(t->variance, m.columns);
    REACH_FLOATS(t->weight, m.columns);
    REACH_FLOATS(t->bias, m.columns);
}

static void normalise_reach(el_normalise_args *a, size_t n)
{
    check_matrix(a->m, n);
    norm_tensors_reach(&a->tensors, a->m);
    REACH_MATRIX(a->out, a->m);
    REACH_MATRIX(a->input, a->m);
    REACH_MATRIX(a->addend, a->m);
    REACH_ANY(a->gates, (size_t)a->m.rows * el_packs_in(a->m.columns));
}

static void norm_return_reach(el_norm_return *r, el_matrix m)
{
    norm_tensors_reach(&r->tensors, m);
    REACH_MATRIX(r->gradient, m);
    REACH_MATRIX(r->more_gradient, m);
    REACH_MATRIX(r->input, m);
    REACH_ANY(r->gates, (size_t)m.rows * el_packs_in(m.columns));
    REACH_MATRIX(r->gated, m);
}

static void sum_gradients_reach(el_sum_gradients_args *a, size_t n)
{
    check_matrix(a->m, n);
    check_indices(a->parts.count, a->m.parts);
    norm_return_reach(&a->from, a->m);
    parts_reach(&a->parts);
}

static void finish_gradients_reach(el_finish_gradients_args *a, size_t n)
{
    check_indices(n, a->parts.columns);
    parts_reach(&a->parts);
    REACH(a->bias_gradient, n);
    REACH_ANY(a->weight_gradient, n);
    REACH_ANY(a->variance, n);
}

static void pass_back_reach(el_pass_back_args *a, size_t n)
{
    check_matrix(a->m, n);
    norm_return_reach(&a->from, a->m);
    REACH_MATRIX(a->out, a->m);
    REACH_FLOATS(a->bias_gradient, a->m.columns);
    REACH_FLOATS(a->weight_gradient, a->m.columns);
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

static void sum_squares_reach(el_sum_squares_args *a, size_t n)
{
    check_indices(n, EL_SQUARE_PARTS);
    REACH(a->parts, n);
    REACH(a->values, a->count);
}

static void find_peak_reach(el_find_peak_args *a, size_t n)
{
    check_indices(n, a->stride);
    REACH(a->peak, 1);
    REACH(a->values, a->count);
}

/* Defines NAME_reach from NAME_row_reach. */
#define TABLE_REACH(name)                                                                          \
    static void name##_reach(el_##name##_args *a, size_t n)                                        \
    {                                                                                              \
        check_indices(n, (size_t)a->table.ends[a->table.count - 1] * EL_BLOCK_THREADS);            \
        for (size_t row = 0; row < a->table.count; row++)                                          \
            name##_row_reach(&a->rows[row]);                                                       \
    }

static void update_row_reach(el_update *u)
{
    REACH_BOTH(u->weights, u->count);
    if (u->rule == EL_ADAMW || (u->rule == EL_SGD && u->sgd.momentum != 0))
        REACH_BOTH(u->first, u->count);
    if (u->rule == EL_ADAMW) REACH_BOTH(u->second, u->count);
    REACH(u->gradient, u->count);
}
TABLE_REACH(update)

/* The high words are seldom touched, but count in full. */
static void accumulate_row_reach(el_addition *a)
{
    REACH_BOTH(a->sums.low, a->count);
    REACH(a->sums.high, a->count);
    REACH(a->values, a->count);
    REACH(a->peak, 1);
}
TABLE_REACH(accumulate)

static void convert_row_reach(el_conversion *c)
{
    size_t out_bytes = c->kind == EL_JOIN_WORDS ? sizeof(int64_t) : sizeof(float);
    size_t in_bytes = c->kind == EL_SUMS_TO_FLOAT ? sizeof(int64_t) : sizeof(uint32_t);
    c->out = double_resolve_items(launcher, c->out, c->count, out_bytes, out_bytes);
    c->in = double_resolve_items(launcher, c->in, c->count, in_bytes, in_bytes);
    REACH_ANY(c->high, c->count);
}
TABLE_REACH(convert)

static void count_values_row_reach(el_counting *c)
{
    REACH(c->nonzero, 1);
    REACH(c->small, 1);
    REACH(c->values, c->count);
}
TABLE_REACH(count_values)

static void checksum_row_reach(el_hashing *h)
{
    REACH(h->total, 1);
    REACH(h->memory, h->count);
}
TABLE_REACH(checksum)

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
        double_enqueue_computing(stream, &(double_work){call, run_##name, &l, sizeof l, false},    \
                                 0);                                                               \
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
