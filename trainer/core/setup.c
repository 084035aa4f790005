/* Opening a job, and checking its configuration. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/module.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"
#include "trainer/core/job.h"

enum { BATCH_LIMIT = 1 << 24, EPOCH_LIMIT = 1 << 22 };
#define SAMPLE_LIMIT (UINT64_C(1) << 40)

static el_status check_range(const char *name, uint64_t value, uint64_t min, uint64_t max,
                             el_error *err)
{
    if (value >= min && value <= max) return EL_OK;
    return el_fail(err, EL_INVALID, "%s is %" PRIu64 ", but must be from %" PRIu64 " to %" PRIu64,
                   name, value, min, max);
}

/* A caller that was built against an earlier header lacks the newer fields, which are then zero. */
static el_status widen_config(const elastic_config *given, elastic_config *out, el_error *err)
{
    if (given->size < offsetof(elastic_config, cuda_device) || given->size > sizeof *out)
        return el_fail(err, EL_INVALID, "elastic_config.size does not match this libelastic");
    *out = (elastic_config){0};
    memcpy(out, given, given->size);
    return EL_OK;
}

static el_status check_config(const elastic_config *c, el_error *err)
{
    if (!c->callbacks.describe || !c->callbacks.adopt)
        return el_fail(err, EL_INVALID, "elastic_config needs both callbacks");
    if (c->memory != ELASTIC_HOST && c->memory != ELASTIC_CUDA)
        return el_fail(err, EL_INVALID, "elastic_config.memory is not a kind of memory");
    if (c->resume_from && c->load_from)
        return el_fail(err, EL_INVALID, "give only one of --resume and --load");
    if (c->has_epochs_done && !c->resume_from)
        return el_fail(err, EL_INVALID, "--epochs-done needs --resume");
    if (c->optimizer_state && !c->resume_from)
        return el_fail(err, EL_INVALID, "--optimizer-state needs --resume");
    if (c->optimizer_state && !el_same(c->optimizer_state, "in-order") &&
        !el_same(c->optimizer_state, "zero"))
        return el_fail(err, EL_INVALID, "--optimizer-state: expected in-order or zero, not \"%s\"",
                       c->optimizer_state);
    if ((c->start_key || c->allow_mismatch) && !c->resume_from && !c->load_from &&
        !c->evaluate_only)
        return el_fail(err, EL_INVALID, "--key and --allow-mismatch need --load or --resume");
    if (c->start_from_best && !c->resume_from && !c->load_from && !c->evaluate_only)
        return el_fail(err, EL_INVALID, "--best needs --evaluate, --load or --resume");
    if (c->train_sum_count == 0 || (c->test_samples > 0 && c->test_sum_count == 0))
        return el_fail(err, EL_INVALID, "elastic_config needs a sum for each kind of task");
    if (c->evaluate_only && c->test_samples == 0)
        return el_fail(err, EL_INVALID, "there is nothing to evaluate: the data has no test set");
    EL_TRY(check_range("epochs", c->epochs, 1, EPOCH_LIMIT, err));
    EL_TRY(check_range("checkpoint.replicas", c->checkpoint_replicas, 0, EL_MAX_WORLD, err));
    EL_TRY(check_range("batch.global", c->global_batch, 1, BATCH_LIMIT, err));
    EL_TRY(check_range("batch.micro", c->micro_batch, 1, BATCH_LIMIT, err));
    EL_TRY(check_range("the number of training samples", c->train_samples,
                       c->drop_last ? c->global_batch : 1, SAMPLE_LIMIT, err));
    return check_range("the number of test samples", c->test_samples, 0,
                       c->micro_batch * BATCH_LIMIT, err);
}

/* What checkpoints record about the job, besides its settings. */
static el_status copy_descriptions(elastic_job *job, const elastic_config *config, el_error *err)
{
    job->numerics = strdup(config->numerics ? config->numerics : "");
    job->best_metric = config->best_metric ? strdup(config->best_metric) : NULL;
    job->class_names = config->class_names ? json_array() : NULL;
    bool copied = job->numerics && !job->best_metric == !config->best_metric &&
                  !job->class_names == !config->class_names;
    for (size_t i = 0; copied && job->class_names && i < config->class_count; i++) {
        if (!config->class_names[i]) return el_fail(err, EL_INVALID, "class %zu has no name", i);
        copied =
            json_array_append_new(job->class_names, el_json_string(config->class_names[i])) == 0;
    }
    return copied ? EL_OK : el_fail_nomem(err, "opening the job");
}

static el_status init_sums(elastic_job *job, const elastic_config *config, el_error *err)
{
    EL_TRY(el_sums_init(&job->train_sums, job->device, config->train_sums, config->train_sum_count,
                        err));
    EL_TRY(
        el_sums_init(&job->test_sums, job->device, config->test_sums, config->test_sum_count, err));
    el_sums_only_record(&job->test_sums);
    if (config->results) {
        el_sums_use_results(&job->train_sums, config->results);
        el_sums_use_results(&job->test_sums, config->results);
    }
    uint64_t largest = EL_MAX(config->global_batch, config->test_samples);
    EL_TRY(el_assignment_init(&job->task.share, largest / config->micro_batch + 1, err));
    size_t peaks = EL_MAX(config->train_sum_count, config->test_sum_count);
    job->group.ballot = calloc(EL_VOTE_PEAKS + peaks, sizeof *job->group.ballot);
    job->task.metrics = json_object();
    if (job->group.ballot && job->task.metrics) return EL_OK;
    return el_fail_nomem(err, "opening the job");
}

static el_status open_device(elastic_job *job, const elastic_config *config, el_error *err)
{
    if (config->memory == ELASTIC_CUDA) {
        const void *table;
        EL_TRY(el_module_load(EL_CUDA_SUMS_MODULE, &table, err));
        const el_cuda_sums_module *cuda = table;
        EL_TRY(cuda->open(config->cuda_device, config->cuda_stream, job->agent.host, &job->device,
                          err));
    }
    if (job->agent.fd < 0) return EL_OK;
    EL_TRY(job->device->allocate(job->device, sizeof(uint64_t), &job->checksum, err));
    return job->device->allocate(job->device, EL_TRANSIT_BYTES, &job->transit, err);
}

static el_status init(elastic_job *job, const elastic_config *config, el_error *err)
{
    EL_TRY(el_agent_line_init(&job->agent, err));
    EL_TRY(el_path_format(&job->work_dir, err, "%s", config->work_dir));
    EL_TRY(el_settings_build(job, config, err));
    EL_TRY(copy_descriptions(job, config, err));
    EL_TRY(open_device(job, config, err));
    EL_TRY(init_sums(job, config, err));
    EL_TRY(el_saver_create(&job->saving.saver, err));

    bool alone = job->agent.fd < 0;
    if (alone && !job->evaluate_only)
        EL_TRY(el_workdir_claim(config->work_dir, &(el_workdir_user){0}, config->fresh,
                                &job->workdir_claim, err));
    EL_TRY(el_start_choose(job, config, err));
    if (!alone) return el_listen(job->agent.host, &job->listener, &job->address, err);
    el_status status = el_events_open(&job->events, config->work_dir, "local", err);
    /* Scoring a checkpoint must also work where nothing can be written. */
    return job->evaluate_only ? EL_OK : status;
}

static el_status create(const elastic_config *config, elastic_job **out, el_error *err)
{
    EL_TRY(check_config(config, err));
    elastic_job *job = calloc(1, sizeof *job);
    if (!job) return el_fail_nomem(err, "opening the job");
    job->listener = job->workdir_claim = job->events.fd = -1;
    job->callbacks = config->callbacks;
    job->device = &el_host_device;
    job->accept_changes = config->accept_changes;
    job->evaluate_only = config->evaluate_only;
    job->parameter_server = config->parameter_server;
    job->keep_history = config->keep_history;
    job->best_is_lowest = config->best_is_lowest;
    job->on_gpu = config->memory == ELASTIC_CUDA || config->computes_on_gpu;
    job->fell_back_to_cpu = config->fell_back_to_cpu && !job->on_gpu;
    job->plan = (el_plan){.seed = config->seed,
                          .epochs = config->epochs,
                          .train_samples = config->train_samples,
                          .test_samples = config->test_samples,
                          .global_batch = config->global_batch,
                          .micro_batch = config->micro_batch,
                          .smallest_micro_batch = config->smallest_micro_batch,
                          .drop_last = config->drop_last};
    job->saving.every_steps = config->save_every_steps;
    job->saving.every_epochs = config->save_every_epochs;
    job->saving.every_seconds = config->save_every_seconds;
    job->saving.keep = config->keep_checkpoints;
    job->saving.keep_best = config->keep_best;
    job->saving.replicas = config->checkpoint_replicas;

    el_status status = init(job, config, err);
    if (status != EL_OK) {
        el_job_destroy(job);
        return status;
    }
    *out = job;
    return EL_OK;
}

el_status el_job_create(const elastic_config *config, elastic_job **out, el_error *err)
{
    elastic_config widened;
    el_path default_work_dir;
    EL_TRY(widen_config(config, &widened, err));
    EL_TRY(el_launch_apply(&widened, &default_work_dir, err));
    return create(&widened, out, err);
}

void el_job_destroy(elastic_job *job)
{
    if (!job) return;
    el_group_close(job);
    el_saver_destroy(job->saving.saver); /* before the line and the events, which it uses */
    el_agent_line_deinit(&job->agent);
    el_events_close(&job->events);
    el_close(&job->listener);
    el_close(&job->workdir_claim);
    el_generation_deinit(&job->group.generation);
    el_assignment_deinit(&job->task.share);
    el_sums_deinit(&job->train_sums);
    el_sums_deinit(&job->test_sums);
    el_transfer_stop_expecting(job);
    job->device->release(job->device, job->transit);
    job->device->release(job->device, job->checksum);
    el_stragglers_deinit(&job->group.pace);
    job->device->release_pinned(job->device, job->saving.share);
    job->device->destroy(job->device);
    json_decref(job->settings);
    json_decref(job->class_names);
    json_decref(job->task.metrics);
    json_decref(job->run.evaluation);
    json_decref(job->run.best);
    el_history_deinit(&job->run.history);
    free(job->group.ballot);
    free(job->numerics);
    free(job->best_metric);
    free(job);
}
