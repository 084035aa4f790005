/* The kernels of the loss. */
#ifndef EL_BACKEND_CUDA_KERNELS_LOSS_H
#define EL_BACKEND_CUDA_KERNELS_LOSS_H

#include "trainer/backend/loss.h"
#include "trainer/cuda/kernel.h"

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

#endif
