/* Teaches a small network to tell the points inside a circle from those outside. It trains alone,
 * or on any number of nodes that come and go, and ends with the same weights. */
#include <elastic.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HIDDEN = 64, SIZE = 4 * HIDDEN };
enum { GRADIENT, LOSS };

/* The whole state. Each hidden unit has weights for x and y, a bias, and its output weight. */
static float weights[SIZE];
static const elastic_tensor tensor = {
    .name = "units", .dtype = "F32", .dims = 2, .shape = {HIDDEN, 4}, .data = weights};

static elastic_status describe(void *user, elastic_state *out, elastic_error *err)
{
    (void)user, (void)err;
    *out = (elastic_state){.tensors = &tensor, .tensor_count = 1};
    return ELASTIC_OK;
}

/* Takes the state of a peer or a checkpoint, which may be that of another program. */
static elastic_status adopt(void *user, const elastic_state *state, bool only, elastic_error *err)
{
    (void)user, (void)only;
    const elastic_tensor *given = state->tensors;
    if (state->tensor_count != 1 || strcmp(given->dtype, tensor.dtype) != 0 || given->dims != 2 ||
        given->shape[0] != HIDDEN || given->shape[1] != 4) {
        *err = (elastic_error){ELASTIC_INVALID, "these are another model's weights"};
        return err->status;
    }
    memcpy(weights, given->data, sizeof weights);
    return ELASTIC_OK;
}

/* Adds a micro-batch's mean gradient and loss, which depend only on it and on the weights. */
static void compute(elastic_job *job, const elastic_micro *micro)
{
    float gradient[SIZE] = {0}, loss = 0, hidden[HIDDEN], count = (float)micro->samples;
    for (uint64_t i = 0; i < micro->samples; i++) {
        uint64_t sample = elastic_sample(job, micro, i), row = sample / 128;
        float x = (float)(sample % 128) / 64 - 1, y = (float)row / 64 - 1, logit = 0;
        for (size_t h = 0; h < HIDDEN; h++) {
            const float *w = &weights[4 * h];
            hidden[h] = tanhf(w[0] * x + w[1] * y + w[2]);
            logit += w[3] * hidden[h];
        }
        float sign = x * x + y * y < 0.6f ? 1 : -1;
        float slope = -sign / (1 + expf(sign * logit)) / count;
        loss += log1pf(expf(-sign * logit)) / count;
        for (size_t h = 0; h < HIDDEN; h++) {
            float *g = &gradient[4 * h];
            float inner = slope * weights[4 * h + 3] * (1 - hidden[h] * hidden[h]);
            g[0] += inner * x, g[1] += inner * y, g[2] += inner, g[3] += slope * hidden[h];
        }
    }
    elastic_add(job, micro, GRADIENT, gradient);
    elastic_add(job, micro, LOSS, &loss);
}

static elastic_status train_step(elastic_job *job, const elastic_task *task, elastic_error *err)
{
    for (elastic_micro micro; elastic_take(job, &micro);)
        compute(job, &micro);
    bool committed = false; /* it stays so if a node is lost, and the step then comes again */
    elastic_status status = elastic_commit(job, &committed, err);
    if (status != ELASTIC_OK || !committed) return status;
    const float *gradient = elastic_result(job, GRADIENT);
    for (size_t i = 0; i < SIZE; i++)
        weights[i] -= 0.2f * gradient[i];
    const elastic_metric loss = {"loss", *elastic_result(job, LOSS)};
    if (task->step_in_epoch == 1) printf("epoch %d: loss %.4f\n", (int)task->epoch, loss.value);
    return elastic_report(job, &loss, 1, err);
}

int main(int argc, char **argv)
{
    for (size_t i = 0; i < SIZE; i++)
        weights[i] = sinf((float)(i * i));
    const elastic_sum sums[] = {{"gradient", SIZE, ELASTIC_MEAN}, {"loss", 1, ELASTIC_METRIC_MEAN}};
    elastic_config config = {.size = sizeof config, .callbacks = {describe, adopt, NULL}};
    config.epochs = argc > 1 ? strtoull(argv[1], NULL, 10) : 1000;
    config.train_samples = 16384, config.global_batch = 512, config.micro_batch = 64;
    config.train_sums = sums, config.train_sum_count = 2;
    config.save_every_seconds = 10, config.keep_checkpoints = 3;
    elastic_job *job = NULL;
    elastic_task task = {0};
    elastic_error err;
    elastic_status status = elastic_open(&config, &job, &err);
    while (!status && !(status = elastic_next(job, &task, &err)) && task.kind == ELASTIC_TRAIN)
        status = train_step(job, &task, &err);
    elastic_close(job);
    if (status != ELASTIC_OK) return elastic_fail(&err);
    return task.kind == ELASTIC_LEFT ? ELASTIC_EXIT_LEFT : 0;
}
