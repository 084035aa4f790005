/* The kernels that cuDNN and cuBLAS do not bring. */
#ifndef EL_BACKEND_CUDA_KERNELS_H
#define EL_BACKEND_CUDA_KERNELS_H

#include "trainer/backend/dropout.h"
#include "trainer/backend/loss.h"
#include "trainer/backend/update.h"
#include "trainer/backend/window.h"
#include "trainer/cuda/kernel.h"

/* ReLU and its gradient: copies the values whose gates are not zero or below, so a NaN passes. An
 * index for each value. */
typedef struct {
    float *out;
    const float *values, *gates;
} el_gate_args;

EL_DEVICE_FUNCTION void el_gate_at(const el_gate_args *a, size_t i)
{
    a->out[i] = a->gates[i] <= 0 ? 0 : a->values[i];
}

/* Dropout and its gradient. An index for each value. */
typedef struct {
    float *out;
    const float *values;
    float chance;
    uint64_t key;
} el_drop_args;

EL_DEVICE_FUNCTION void el_drop_at(const el_drop_args *a, size_t i)
{
    a->out[i] = el_drop_out(a->values[i], a->chance, a->key, i);
}

/* An index for each value. */
typedef struct {
    float *out;
    const float *left, *right;
} el_add_args;

EL_DEVICE_FUNCTION void el_add_at(const el_add_args *a, size_t i)
{
    a->out[i] = a->left[i] + a->right[i];
}

/* Copies runs of `length` values, whose starts lie a step apart. An index for each value. */
typedef struct {
    float *out;
    const float *values;
    size_t length, out_step, values_step;
} el_copy_runs_args;

EL_DEVICE_FUNCTION void el_copy_runs_at(const el_copy_runs_args *a, size_t i)
{
    size_t run = i / a->length;
    a->out[run * a->out_step + i % a->length] = a->values[run * a->values_step + i % a->length];
}

/* Average pooling and its gradient: each result gathers a rectangle from the other side, so no two
 * indices add into one place. An index for each value of `out`. */
typedef struct {
    float *out;          /* [planes, out_height, out_width] */
    const float *values; /* [planes, height, width] */
    size_t out_height, out_width, height, width;
    el_window down, across;
    bool forwards;
} el_average_args;

EL_DEVICE_FUNCTION void el_average_at(const el_average_args *a, size_t i)
{
    size_t x = i % a->out_width;
    size_t y = i / a->out_width % a->out_height;
    const float *plane = a->values + i / a->out_width / a->out_height * a->height * a->width;
    el_span rows = a->forwards ? el_window_inputs(a->down, y, a->height)
                               : el_window_outputs(a->down, y, a->height);
    el_span columns = a->forwards ? el_window_inputs(a->across, x, a->width)
                                  : el_window_outputs(a->across, x, a->width);
    float sum = 0;
    for (size_t row = rows.start; row < rows.end; row++)
        for (size_t column = columns.start; column < columns.end; column++)
            sum += plane[row * a->width + column];
    a->out[i] = sum / (float)(a->down.size * a->across.size);
}

/* The gradient through a batch norm whose statistics are fixed. An index for each value. */
typedef struct {
    float *out;
    const float *values;            /* [batch, channels, pixels] */
    const float *weight, *variance; /* [channels] */
    size_t channels, pixels;
    float epsilon;
} el_rescale_args;

EL_DEVICE_FUNCTION void el_rescale_at(const el_rescale_args *a, size_t i)
{
    size_t c = i / a->pixels % a->channels;
    a->out[i] = a->values[i] * a->weight[c] / sqrtf(a->variance[c] + a->epsilon);
}

/* An index for each value of `out`. */
typedef struct {
    float *out;       /* [rows, columns] */
    const float *row; /* [columns] */
    size_t columns;
} el_repeat_row_args;

EL_DEVICE_FUNCTION void el_repeat_row_at(const el_repeat_row_args *a, size_t i)
{
    a->out[i] = a->row[i % a->columns];
}

/* An index for each column. */
typedef struct {
    float *out;          /* [columns] */
    const float *values; /* [rows, columns] */
    size_t rows, columns;
} el_sum_rows_args;

EL_DEVICE_FUNCTION void el_sum_rows_at(const el_sum_rows_args *a, size_t column)
{
    float sum = 0;
    for (size_t row = 0; row < a->rows; row++)
        sum += a->values[row * a->columns + column];
    a->out[column] = sum;
}

/* Floats lie as [count, channels, pixels], and their bf16 copy as [count, pixels, channels]. */
typedef struct {
    size_t count, channels, pixels;
} el_planes;

/* An index converts a run of one pixel's channels, which fills 32 bytes of the copy, and the next
 * index takes the next pixel. So neither side wastes most of what it fetches from memory. */
enum { EL_RUN_CHANNELS = 16 };

static inline size_t el_run_count(el_planes planes)
{
    return planes.count * ((planes.channels + EL_RUN_CHANNELS - 1) / EL_RUN_CHANNELS) *
           planes.pixels;
}

typedef struct {
    size_t among_floats, in_copy, length;
} el_pixel_run;

EL_DEVICE_FUNCTION el_pixel_run el_pixel_run_at(el_planes p, size_t i)
{
    size_t runs = (p.channels + EL_RUN_CHANNELS - 1) / EL_RUN_CHANNELS;
    size_t pixel = i % p.pixels;
    size_t channel = i / p.pixels % runs * EL_RUN_CHANNELS;
    size_t start = i / p.pixels / runs * p.channels * p.pixels;
    size_t rest = p.channels - channel;
    el_pixel_run run = {start + channel * p.pixels + pixel, start + pixel * p.channels + channel,
                        rest < EL_RUN_CHANNELS ? rest : (size_t)EL_RUN_CHANNELS};
    return run;
}

/* To the nearest bf16, and from a tie to the even one. An index for each run. */
typedef struct {
    uint16_t *out;
    const float *values;
    el_planes planes;
} el_narrow_args;

EL_DEVICE_FUNCTION void el_narrow_at(const el_narrow_args *a, size_t i)
{
    el_pixel_run run = el_pixel_run_at(a->planes, i);
    for (size_t c = 0; c < run.length; c++) {
        float value = a->values[run.among_floats + c * a->planes.pixels];
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        /* The carry would turn the GPU's own NaN, whose fraction is all ones, into a zero. */
        bits = isnan(value) ? 0x7fc00000U : bits + 0x7fffU + (bits >> 16 & 1);
        a->out[run.in_copy + c] = (uint16_t)(bits >> 16);
    }
}

/* An index for each run. */
typedef struct {
    float *out;
    const uint16_t *values;
    el_planes planes;
} el_widen_args;

EL_DEVICE_FUNCTION void el_widen_at(const el_widen_args *a, size_t i)
{
    el_pixel_run run = el_pixel_run_at(a->planes, i);
    for (size_t c = 0; c < run.length; c++) {
        uint32_t bits = (uint32_t)a->values[run.in_copy + c] << 16;
        float value;
        memcpy(&value, &bits, sizeof value);
        a->out[run.among_floats + c * a->planes.pixels] = value;
    }
}

/* An index for each sample. */
typedef struct {
    el_sample_score *samples; /* [batch] */
    const float *logits;      /* [batch, classes] */
    const int32_t *labels;    /* [batch] */
    size_t classes;
    double smoothing;
} el_sample_loss_args;

EL_DEVICE_FUNCTION void el_sample_loss_at(const el_sample_loss_args *a, size_t i)
{
    a->samples[i] =
        el_score_sample(a->logits + i * a->classes, a->classes, (size_t)a->labels[i], a->smoothing);
}

/* An index for each logit. */
typedef struct {
    float *gradient;                /* [batch, classes] */
    const el_sample_score *samples; /* [batch] */
    const float *logits;            /* [batch, classes] */
    const int32_t *labels;          /* [batch] */
    size_t batch, classes;
    double smoothing;
} el_loss_gradient_args;

EL_DEVICE_FUNCTION void el_loss_gradient_at(const el_loss_gradient_args *a, size_t i)
{
    size_t sample = i / a->classes;
    double target = el_target_probability(i % a->classes == (size_t)a->labels[sample], a->classes,
                                          a->smoothing);
    a->gradient[i] =
        el_logit_gradient(a->logits[i], a->samples[sample].normaliser, target, a->batch);
}

/* One index. */
typedef struct {
    float *scores;                  /* [EL_SCORE_COUNT] */
    const el_sample_score *samples; /* [batch] */
    size_t batch;
} el_total_loss_args;

EL_DEVICE_FUNCTION void el_total_loss_at(const el_total_loss_args *a, size_t i)
{
    (void)i;
    el_total_scores(a->scores, a->samples, a->batch);
}

/* Clipping, weight decay, momentum and the update in one pass. An index for each weight. */
typedef struct {
    el_update update;
    el_sgd sgd;
} el_descend_args;

EL_DEVICE_FUNCTION void el_descend_at(const el_descend_args *a, size_t i)
{
    const el_update *u = &a->update;
    float gradient = u->gradient_scale * u->gradient[i];
    u->weights[i] = a->sgd.momentum == 0
                        ? el_sgd_plain(a->sgd, u->weights[i], gradient)
                        : el_sgd_with_momentum(a->sgd, u->weights[i], &u->first[i], gradient);
}

/* Likewise for AdamW. */
typedef struct {
    el_update update;
    el_adamw adamw;
} el_adapt_args;

EL_DEVICE_FUNCTION void el_adapt_at(const el_adapt_args *a, size_t i)
{
    const el_update *u = &a->update;
    u->weights[i] = el_adamw_step(a->adamw, u->weights[i], &u->first[i], &u->second[i],
                                  u->gradient_scale * u->gradient[i]);
}

/* An index for each channel. */
typedef struct {
    float *running;
    const float *measured;
} el_track_args;

EL_DEVICE_FUNCTION void el_track_at(const el_track_args *a, size_t i)
{
    a->running[i] = el_track_statistic(a->running[i], a->measured[i]);
}

/* An index for each of the EL_SQUARE_PARTS. */
typedef struct {
    double *parts;
    const float *values;
    size_t count;
} el_sum_squares_args;

EL_DEVICE_FUNCTION void el_sum_squares_at(const el_sum_squares_args *a, size_t part)
{
    double sum = 0;
    for (size_t i = part; i < a->count; i += EL_SQUARE_PARTS)
        sum += (double)a->values[i] * a->values[i];
    a->parts[part] = sum;
}

/* clang-format off */
#define EL_LAYER_KERNELS(X)                                                                        \
    X(gate) X(drop) X(add) X(copy_runs) X(average) X(rescale) X(repeat_row) X(sum_rows)            \
    X(sample_loss) X(loss_gradient) X(total_loss) X(descend) X(adapt) X(track) X(sum_squares)    \
    X(narrow) X(widen)
/* clang-format on */
EL_DECLARE_KERNELS(el_layer_program, EL_LAYER_KERNELS)

#endif
