/* The settings: whatever decides the result, and so tells one job from another. */
#include <inttypes.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "common/cli/arguments.h"
#include "trainer/core/job.h"

/* The keys that runs began to record with version 2, by how they start. */
static const char *const added_in_version_2[] = {EL_ARGUMENT_PREFIX,      "data.fingerprint",
                                                 "data.test_fingerprint", "data.train_fingerprint",
                                                 "optimizer.parameters",  "schedule."};

static bool is_argument(const char *key)
{
    return el_starts_with(key, EL_ARGUMENT_PREFIX);
}

/* The starting point has a check of its own, and may be left out once there is a checkpoint. */
static void forget_starting_point(json_t *settings, const elastic_config *config)
{
    const char *source = config->resume_from ? config->resume_from : config->load_from;
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe (settings, next, key, value) {
        const char *text =
            json_is_string(value) ? json_string_value(value) : el_json_text(value, EL_JSON_PATH);
        if (source && is_argument(key) && *text && el_same(text, source))
            (void)json_object_del(settings, key);
    }
}

static el_status add_arguments(json_t *settings, const elastic_config *config, el_error *err)
{
    if (config->arguments)
        EL_TRY(el_argv_describe(settings, config->arguments, config->ignored_arguments,
                                EL_ARGV_IN_PLACE, err));
    else if (!config->settings)
        EL_TRY(el_argv_describe_own(settings, config->ignored_arguments, EL_ARGV_IN_PLACE, err));
    forget_starting_point(settings, config);
    return EL_OK;
}

el_status el_settings_build(elastic_job *job, const elastic_config *config, el_error *err)
{
    job->settings = json_loads(config->settings ? config->settings : "{}", 0, NULL);
    if (!json_is_object(job->settings))
        return el_fail(err, EL_INVALID, "elastic_config.settings is not a JSON object");
    EL_TRY(add_arguments(job->settings, config, err));
    const el_plan *plan = &job->plan;
    json_t *ours = json_pack(
        "{s:I, s:I, s:I, s:I, s:b, s:I, s:I}", "epochs", (json_int_t)plan->epochs, "seed",
        (json_int_t)plan->seed, "batch.global", (json_int_t)plan->global_batch, "batch.micro",
        (json_int_t)plan->micro_batch, "batch.drop_last", plan->drop_last, "data.train_samples",
        (json_int_t)plan->train_samples, "data.test_samples", (json_int_t)plan->test_samples);
    if (json_object_update_new(job->settings, ours) == 0) return EL_OK;
    return el_fail_nomem(err, "listing the settings");
}

static bool is_added_in_version_2(const char *key)
{
    for (size_t i = 0; i < EL_COUNT(added_in_version_2); i++)
        if (el_starts_with(key, added_in_version_2[i])) return true;
    return false;
}

/* The Python package recorded this option, which AdamW fixes, if its PyTorch listed it. */
static void forget_fixed_options(json_t *stored, const json_t *ours)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe (stored, next, key, value) {
        char optimizer[64];
        el_format(optimizer, sizeof optimizer, "%.*s", (int)strcspn(key, "."), key);
        if (el_ends_with(key, ".decoupled_weight_decay") && !json_object_get(ours, key) &&
            el_same(el_json_text(stored, optimizer), "AdamW"))
            (void)json_object_del(stored, key);
    }
}

/* What version 1 did not record cannot be compared, and counts as ours. */
static bool upgrade(json_t *stored, json_t *ours)
{
    /* The earliest record this, although it does not change the result. */
    (void)json_object_del(stored, "reduce");
    forget_fixed_options(stored, ours);
    /* A job file's schedule was recorded but for its length, which by default was the job's. */
    bool has_schedule = json_object_get(stored, "schedule.name") != NULL;
    if (el_same(el_json_text(stored, "schedule.name"), "cosine") &&
        json_object_get(ours, "schedule.length")) {
        json_t *given = json_object_get(stored, "schedule.epochs");
        if (json_object_set(stored, "schedule.length",
                            given ? given : json_object_get(stored, "epochs")) != 0)
            return false;
        (void)json_object_del(stored, "schedule.epochs");
    }
    const char *key;
    json_t *value;
    json_object_foreach (ours, key, value)
        if (is_added_in_version_2(key) && !json_object_get(stored, key) &&
            !(has_schedule && el_starts_with(key, "schedule.")) &&
            json_object_set(stored, key, value) != 0)
            return false;
    return true;
}

/* A run's settings as this release would have recorded them. NULL if out of memory. */
static json_t *stored_settings(const elastic_job *job, const json_t *run)
{
    json_t *recorded = json_object_get(run, "settings");
    json_t *stored = json_is_object(recorded) ? json_copy(recorded) : json_object();
    if (!stored || el_json_integer(run, "settings_version") >= 2 ||
        !json_object_get(stored, "epochs") || upgrade(stored, job->settings))
        return stored;
    json_decref(stored);
    return NULL;
}

/* As in `train 10` and `train -e 10`, where no name says what the number is. */
static bool gives_epochs(const json_t *settings, const char *key)
{
    if (!is_argument(key)) return false;
    const char *name = key + strlen(EL_ARGUMENT_PREFIX);
    int64_t number;
    return (*name == '#' || strlen(name) == 1) &&
           el_parse_integer(el_json_text(settings, key), &number) &&
           number == el_json_integer(settings, "epochs");
}

static bool read_number(const json_t *value, double *out)
{
    *out = json_number_value(value);
    return json_is_number(value) ||
           (json_is_string(value) && el_parse_real(json_string_value(value), out));
}

static bool raises_steps(const json_t *stored, const json_t *ours, const char *key)
{
    double was, is;
    return el_argv_may_count_steps(key) && read_number(json_object_get(stored, key), &was) &&
           read_number(json_object_get(ours, key), &is) && is > was;
}

bool el_settings_are_longer(const elastic_job *job, const json_t *run)
{
    const json_t *stored = json_object_get(run, "settings");
    const char *key;
    json_t *value;
    json_object_foreach (job->settings, key, value)
        if (raises_steps(stored, job->settings, key)) return true;
    return el_json_integer(stored, "epochs") < (int64_t)job->plan.epochs;
}

/* Raising a length is allowed. What depends on it is a setting of its own. A number of steps that
 * would leave the job finished is no length, but a setting such as a sampler's. */
static bool allow_longer(const elastic_job *job, const json_t *run, json_t *stored)
{
    json_t *ours = job->settings;
    el_progress saved;
    bool goes_on =
        el_state_read_progress(job, run, &saved) && !el_plan_complete(&job->plan, &saved);
    bool more_epochs = el_json_integer(stored, "epochs") < el_json_integer(ours, "epochs");
    const char *key;
    json_t *value;
    json_object_foreach (ours, key, value) {
        bool is_new_length = el_argv_may_count_steps(key) && !json_object_get(stored, key);
        bool follows_epochs =
            is_new_length || (gives_epochs(ours, key) && gives_epochs(stored, key));
        if (((more_epochs && follows_epochs) || (goes_on && raises_steps(stored, ours, key))) &&
            json_object_set(stored, key, value) != 0)
            return false;
    }
    return !more_epochs || json_object_set(stored, "epochs", json_object_get(ours, "epochs")) == 0;
}

/* Adds each key of `listed` on which the two differ, with its stored value. */
static bool add_changes(json_t *changes, json_t *listed, const json_t *stored, const json_t *ours)
{
    const char *key;
    json_t *value;
    json_object_foreach (listed, key, value) {
        json_t *was = json_object_get(stored, key);
        if (!el_json_values_agree(json_object_get(ours, key), was) &&
            json_object_set(changes, key, was ? was : json_null()) != 0)
            return false;
    }
    return true;
}

el_status el_settings_changes(const elastic_job *job, const json_t *run, json_t **out,
                              el_error *err)
{
    json_t *stored = stored_settings(job, run);
    json_t *changes = json_object();
    /* A PyTorch file's run has no settings. */
    bool listed = stored && changes &&
                  (json_object_size(stored) == 0 ||
                   (add_changes(changes, job->settings, stored, job->settings) &&
                    add_changes(changes, stored, stored, job->settings)));
    json_decref(stored);
    if (!listed) {
        json_decref(changes);
        return el_fail_nomem(err, "comparing settings");
    }
    *out = changes;
    return EL_OK;
}

void el_settings_follow_run(elastic_job *job, const json_t *run)
{
    const char *key;
    json_t *ours;
    json_object_foreach (job->settings, key, ours) {
        const json_t *stored = json_object_get(json_object_get(run, "settings"), key);
        const json_t *path = json_object_get(ours, EL_JSON_PATH);
        if (path && stored && !json_object_get(stored, EL_JSON_CONTENTS) &&
            el_json_values_agree(ours, stored))
            (void)json_object_del(ours, EL_JSON_CONTENTS);
    }
}

static void append_ways_out(el_error *err, const char *differences, const json_t *stored)
{
    char *out = err->message;
    if (strstr(differences, "\nschedule.length:") && json_object_get(stored, "schedule.name") &&
        json_object_get(stored, "schedule.length"))
        el_append(out, sizeof err->message,
                  "\nA schedule of another length has other rates at every step, so the rate would "
                  "jump. To keep the schedule, set schedule.epochs to "
                  "%" PRId64 ".",
                  el_json_integer(stored, "schedule.length"));
    if (strstr(differences, "\n" EL_ARGUMENT_PREFIX))
        el_append(out, sizeof err->message,
                  "\nIf an argument does not change the result, name it in the program's "
                  "ignored_arguments.");
    el_append(out, sizeof err->message,
              "\nTo join that run, give the same. Once it has stopped, to go on with the new ones "
              "add --accept-changes; to start over add --fresh or give another --work-dir.");
}

el_status el_settings_check(const elastic_job *job, const json_t *run, const char *path,
                            el_error *err)
{
    if (job->accept_changes) return EL_OK;
    json_t *stored = stored_settings(job, run);
    char list[EL_MESSAGE_BYTES / 2] = "";
    el_status status = EL_OK;
    if (!stored || !allow_longer(job, run, stored)) {
        status = el_fail_nomem(err, "comparing settings");
    } else if (el_json_differences(list, sizeof list, job->settings, stored, "there") > 0) {
        status =
            el_fail(err, EL_INVALID,
                    "the training settings differ from those of the checkpoint %s:%s", path, list);
        append_ways_out(err, list, stored);
    }
    json_decref(stored);
    return status;
}

json_t *el_settings_for_peers(const elastic_job *job)
{
    json_t *settings = json_copy(job->settings);
    json_t *more = json_pack("{s:b, s:I, s:b, s:s*, s:b, s:s}", "history", job->keep_history,
                             "checkpoint.replicas", (json_int_t)job->saving.replicas,
                             "checkpoint.keep_best", job->saving.keep_best, "best.metric",
                             job->best_metric, "best.lowest", job->best_is_lowest, "reduce",
                             job->parameter_server ? "parameter-server" : "all-reduce");
    if (json_object_update_new(settings, more) == 0) return settings;
    json_decref(settings);
    return NULL;
}
