#include "trainer/core/open.h"

#include <limits.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/module.h"
#include "common/base/text.h"
#include "storage/catalog.h"
#include "trainer/core/config.h"
#include "trainer/core/job.h"
#include "trainer/core/start/start.h"

static const char bucket_bytes[] = "ELASTIC_BUCKET_BYTES";
static const char join_pause_ms[] = "ELASTIC_JOIN_PAUSE_MS";
static const char last_save_seconds[] = "ELASTIC_LAST_SAVE_SECONDS";

static el_status check_variables(el_error *err)
{
    const char *const names[] = {bucket_bytes, join_pause_ms, last_save_seconds};
    for (size_t i = 0; i < EL_COUNT(names); i++) {
        const char *text = getenv(names[i]);
        if (text && *text && el_variable_number(names[i], -1) < 0)
            return el_fail(err, EL_INVALID, "%s: expected a whole number from 0 to %d, not \"%s\"",
                           names[i], INT_MAX, text);
    }
    return EL_OK;
}

static el_status open_device(elastic_job *job, const elastic_config *config, el_error *err)
{
    if (config->memory != ELASTIC_CUDA) return EL_OK;
    const void *table;
    EL_TRY(el_module_load(EL_CUDA_SUMS_MODULE, &table, err));
    const el_cuda_sums_module *cuda = table;
    return cuda->open(config->cuda_device, config->cuda_stream, job->agent.host, &job->device, err);
}

static void report_silence(void *user, const el_wait *wait)
{
    elastic_job *job = user;
    el_report_waiting(&job->reporter, &job->group, wait);
}

static void make_room(void *user)
{
    elastic_job *job = user;
    job->make_room(job->state.callbacks.user);
}

static el_status init_group(elastic_job *job, const elastic_config *config, el_error *err)
{
    const el_sums *train = &job->task.train_sums;
    const el_sums *test = &job->task.test_sums;
    job->make_room = config->make_room;
    const el_group_options options = {.device = job->device,
                                      .host = job->agent.host,
                                      .most_values = EL_MAX(train->total, test->total),
                                      .most_peaks = EL_MAX(train->count, test->count),
                                      .parameter_server = config->parameter_server,
                                      .bucket_bytes = (size_t)el_variable_number(bucket_bytes, 0),
                                      .aborted = &job->agent.aborted,
                                      .make_room = config->make_room ? make_room : NULL,
                                      .abort_fd = job->agent.abort_fd,
                                      .leaving = &job->agent.leaving,
                                      .leave_by_ms = &job->agent.leave_by_ms,
                                      .active = &job->agent.active,
                                      .on_silence = report_silence,
                                      .user = job};
    return el_group_init(&job->group, &options, err);
}

/* Long, since the state is lost when it ends, and a file server may well come back. */
static uint64_t last_save_ms(void)
{
    return (uint64_t)el_variable_number(last_save_seconds, 6 * 3600) * 1000;
}

static el_status init_saving(elastic_job *job, const elastic_config *config, el_error *err)
{
    const el_save_options options = {.every_steps = config->save_every_steps,
                                     .every_epochs = config->save_every_epochs,
                                     .every_seconds = config->save_every_seconds,
                                     .keep = config->keep_checkpoints,
                                     .replicas = config->checkpoint_replicas,
                                     .final_ms = last_save_ms(),
                                     .roll_back = config->roll_back,
                                     .keep_best = config->keep_best};
    el_store store;
    EL_TRY(el_work_dir_store(config->work_dir, &store, err));
    EL_TRY(el_saver_create(&options, &store, &job->state, &job->group, &job->reporter, &job->saver,
                           err));
    return el_restorer_create(&store, &job->state, &job->group, &job->reporter, &job->restorer,
                              err);
}

static el_status choose_start(elastic_job *job, const elastic_config *config, el_error *err)
{
    json_t *run = NULL;
    el_path path = {""};
    if (!config->evaluate_only)
        EL_TRY(el_restore_peek(job->restorer, el_start_has_holders(), &run, &path, err));
    el_status status = el_start_choose(&job->state, config, run, path.text,
                                       el_report_speaks_for_node(&job->reporter), err);
    json_decref(run);
    return status;
}

static el_status init(elastic_job *job, const elastic_config *config, el_error *err)
{
    job->device = &el_host_device;
    job->began_ms = (int64_t)el_now_ms();
    el_worker_reporter_init(&job->reporter, &job->agent, job->work_dir.text);
    EL_TRY(el_agent_line_init(&job->agent, err));
    EL_TRY(el_path_format(&job->work_dir, err, "%s", config->work_dir));
    EL_TRY(el_settings_init(&job->settings, config, err));
    EL_TRY(open_device(job, config, err));
    EL_TRY(el_task_init(&job->task, job->device, config, &job->settings, &job->catch_up, err));
    EL_TRY(el_state_init(&job->state, &job->settings, config, &job->task.train_sums, err));
    EL_TRY(init_group(job, config, err));
    EL_TRY(init_saving(job, config, err));
    job->catch_up = (el_catch_up){&job->state, &job->group, &job->reporter,
                                  .longest_pause_ms = el_variable_number(join_pause_ms, -1)};
    job->lone_save = (el_lone_save){job->saver, job->restorer, &job->state, &job->group,
                                    .reporter = &job->reporter};

    bool alone = job->agent.fd < 0;
    el_workdir_user user = {.work_dir_option = config->option_names.work_dir,
                            .fresh_option = config->option_names.fresh};
    if (alone && !config->evaluate_only)
        EL_TRY(el_lone_claim_take(&job->claim, config->work_dir, &user, config->fresh, err));
    EL_TRY(choose_start(job, config, err));
    if (!alone) return EL_OK;
    el_status status = el_worker_reporter_open_file(&job->reporter, err);
    /* Scoring a checkpoint must also work where nothing can be written. */
    return config->evaluate_only ? EL_OK : status;
}

el_status el_open_job(const elastic_config *config, elastic_job **out, el_error *err)
{
    elastic_config prepared;
    el_path default_work_dir;
    EL_TRY(check_variables(err));
    EL_TRY(el_config_prepare(config, &prepared, &default_work_dir, err));
    elastic_job *job = calloc(1, sizeof *job);
    if (!job) return el_fail_nomem(err, "opening the job");
    el_status status = init(job, &prepared, err);
    if (status != EL_OK) {
        el_close_job(job);
        return status;
    }
    *out = job;
    return EL_OK;
}

void el_close_job(elastic_job *job)
{
    if (!job) return;
    el_signals_release(&job->guard);
    el_group_close(&job->group);
    el_catch_up_abandon(&job->catch_up);
    el_catch_up_stop_expecting(&job->catch_up);
    el_saver_destroy(job->saver); /* before the line, the reporter and the device, which it uses */
    el_restorer_destroy(job->restorer);
    el_agent_line_deinit(&job->agent);
    el_worker_reporter_deinit(&job->reporter);
    el_lone_claim_release(&job->claim);
    el_group_deinit(&job->group);
    el_state_deinit(&job->state);
    el_task_deinit(&job->task);
    job->device->destroy(job->device);
    el_settings_deinit(&job->settings);
    free(job);
}
