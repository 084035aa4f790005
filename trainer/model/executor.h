/* Runs a model on micro-batches. An executor owns a lane and its activations, and serves one thread
 * at a time; any number may share a model. Each gives the same bits for the same micro-batch. */
#ifndef EL_MODEL_EXECUTOR_H
#define EL_MODEL_EXECUTOR_H

#include "trainer/model/compiled_graph.h"
#include "trainer/model/model.h"

enum {
    /* Kernels are kept for this many batch sizes; the one unused for longest makes way. */
    EL_EXECUTOR_PLANS = 6,
    EL_EXECUTOR_BATCH_LIMIT = 1 << 24, /* hit counts are exact in a float up to here */
};

/* In host memory. */
typedef struct {
    size_t samples;
    const void *images;          /* [samples, channels, height, width] */
    const int32_t *labels;       /* [samples]; one outside 0..classes-1 is EL_INVALID */
    uint64_t seed;               /* for dropout */
    const el_pixel_scale *scale; /* as in el_images */
} el_image_batch;

/* graph->yields[index]: a gradient of the batch's mean loss, or a statistic. It is in back-end
 * memory, in its tensor's layout, and may only have been queued. */
typedef struct {
    size_t index;
    const float *values;
} el_yield;

/* The next layers overwrite the yields, so `take` must read them, or queue their reading in the
 * back end's order, before it returns. */
typedef struct {
    void (*take)(void *user, const el_yield *yields, size_t count);
    void *user;
} el_yield_sink;

typedef struct {
    size_t batch_limit;
    el_execution_mode mode; /* EL_EVALUATING saves the memory for training, and rules it out */
    double label_smoothing; /* in training only */
    bool takes_bytes;       /* as its images, and not floats */
} el_executor_config;

typedef struct el_executor el_executor;

/* The back-end memory that such an executor takes, apart from its kernels' own. */
el_status el_executor_bytes(const el_graph *graph, const el_executor_config *config,
                            el_backend_traits traits, size_t *out, el_error *err);
/* Of the largest batch's images. */
size_t el_executor_batch_bytes(const el_graph *graph, const el_executor_config *config);
/* The model must outlive the executor. */
el_status el_executor_create(const el_model *model, const el_executor_config *config,
                             el_executor **out, el_error *err);
void el_executor_destroy(el_executor *executor);

/* Builds the kernels for evaluating batches of this size, and for training on them if asked, which
 * otherwise happens on first use. A batch of a prepared size creates no operation and no buffer. */
el_status el_executor_prepare(el_executor *executor, size_t samples, bool training, el_error *err);

/* Hands each of the graph's yields to the sink, once. */
el_status el_executor_train(el_executor *executor, const el_image_batch *batch,
                            const el_yield_sink *sink, el_error *err);
el_status el_executor_evaluate(el_executor *executor, const el_image_batch *batch, el_error *err);

/* The last batch's EL_SCORE_COUNT floats, indexed by el_score, in back-end memory. Neither
 * call above waits for them, and they last until the next. */
const float *el_executor_scores(const el_executor *executor);
/* Likewise its logits, as [samples, classes]. */
const float *el_executor_logits(const el_executor *executor);

#endif
