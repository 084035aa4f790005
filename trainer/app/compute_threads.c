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
    float *sums; /* EL_TEST_SUMS, in back-end memory */
    elastic_job *job;
    elastic_micro micro;
} station;

struct el_crew {
    const el_recipe *recipe;
    const el_model *model;
    elastic_sum *train_sums;
    el_feed *feed;
    el_pool *pool;
    el_split split; /* of the task at hand */
    size_t station_count;
    station stations[];
};

static el_status equip_station(const el_crew *crew, station *self, el_error *err)
{
    const el_recipe *recipe = crew->recipe;
    EL_TRY(el_executor_create(crew->model, &recipe->executor, &self->executor, err));
    EL_TRY(el_backend_allocate_floats(crew->model->backend, EL_TEST_SUMS, &self->sums, err));
    for (size_t i = 0; i < EL_COUNT(recipe->train_sizes); i++)
        if (recipe->train_sizes[i] > 0)
            EL_TRY(el_executor_prepare(self->executor, recipe->train_sizes[i], true, err));
    for (size_t i = 0; i < EL_COUNT(recipe->test_sizes); i++)
        if (recipe->test_sizes[i] > 0)
            EL_TRY(el_executor_prepare(self->executor, recipe->test_sizes[i], false, err));
    return EL_OK;
}

static el_status equip_other_station(void *user, size_t thread, el_error *err)
{
    el_crew *crew = user;
    return thread == 0 ? EL_OK : equip_station(crew, &crew->stations[thread], err);
}

el_feed_config el_crew_feeding(const el_recipe *recipe, size_t threads, bool on_gpu)
{
    return (el_feed_config){recipe->dataset, recipe->executor.batch_limit, threads,
                            recipe->job.loader_threads, !on_gpu};
}

static el_status equip(el_crew *crew, el_error *err)
{
    const el_graph *graph = crew->recipe->graph;
    crew->train_sums = calloc(graph->yield_count + EL_SCORE_COUNT, sizeof *crew->train_sums);
    if (!crew->train_sums) return el_fail_nomem(err, "listing the gradients");
    for (size_t i = 0; i < graph->yield_count; i++)
        crew->train_sums[i] =
            (elastic_sum){graph->yields[i]->name, graph->yields[i]->count, ELASTIC_MEAN};
    memcpy(crew->train_sums + graph->yield_count, test_sums, EL_SCORE_COUNT * sizeof *test_sums);
    bool on_gpu = crew->model->backend->memory == EL_CUDA_MEMORY;
    el_feed_config feeding = el_crew_feeding(crew->recipe, crew->station_count, on_gpu);
    EL_TRY(el_feed_create(&feeding, &crew->feed, err));

    /* The first goes alone, so that the others find its kernels in the library's cache. */
    EL_TRY(equip_station(crew, &crew->stations[0], err));
    EL_TRY(el_pool_create(crew->station_count, &crew->pool, err));
    return el_pool_run(crew->pool, equip_other_station, crew, err);
}

el_status el_crew_create(const el_recipe *recipe, const el_model *model, size_t threads,
                         el_crew **out, el_error *err)
{
    size_t count = EL_MIN(EL_MIN(threads, recipe->micro_batches), model->backend->busy_lanes);
    el_crew *crew = calloc(1, sizeof *crew + count * sizeof *crew->stations);
    if (!crew) return el_fail_nomem(err, "starting threads");
    *crew = (el_crew){.recipe = recipe, .model = model, .station_count = count};
    el_status status = equip(crew, err);
    if (status != EL_OK) {
        el_crew_destroy(crew);
        return status;
    }
    *out = crew;
    return EL_OK;
}

void el_crew_destroy(el_crew *crew)
{
    if (!crew) return;
    el_pool_destroy(crew->pool);
    el_backend *backend = crew->model->backend;
    for (size_t i = 0; i < crew->station_count; i++) {
        el_executor_destroy(crew->stations[i].executor);
        backend->ops->release(backend, crew->stations[i].sums);
    }
    el_feed_destroy(crew->feed);
    free(crew->train_sums);
    free(crew);
}

void el_crew_declare_sums(const el_crew *crew, elastic_config *config)
{
    config->train_sums = crew->train_sums;
    config->train_sum_count = crew->recipe->graph->yield_count + EL_SCORE_COUNT;
    config->test_sums = test_sums;
    config->test_sum_count = EL_COUNT(test_sums);
}

static void add(void *user, size_t sum, const float *values)
{
    station *self = user;
    elastic_add(self->job, &self->micro, sum, values);
}

static el_status train(const el_crew *crew, station *self, const el_batch *batch, el_error *err)
{
    el_yield_sink sink = {add, self};
    EL_TRY(el_executor_train(self->executor, batch, &sink, err));
    for (size_t score = 0; score < EL_SCORE_COUNT; score++)
        add(self, crew->recipe->graph->yield_count + score,
            el_executor_scores(self->executor) + score);
    return EL_OK;
}

/* libelastic weighs a mean by all of the micro-batch's samples, so the loss must be over those. */
static el_status evaluate_part(const el_crew *crew, station *self, const el_batch *batch,
                               el_error *err)
{
    const el_backend_ops *device = crew->model->backend->ops;
    float sums[EL_TEST_SUMS] = {[EL_SUM_LEFT_OUT] = (float)(self->micro.samples - batch->samples)};
    if (batch->samples > 0) {
        EL_TRY(el_executor_evaluate(self->executor, batch, err));
        EL_TRY(device->download(crew->model->lane, sums, el_executor_scores(self->executor),
                                EL_SCORE_COUNT * sizeof *sums, err));
    }
    sums[EL_SCORE_LOSS] *= (float)batch->samples / (float)self->micro.samples;
    EL_TRY(device->upload(crew->model->lane, self->sums, sums, sizeof sums, err));
    for (size_t sum = 0; sum < EL_TEST_SUMS; sum++)
        add(self, sum, self->sums + sum);
    return EL_OK;
}

static el_status evaluate(const el_crew *crew, station *self, const el_batch *batch, el_error *err)
{
    if (batch->samples < self->micro.samples) return evaluate_part(crew, self, batch, err);
    EL_TRY(el_executor_evaluate(self->executor, batch, err));
    for (size_t score = 0; score < EL_SCORE_COUNT; score++)
        add(self, score, el_executor_scores(self->executor) + score);
    add(self, EL_SUM_LEFT_OUT, NULL);
    return EL_OK;
}

static el_status work(void *user, size_t thread, el_error *err)
{
    el_crew *crew = user;
    station *self = &crew->stations[thread];
    while (elastic_take(self->job, &self->micro)) {
        el_batch batch;
        EL_TRY(el_feed_take(crew->feed, thread, self->job, crew->split, &self->micro, &batch, err));
        EL_TRY(crew->split == EL_TRAIN_SET ? train(crew, self, &batch, err)
                                           : evaluate(crew, self, &batch, err));
    }
    return EL_OK;
}

el_status el_crew_compute(el_crew *crew, elastic_job *job, el_split split, el_error *err)
{
    crew->split = split;
    for (size_t i = 0; i < crew->station_count; i++)
        crew->stations[i].job = job;
    return el_pool_run(crew->pool, work, crew, err);
}
