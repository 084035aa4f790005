/* Softmax cross-entropy for one sample, in double precision: it is a tiny part of a step. */
#ifndef EL_BACKEND_LOSS_H
#define EL_BACKEND_LOSS_H

#include <math.h>
#include <stdbool.h>

#include "common/base/machine.h"

/* What the loss reports, as indices into an array of floats. */
typedef enum {
    EL_SCORE_LOSS, /* the batch's mean cross-entropy; not finite if any logit is NaN */
    EL_SCORE_TOP1, /* how many samples' labels rank first; of equal logits, the lower class wins */
    EL_SCORE_TOP5,
    EL_SCORE_COUNT,
} el_score;

typedef struct {
    double normaliser; /* the logarithm of the sum of the logits' exponentials */
    double loss;
    size_t rank; /* how many classes come before the label */
} el_sample_score;

EL_DEVICE_FUNCTION el_sample_score el_score_sample(const float *logits, size_t classes,
                                                   size_t label, double smoothing)
{
    float largest = logits[0];
    size_t rank = 0;
    for (size_t c = 0; c < classes; c++) {
        if (logits[c] > largest) largest = logits[c];
        rank += c < label ? logits[c] >= logits[label] : logits[c] > logits[label];
    }
    double sum = 0;
    for (size_t c = 0; c < classes; c++)
        sum += exp((double)logits[c] - largest);
    double normaliser = largest + log(sum);
    el_sample_score score = {normaliser, normaliser - logits[label], rank};
    if (smoothing == 0) return score;
    double total = 0;
    for (size_t c = 0; c < classes; c++)
        total += logits[c];
    score.loss += smoothing * (logits[label] - total / (double)classes);
    return score;
}

/* The probability that a class should get. */
EL_DEVICE_FUNCTION double el_target_probability(bool is_label, size_t classes, double smoothing)
{
    return is_label * (1 - smoothing) + smoothing / (double)classes;
}

/* The mean loss's derivative by one logit. */
EL_DEVICE_FUNCTION float el_logit_gradient(float logit, double normaliser, double target,
                                           size_t batch)
{
    return (float)((exp(logit - normaliser) - target) / (double)batch);
}

EL_DEVICE_FUNCTION void el_total_scores(float *scores, const el_sample_score *samples, size_t batch)
{
    double loss = 0;
    size_t top1 = 0;
    size_t top5 = 0;
    for (size_t i = 0; i < batch; i++) {
        loss += samples[i].loss;
        if (isnan(samples[i].normaliser)) continue;
        top1 += samples[i].rank < 1;
        top5 += samples[i].rank < 5;
    }
    scores[EL_SCORE_LOSS] = (float)(loss / (double)batch);
    scores[EL_SCORE_TOP1] = (float)top1;
    scores[EL_SCORE_TOP5] = (float)top5;
}

#endif
