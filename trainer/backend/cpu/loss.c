#include "trainer/backend/cpu/ops.h"

void el_cpu_loss(const el_loss *loss)
{
    size_t classes = loss->classes;
    for (size_t i = 0; i < loss->batch; i++) {
        const float *logits = loss->logits + i * classes;
        size_t label = (size_t)loss->labels[i];
        loss->samples[i] = el_score_sample(logits, classes, label, loss->smoothing);
        for (size_t c = 0; loss->gradient && c < classes; c++)
            loss->gradient[i * classes + c] = el_logit_gradient(
                logits[c], loss->samples[i].normaliser,
                el_target_probability(c == label, classes, loss->smoothing), loss->batch);
    }
    el_total_scores(loss->scores, loss->samples, loss->batch);
}
