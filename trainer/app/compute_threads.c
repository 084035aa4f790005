#include "trainer/app/compute_threads.h"

#include <stdlib.h>
#include <string.h>

#include "trainer/app/thread_pool.h"
#include "trainer/model/executor.h"

static const elastic_sum test_sums[EL_TEST_SUMS] = {
    [EL_SCORE_LOSS] = {"loss", 1, ELASTIC_METRIC_MEAN},
    [EL_SCORE_TOP1] = {"top1", 1, ELASTIC_METRIC_TOTAL},
    [EL_SCORE_TOP5] = {"top5", 1, ELASTIC_METRIC_TOTAL},
    [EL_SUM_LEFT_OUT] = {"left_out", 1, ELASTIC_METRIC_TOTAL},
};

/* What one thread works with. */
typedef struct {
    el_executor *executor;
    float *sums;             /* EL_TEST_SUMS, in back-end memory */
    elastic_addend *addends; /* room for all yields */
    elastic_job *job;
    elastic_micro micro;
} compute_thread;

struct el_compute_threads {
    const el_recipe *recipe;
    const el_model *model;
    elastic_sum *train_sums;
    el_loader *loader;
    el_thread_pool *pool;
    el_split split; /* of the task at hand */
    size_t count;
    compute_thread threads[];
};

static el_status prepare_thread(const el_compute_threads *compute, compute_thread *self,
                                el_error *err)
{
    const el_recipe *recipe = compute->recipe;
    self->addends = calloc(recipe->graph->yield_count + 1, sizeof *self->addends);
    if (!self->addends) return el_fail_nomem(err, "starting threads");
    bool on_gpu = compute->model->backend->memory == EL_CUDA_MEMORY;
    el_executor_config config = el_compute_threads_executor_config(recipe, on_gpu);
    EL_TRY(el_executor_create(compute->model, &config, &self->executor, err));
    EL_TRY(el_backend_allocate_floats(compute->model->backend, EL_TEST_SUMS, &self->sums, err));
    for (size_t i = 0; i < EL_COUNT(recipe->train_sizes); i++)
        if (recipe->train_sizes[i] > 0)
            EL_TRY(el_executor_prepare(self->executor, recipe->train_sizes[i], true, err));
    for (size_t i = 0; i < EL_COUNT(recipe->test_sizes); i++)
        if (recipe->test_sizes[i] > 0)
            EL_TRY(el_executor_prepare(self->executor, recipe->test_sizes[i], false, err));
    return EL_OK;
}

static el_status prepare_other_thread(void *user, size_t thread, el_error *err)
{
    el_compute_threads *compute = user;
    return thread == 0 ? EL_OK : prepare_thread(compute, &compute->threads[thread], err);
}

el_loader_config el_compute_threads_loader_config(const el_recipe *recipe, size_t threads,
                                                  bool on_gpu)
{
    return (el_loader_config){recipe->dataset, recipe->executor.batch_limit, threads,
                              recipe->file.loader_threads, !on_gpu};
}

el_executor_config el_compute_threads_executor_config(const el_recipe *recipe, bool on_gpu)
{
    el_loader_config loading = el_compute_threads_loader_config(recipe, 1, on_gpu);
    el_executor_config config = recipe->executor;
    config.takes_bytes = el_loader_gives_bytes(&loading);
    return config;
}

static el_status prepare(el_compute_threads *compute, el_error *err)
{
    const el_graph *graph = compute->recipe->graph;
    compute->train_sums = calloc(graph->yield_count + EL_SCORE_COUNT, sizeof *compute->train_sums);
    if (!compute->train_sums) return el_fail_nomem(err, "listing the gradients");
    for (size_t i = 0; i < graph->yield_count; i++)
        compute->train_sums[i] =
            (elastic_sum){graph->yields[i]->name, graph->yields[i]->count, ELASTIC_MEAN};
    memcpy(compute->train_sums + graph->yield_count, test_sums, EL_SCORE_COUNT * sizeof *test_sums);
    bool on_gpu = compute->model->backend->memory == EL_CUDA_MEMORY;
    el_loader_config loading =
        el_compute_threads_loader_config(compute->recipe, compute->count, on_gpu);
    EL_TRY(el_loader_create(&loading, compute->model->backend, &compute->loader, err));

    /* The first goes alone, so that the others find its kernels in the library's cache. */
    EL_TRY(prepare_thread(compute, &compute->threads[0], err));
    EL_TRY(el_thread_pool_create(compute->count, &compute->pool, err));
    return el_thread_pool_run(compute->pool, prepare_other_thread, compute, err);
}

el_status el_compute_threads_create(const el_recipe *recipe, const el_model *model, size_t threads,
                                    el_compute_threads **out, el_error *err)
{
    size_t count = EL_MIN(EL_MIN(threads, recipe->micro_batches), model->backend->busy_lanes);
    el_compute_threads *compute = calloc(1, sizeof *compute + count * sizeof *compute->threads);
    if (!compute) return el_fail_nomem(err, "starting threads");
    *compute = (el_compute_threads){.recipe = recipe, .model = model, .count = count};
    el_status status = prepare(compute, err);
    if (status != EL_OK) {
        el_compute_threads_destroy(compute);
        return status;
    }
    *out = compute;
    return EL_OK;
}

void el_compute_threads_destroy(el_compute_threads *compute)
{
    if (!compute) return;
    el_thread_pool_destroy(compute->pool);
    el_backend *backend = compute->model->backend;
    for (size_t i = 0; i < compute->count; i++) {
        el_executor_destroy(compute->threads[i].executor);
        backend->ops->release(backend, compute->threads[i].sums);
        free(compute->threads[i].addends);
    }
    el_loader_destroy(compute->loader);
    free(compute->train_sums);
    free(compute);
}

void el_compute_threads_declare_sums(const el_compute_threads *compute, elastic_config *config)
{
    config->train_sums = compute->train_sums;
    config->train_sum_count = compute->recipe->graph->yield_count + EL_SCORE_COUNT;
    config->test_sums = test_sums;
    config->test_sum_count = EL_COUNT(test_sums);
}

static void add(compute_thread *self, size_t sum, const float *values)
{
    elastic_add(self->job, &self->micro, sum, values);
}

static void add_yields(void *user, const el_yield *yields, size_t count)
{
    compute_thread *self = user;
    for (size_t i = 0; i < count; i++)
        self->addends[i] = (elastic_addend){yields[i].index, yields[i].values};
    elastic_add_all(self->job, &self->micro, self->addends, count);
}

static void add_scores(compute_thread *self, size_t first_sum)
{
    elastic_addend scores[EL_SCORE_COUNT];
    for (size_t i = 0; i < EL_SCORE_COUNT; i++)
        scores[i] = (elastic_addend){first_sum + i, el_executor_scores(self->executor) + i};
    elastic_add_all(self->job, &self->micro, scores, EL_SCORE_COUNT);
}

static el_status train(const el_compute_threads *compute, compute_thread *self,
                       const el_image_batch *batch, el_error *err)
{
    el_yield_sink sink = {add_yields, self};
    EL_TRY(el_executor_train(self->executor, batch, &sink, err));
    add_scores(self, compute->recipe->graph->yield_count);
    return EL_OK;
}

/* libelastic weighs a mean by all of the micro-batch's samples, so the loss must be over those. */
static el_status evaluate_part(const el_compute_threads *compute, compute_thread *self,
                               const el_image_batch *batch, el_error *err)
{
    const el_backend_ops *device = compute->model->backend->ops;
    float sums[EL_TEST_SUMS] = {[EL_SUM_LEFT_OUT] = (float)(self->micro.samples - batch->samples)};
    if (batch->samples > 0) {
        EL_TRY(el_executor_evaluate(self->executor, batch, err));
        EL_TRY(device->download(compute->model->lane, sums, el_executor_scores(self->executor),
                                EL_SCORE_COUNT * sizeof *sums, err));
    }
    sums[EL_SCORE_LOSS] *= (float)batch->samples / (float)self->micro.samples;
    EL_TRY(device->upload(compute->model->lane, self->sums, sums, sizeof sums, err));
    for (size_t sum = 0; sum < EL_TEST_SUMS; sum++)
        add(self, sum, self->sums + sum);
    return EL_OK;
}

static el_status evaluate(const el_compute_threads *compute, compute_thread *self,
                          const el_image_batch *batch, el_error *err)
{
    if (batch->samples < self->micro.samples) return evaluate_part(compute, self, batch, err);
    EL_TRY(el_executor_evaluate(self->executor, batch, err));
    add_scores(self, 0);
    add(self, EL_SUM_LEFT_OUT, NULL);
    return EL_OK;
}

static el_status work(void *user, size_t thread, el_error *err)
{
    el_compute_threads *compute = user;
    compute_thread *self = &compute->threads[thread];
    while (elastic_take(self->job, &self->micro)) {
        el_image_batch batch;
        EL_TRY(el_loader_take(compute->loader, thread, self->job, compute->split, &self->micro,
                              &batch, err));
        EL_TRY(compute->split == EL_TRAIN_SET ? train(compute, self, &batch, err)
                                              : evaluate(compute, self, &batch, err));
    }
    return EL_OK;
}

el_status el_compute_threads_run(el_compute_threads *compute, elastic_job *job, el_split split,
                                 el_error *err)
{
    compute->split = split;
    for (size_t i = 0; i < compute->count; i++)
        compute->threads[i].job = job;
    return el_thread_pool_run(compute->pool, work, compute, err);
}
