#include "trainer/core/state/settings.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/channel.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/cli/argv.h"
#include "storage/store/store.h"

#define ALLOW_UNLIKE "ELASTIC_ALLOW_UNLIKE"
#define STEP_LIMIT (INT64_C(1) << EL_STEP_BITS)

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

static bool add_unless_zero(json_t *values, const char *key, uint64_t number)
{
    return number == 0 || json_object_set_new(values, key, json_integer((json_int_t)number)) == 0;
}

/* A run that does not use these does not list them. */
static bool add_optional(json_t *values, const el_plan *plan)
{
    char order[64];
    el_sample_order_name(&plan->order, plan->train_samples, order, sizeof order);
    return add_unless_zero(values, "max_steps", plan->max_steps) &&
           add_unless_zero(values, "evaluate_every_steps", plan->evaluate_every_steps) &&
           (!*order || json_object_set_new(values, "data.order", json_string(order)) == 0);
}

static el_status list_values(el_settings *settings, const elastic_config *config, el_error *err)
{
    settings->values = json_loads(config->settings ? config->settings : "{}", 0, NULL);
    if (!json_is_object(settings->values))
        return el_fail(err, EL_INVALID, "elastic_config.settings is not a JSON object");
    EL_TRY(add_arguments(settings->values, config, err));
    const el_plan *plan = &settings->plan;
    json_t *ours = json_pack(
        "{s:I, s:I, s:I, s:I, s:b, s:I, s:I}", "epochs", (json_int_t)plan->epochs, "seed",
        (json_int_t)plan->seed, "batch.global", (json_int_t)plan->global_batch, "batch.micro",
        (json_int_t)plan->micro_batch, "batch.drop_last", plan->drop_last, "data.train_samples",
        (json_int_t)plan->train_samples, "data.test_samples", (json_int_t)plan->test_samples);
    if (json_object_update_new(settings->values, ours) == 0 && add_optional(settings->values, plan))
        return EL_OK;
    return el_fail_nomem(err, "listing the settings");
}

/* What checkpoints record about the job, besides its settings. */
static el_status copy_descriptions(el_settings *settings, const elastic_config *config,
                                   el_error *err)
{
    settings->numerics = strdup(config->numerics ? config->numerics : "");
    settings->scoring.metric = config->best_metric ? strdup(config->best_metric) : NULL;
    settings->class_names = config->class_names ? json_array() : NULL;
    bool copied = settings->numerics && !settings->scoring.metric == !config->best_metric &&
                  !settings->class_names == !config->class_names;
    for (size_t i = 0; copied && settings->class_names && i < config->class_count; i++) {
        if (!config->class_names[i]) return el_fail(err, EL_INVALID, "class %zu has no name", i);
        copied = json_array_append_new(settings->class_names,
                                       el_json_string(config->class_names[i])) == 0;
    }
    return copied ? EL_OK : el_fail_nomem(err, "opening the job");
}

static uint64_t steps_between_checks(const elastic_config *config)
{
    if (config->cross_check_every == ELASTIC_NEVER) return 0;
    return config->cross_check_every > 0 ? config->cross_check_every : ELASTIC_CROSS_CHECK_EVERY;
}

el_status el_settings_init(el_settings *settings, const elastic_config *config, el_error *err)
{
    bool on_gpu = config->memory == ELASTIC_CUDA || config->computes_on_gpu;
    /* An epoch has at least one step. */
    uint64_t epochs = config->epochs > 0 ? config->epochs : config->max_steps;
    *settings = (el_settings){.plan = {.seed = config->seed,
                                       .epochs = epochs,
                                       .train_samples = config->train_samples,
                                       .test_samples = config->test_samples,
                                       .global_batch = config->global_batch,
                                       .micro_batch = config->micro_batch,
                                       .smallest_micro_batch = config->smallest_micro_batch,
                                       .drop_last = config->drop_last,
                                       .max_steps = config->max_steps,
                                       .evaluate_every_steps = config->evaluate_every_steps},
                              .max_seconds = config->max_seconds,
                              .scoring.lowest = config->best_is_lowest,
                              .checkpoint_replicas = config->checkpoint_replicas,
                              .skip_nonfinite = config->skip_nonfinite,
                              .cross_check_every = steps_between_checks(config),
                              .roll_back = config->roll_back,
                              .keep_best = config->keep_best,
                              .keep_history = config->keep_history,
                              .parameter_server = config->parameter_server,
                              .on_gpu = on_gpu,
                              .fell_back_to_cpu = config->fell_back_to_cpu && !on_gpu,
                              .accept_changes = config->accept_changes,
                              .option_names = config->option_names,
                              .evaluate_only = config->evaluate_only};
    EL_TRY(el_sample_order_init(&settings->plan.order, config, err));
    EL_TRY(list_values(settings, config, err));
    return copy_descriptions(settings, config, err);
}

void el_settings_deinit(el_settings *settings)
{
    el_sample_order_deinit(&settings->plan.order);
    json_decref(settings->values);
    json_decref(settings->class_names);
    free(settings->numerics);
    free(settings->scoring.metric);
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
static json_t *stored_settings(const el_settings *settings, const json_t *run)
{
    json_t *recorded = json_object_get(run, "settings");
    json_t *stored = json_is_object(recorded) ? json_copy(recorded) : json_object();
    if (!stored || el_json_integer(run, "settings_version") >= 2 ||
        !json_object_get(stored, "epochs") || upgrade(stored, settings->values))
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

static bool has_max_steps(const el_settings *settings, const json_t *stored)
{
    return settings->plan.max_steps > 0 || json_object_get(stored, "max_steps");
}

/* Positive if the job ends at a later step than it would with the stored epochs and max_steps. */
static int compare_ends(const el_settings *settings, const json_t *stored)
{
    el_plan before = settings->plan;
    before.epochs = (uint64_t)el_json_integer(stored, "epochs");
    before.max_steps = (uint64_t)el_json_integer(stored, "max_steps");
    uint64_t was = el_plan_steps_left(&before, &(el_progress){0});
    uint64_t is = el_plan_steps_left(&settings->plan, &(el_progress){0});
    return (is > was) - (is < was);
}

/* Whether the job has more epochs or steps than that run had, or an argument such as --max-steps is
 * raised. */
static bool are_longer(const el_settings *settings, const json_t *run)
{
    const json_t *stored = json_object_get(run, "settings");
    const char *key;
    json_t *value;
    json_object_foreach (settings->values, key, value)
        if (raises_steps(stored, settings->values, key)) return true;
    if (has_max_steps(settings, stored)) return compare_ends(settings, stored) > 0;
    return el_json_integer(stored, "epochs") < (int64_t)settings->plan.epochs;
}

static bool read_count(const json_t *run, const char *key, uint64_t *out)
{
    const json_t *value = json_object_get(run, key);
    *out = (uint64_t)json_integer_value(value);
    return json_is_integer(value) && *out < STEP_LIMIT;
}

bool el_settings_read_progress(const el_settings *settings, const json_t *run, el_progress *out)
{
    el_progress progress = {.cut_short =
                                el_json_flag(run, "cut_short") && !are_longer(settings, run)};
    if (!read_count(run, "step", &progress.step) || !read_count(run, "epoch", &progress.epoch) ||
        !read_count(run, "position", &progress.position) ||
        !read_count(run, "evaluated_step", &progress.evaluated_step))
        return false;
    *out = el_plan_settle(&settings->plan, progress);
    return true;
}

/* Either limit may change, come or go, unless the job then ends sooner. Epochs that equal max_steps
 * only stand in for no limit, so a refusal does not name them. */
static bool allow_other_limits(const el_settings *settings, json_t *stored)
{
    const el_plan *plan = &settings->plan;
    bool ends_sooner = compare_ends(settings, stored) < 0;
    if (el_json_integer(stored, "epochs") == el_json_integer(stored, "max_steps"))
        (void)json_object_del(stored, "epochs");
    if ((!ends_sooner || plan->epochs == plan->max_steps) &&
        !add_unless_zero(stored, "epochs", plan->epochs))
        return false;
    if (ends_sooner) return true;
    (void)json_object_del(stored, "max_steps");
    return add_unless_zero(stored, "max_steps", plan->max_steps);
}

/* Raising a length is allowed. What depends on it is a setting of its own. A number of steps that
 * would leave the job finished is no length, but a setting such as a sampler's. */
static bool allow_longer(const el_settings *settings, const json_t *run, json_t *stored)
{
    json_t *ours = settings->values;
    el_progress saved;
    bool goes_on = el_settings_read_progress(settings, run, &saved) &&
                   !el_plan_complete(&settings->plan, &saved);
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
    if (has_max_steps(settings, stored)) return allow_other_limits(settings, stored);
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

el_status el_settings_changes(const el_settings *settings, const json_t *run, json_t **out,
                              el_error *err)
{
    json_t *stored = stored_settings(settings, run);
    json_t *changes = json_object();
    /* A PyTorch file's run has no settings. */
    bool listed = stored && changes &&
                  (json_object_size(stored) == 0 ||
                   (add_changes(changes, settings->values, stored, settings->values) &&
                    add_changes(changes, stored, stored, settings->values)));
    json_decref(stored);
    if (!listed) {
        json_decref(changes);
        return el_fail_nomem(err, "comparing settings");
    }
    *out = changes;
    return EL_OK;
}

void el_settings_follow_run(el_settings *settings, const json_t *run)
{
    const char *key;
    json_t *ours;
    json_object_foreach (settings->values, key, ours) {
        const json_t *stored = json_object_get(json_object_get(run, "settings"), key);
        const json_t *path = json_object_get(ours, EL_JSON_PATH);
        if (path && stored && !json_object_get(stored, EL_JSON_CONTENTS) &&
            el_json_values_agree(ours, stored))
            (void)json_object_del(ours, EL_JSON_CONTENTS);
    }
}

/* Whether one of the arguments of `listed` is not the same in `other`. */
static bool any_argument_differs(json_t *listed, const json_t *other)
{
    const char *key;
    json_t *value;
    json_object_foreach (listed, key, value)
        if (is_argument(key) && !el_json_values_agree(value, json_object_get(other, key)))
            return true;
    return false;
}

static void append_ways_out(el_error *err, json_t *ours, json_t *stored)
{
    char *out = err->message;
    const json_t *length = json_object_get(stored, "schedule.length");
    if (length && json_object_get(stored, "schedule.name") &&
        !el_json_values_agree(json_object_get(ours, "schedule.length"), length))
        el_append(out, sizeof err->message,
                  "\nA schedule of another length has other rates at every step, so the rate would "
                  "jump. To keep the schedule, set schedule.epochs to "
                  "%" PRId64 ".",
                  el_json_integer(stored, "schedule.length"));
    if (any_argument_differs(ours, stored) || any_argument_differs(stored, ours))
        el_append(out, sizeof err->message,
                  "\nIf an argument does not change the result, name it in the program's "
                  "ignored_arguments.");
}

static el_status check_values(const el_settings *settings, const json_t *run, const char *path,
                              el_error *err)
{
    if (settings->accept_changes) return EL_OK;
    json_t *stored = stored_settings(settings, run);
    char list[EL_MESSAGE_BYTES / 2] = "";
    el_status status = EL_OK;
    if (!stored || !allow_longer(settings, run, stored)) {
        status = el_fail_nomem(err, "comparing settings");
    } else if (el_json_differences(list, sizeof list, settings->values, stored, "there") > 0) {
        status =
            el_fail(err, EL_INVALID,
                    "the training settings differ from those of the checkpoint %s:%s", path, list);
        append_ways_out(err, settings->values, stored);
    }
    json_decref(stored);
    const elastic_option_names *names = &settings->option_names;
    if (status == EL_INVALID)
        el_append(
            err->message, sizeof err->message,
            "\nTo join that run, give the same. Once it has stopped, to go on with the new ones "
            "add %s; to start over add %s or give another %s.",
            names->accept_changes, names->fresh, names->work_dir);
    return status;
}

/* Runs of the first release do not name their device, but their numerics tell. */
static bool was_on_gpu(const json_t *run)
{
    const char *device = el_json_text(run, "device");
    return *device ? el_same(device, "cuda")
                   : strstr(el_json_text(run, "numerics"), "cuDNN") != NULL;
}

el_status el_settings_check(const el_settings *settings, const json_t *run, const char *path,
                            el_error *err)
{
    EL_TRY(check_values(settings, run, path, err));
    el_progress saved;
    if (!settings->fell_back_to_cpu || !was_on_gpu(run) ||
        el_variable_number(ALLOW_UNLIKE, 0) == 1 ||
        (el_settings_read_progress(settings, run, &saved) &&
         el_plan_complete(&settings->plan, &saved)))
        return EL_OK;
    return el_fail(
        err, EL_INVALID,
        "the run of %s was on a GPU, and none is in use here. On the CPU it would be far "
        "slower, and end with other bits.\nTo go on all the same, give a job file "
        "--device cpu, or a script " ALLOW_UNLIKE "=1.",
        path);
}

el_status el_settings_check_sendable(const el_settings *settings, el_error *err)
{
    enum { LONGEST_ESCAPE = 6 };
    size_t bytes = json_dumpb(settings->values, NULL, 0, JSON_COMPACT) +
                   LONGEST_ESCAPE * strlen(settings->numerics);
    if (bytes <= EL_LINE_LIMIT_BYTES / 2) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "the job's settings have %zu bytes, far too many for etcd; give a hash in place "
                   "of a long value",
                   bytes);
}

json_t *el_settings_for_peers(const el_settings *settings)
{
    json_t *values = json_copy(settings->values);
    json_t *more = json_pack(
        "{s:b, s:I, s:b, s:s*, s:b, s:s, s:I, s:I, s:b}", "history", settings->keep_history,
        "checkpoint.replicas", (json_int_t)settings->checkpoint_replicas, "checkpoint.keep_best",
        settings->keep_best, "best.metric", settings->scoring.metric, "best.lowest",
        settings->scoring.lowest, "reduce",
        settings->parameter_server ? "parameter-server" : "all-reduce", "skip_nonfinite",
        (json_int_t)settings->skip_nonfinite, "cross_check_every",
        (json_int_t)settings->cross_check_every, "roll_back", settings->roll_back);
    if (json_object_update_new(values, more) == 0) return values;
    json_decref(values);
    return NULL;
}
