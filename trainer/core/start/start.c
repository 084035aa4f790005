/* Where a run starts from: --resume, --load, or the checkpoints that its work folder has. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "storage/source/address.h"
#include "storage/source/python_state.h"
#include "storage/source/source.h"
#include "trainer/core/job.h"

#define ALLOW_UNLIKE "ELASTIC_ALLOW_UNLIKE"

static const char *source_of(const elastic_config *config)
{
    return config->resume_from ? config->resume_from : config->load_from;
}

/* Sets job->start, which stays empty if the source is the work folder itself. */
static el_status name_start(elastic_job *job, const elastic_config *config, el_error *err)
{
    const char *source = source_of(config);
    if (!source) return EL_OK;
    el_path resolved;
    el_path work_dir;
    if (el_is_address(source))
        el_address_show(&resolved, source);
    else
        EL_TRY(el_path_resolve(&resolved, source, err));
    EL_TRY(el_path_resolve(&work_dir, job->work_dir.text, err));
    if (config->resume_from && el_same(resolved.text, work_dir.text)) {
        if (!config->start_from_best) return EL_OK;
        return el_fail(err, EL_INVALID,
                       "the run in %s goes on from its newest checkpoint; to go back to its best, "
                       "give another --work-dir",
                       source);
    }
    char start[sizeof job->start];
    el_format(start, sizeof start, "%s %s", config->resume_from ? "resume" : "load", resolved.text);
    if (config->start_from_best) el_append(start, sizeof start, " --best");
    if (config->start_key) el_append(start, sizeof start, " --key %s", config->start_key);
    if (config->has_epochs_done)
        el_append(start, sizeof start, " --epochs-done %" PRIu64, config->epochs_done);
    if (config->optimizer_state)
        el_append(start, sizeof start, " --optimizer-state %s", config->optimizer_state);
    /* Compare it later in the form in which it will be stored. */
    json_t *stored = el_json_string(start);
    if (!stored) return el_fail_nomem(err, "naming the starting point");
    el_copy(job->start, sizeof job->start, json_string_value(stored));
    json_decref(stored);
    return EL_OK;
}

static el_status check_start(elastic_job *job, const json_t *run, el_error *err)
{
    const char *recorded = el_json_text(run, "start");
    if (*job->start && !el_same(job->start, recorded))
        return el_fail(err, EL_INVALID,
                       "the run in %s began %s%s, not with --%s.\nTo go on with that run leave the "
                       "starting point out; to start over add --fresh or give another --work-dir.",
                       job->work_dir.text, *recorded ? "with --" : "from new weights", recorded,
                       job->start);
    el_copy(job->start, sizeof job->start, recorded);
    return EL_OK;
}

/* The earliest runs do not name their device, but their numerics tell. */
static bool was_on_gpu(const json_t *run)
{
    const char *device = el_json_text(run, "device");
    return *device ? el_same(device, "cuda")
                   : strstr(el_json_text(run, "numerics"), "cuDNN") != NULL;
}

el_status el_start_check_run(const elastic_job *job, const json_t *run, const char *path,
                             el_error *err)
{
    EL_TRY(el_settings_check(job, run, path, err));
    el_progress saved;
    if (!job->fell_back_to_cpu || !was_on_gpu(run) || el_variable_number(ALLOW_UNLIKE, 0) == 1 ||
        (el_state_read_progress(job, run, &saved) && el_plan_complete(&job->plan, &saved)))
        return EL_OK;
    return el_fail(
        err, EL_INVALID,
        "the run of %s was on a GPU, and none is in use here. On the CPU it would be far "
        "slower, and end with other bits.\nTo go on all the same, give a job file "
        "--device cpu, or a script " ALLOW_UNLIKE "=1.",
        path);
}

/* One of our checkpoints as it is, for the caller to judge. Without a resume the caller gets only
 * tensors, so a model that has other entries is not taken, and *must_fit is set. */
static el_status adopt_own(elastic_job *job, const char *source, bool resuming, bool *must_fit,
                           el_error *err)
{
    el_snapshot snapshot = {0};
    el_path path;
    EL_TRY(el_catalog_load_source(source, &snapshot, &path, err));
    *must_fit = !resuming && el_python_state_has_entries(&snapshot.layout, snapshot.bytes);
    if (*must_fit) {
        el_snapshot_deinit(&snapshot);
        return EL_OK;
    }
    el_status status = resuming ? el_start_check_run(job, snapshot.run, path.text, err) : EL_OK;
    if (status == EL_OK) {
        status = el_state_adopt(job, &snapshot.layout, snapshot.bytes, ELASTIC_HOST,
                                resuming ? snapshot.run : NULL, err);
        if (status != EL_OK) el_error_prefix(err, "%s", path.text);
    }
    if (status == EL_OK && job->evaluate_only)
        (void)el_state_read_progress(job, snapshot.run, &job->run.progress);
    else if (status == EL_OK && job->agent.local_rank == 0)
        el_log("starting from %s%s", resuming ? "" : "the weights of ", path.text);
    el_snapshot_deinit(&snapshot);
    return status;
}

static el_status load_source(elastic_job *job, const elastic_config *config, const size_t *tied_to,
                             el_error *err)
{
    const char *source = source_of(config) ? source_of(config) : config->work_dir;
    bool resuming = config->resume_from && !job->evaluate_only;
    bool has_rules = config->start_key || config->allow_mismatch || config->has_epochs_done ||
                     config->optimizer_state;
    el_path best;
    if (config->start_from_best) {
        EL_TRY(el_catalog_find_best(source, &best, err));
        source = best.text;
    }
    if (el_source_is_ours(source)) {
        if (resuming && has_rules)
            return el_fail(err, EL_INVALID,
                           "%s is resumed whole, where it stopped: --key, --allow-mismatch, "
                           "--epochs-done and --optimizer-state do not apply",
                           source);
        bool may_renew_head = config->head && !resuming && !job->evaluate_only;
        /* Another run may have had two tensors where this model has one. */
        bool must_fit = has_rules || may_renew_head || (tied_to && !resuming);
        if (!must_fit) EL_TRY(adopt_own(job, source, resuming, &must_fit, err));
        if (!must_fit) return EL_OK;
    }
    el_weights *weights;
    const el_source_options options = {.key = config->start_key, .prefer_online = true};
    EL_TRY(el_source_open(source, &options, &weights, err));
    el_status status = el_import(job, config, weights, tied_to, err);
    el_weights_destroy(weights);
    return status;
}

static el_status load(elastic_job *job, const elastic_config *config, el_error *err)
{
    size_t *tied_to;
    EL_TRY(el_state_find_tied(job, &tied_to, err));
    el_status status = load_source(job, config, tied_to, err);
    free(tied_to);
    return status;
}

/* A checkpoint in the work folder wins over the starting point, which then need not even exist. */
el_status el_start_choose(elastic_job *job, const elastic_config *config, el_error *err)
{
    if (job->evaluate_only) return load(job, config, err);
    json_t *run;
    el_path path;
    EL_TRY(name_start(job, config, err));
    EL_TRY(el_catalog_peek(job->work_dir.text, &run, &path, err));
    if (!run) {
        if (*job->start) EL_TRY(load(job, config, err));
        job->run.has_begun = false;
        return EL_OK;
    }
    el_status status = check_start(job, run, err);
    if (status == EL_OK) status = el_start_check_run(job, run, path.text, err);
    el_settings_follow_run(job, run);
    json_decref(run);
    return status;
}
