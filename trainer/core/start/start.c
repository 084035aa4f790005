#include "trainer/core/start/start.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/cli/program.h"
#include "storage/catalog_source.h"
#include "storage/source/python_state.h"
#include "storage/source/source.h"
#include "storage/source/url.h"
#include "trainer/core/start/import.h"
#include "trainer/core/state/landing.h"

static const char *source_of(const elastic_config *config)
{
    return config->resume_from ? config->resume_from : config->load_from;
}

/* Absolute, but with its links, which may be gone or lead elsewhere when a worker restarts. */
static el_status spell_path(el_path *out, const char *path, el_error *err)
{
    el_path rest;
    EL_TRY(el_path_format(&rest, err, "%s", path));
    EL_TRY(el_path_resolve(out, path[0] == '/' ? "/" : ".", err));
    char *position;
    for (char *name = strtok_r(rest.text, "/", &position); name;
         name = strtok_r(NULL, "/", &position)) {
        if (el_same(name, ".")) continue;
        EL_TRY(el_path_join(out, out->text, name, err));
        if (el_same(name, "..")) EL_TRY(el_path_resolve(out, out->text, err));
    }
    return EL_OK;
}

static bool is_same_file(const char *a, const char *b)
{
    el_path real_a, real_b;
    el_error ignored;
    return !el_is_url(a) && !el_is_url(b) && el_path_resolve(&real_a, a, &ignored) == EL_OK &&
           el_path_resolve(&real_b, b, &ignored) == EL_OK && el_same(real_a.text, real_b.text);
}

/* What stands before and after the path in the name of a starting point. */
typedef struct {
    const char *verb;
    char options[512];
} start_words;

static start_words words_of(const elastic_config *config)
{
    start_words words = {.verb = config->resume_from ? "resume " : "load "};
    char *text = words.options;
    size_t size = sizeof words.options;
    if (config->start_from_best) el_append(text, size, " --best");
    if (config->start_key) el_append(text, size, " --key %s", config->start_key);
    if (config->has_epochs_done)
        el_append(text, size, " --epochs-done %" PRIu64, config->epochs_done);
    if (config->optimizer_state)
        el_append(text, size, " --optimizer-state %s", config->optimizer_state);
    return words;
}

/* Sets settings->start, which stays empty if the source is the work folder itself. */
static el_status name_start(el_settings *settings, const elastic_config *config, el_error *err)
{
    const char *source = source_of(config);
    if (!source) return EL_OK;
    el_path spelt;
    if (el_is_url(source))
        el_url_show(&spelt, source);
    else
        EL_TRY(spell_path(&spelt, source, err));
    if (config->resume_from && is_same_file(source, config->work_dir)) {
        if (!config->start_from_best) return EL_OK;
        return el_fail(err, EL_INVALID,
                       "the run in %s goes on from its newest checkpoint; to go back to its best, "
                       "give another %s",
                       source, config->option_names.work_dir);
    }
    char start[sizeof settings->start];
    start_words words = words_of(config);
    el_format(start, sizeof start, "%s%s%s", words.verb, spelt.text, words.options);
    /* Compare it later in the form in which it will be stored. */
    json_t *stored = el_json_string(start);
    if (!stored) return el_fail_nomem(err, "naming the starting point");
    el_copy(settings->start, sizeof settings->start, json_string_value(stored));
    json_decref(stored);
    return EL_OK;
}

/* Whether this worker names that starting point, by any path, or none. */
static bool agrees_with(const el_settings *settings, const elastic_config *config,
                        const char *recorded)
{
    if (!*settings->start || el_same(settings->start, recorded)) return true;
    start_words words = words_of(config);
    if (!el_starts_with(recorded, words.verb)) return false;
    const char *rest = recorded + strlen(words.verb);
    el_path path;
    return el_ends_with(rest, words.options) &&
           el_format(path.text, sizeof path.text, "%.*s",
                     (int)(strlen(rest) - strlen(words.options)), rest) &&
           is_same_file(path.text, source_of(config));
}

static el_status check_start(el_settings *settings, const elastic_config *config, const json_t *run,
                             el_error *err)
{
    const char *recorded = el_json_text(run, "start");
    if (!agrees_with(settings, config, recorded))
        return el_fail(err, EL_INVALID,
                       "the run in %s began %s%s, not with --%s.\nTo go on with that run leave the "
                       "starting point out; to start over add %s or give another %s.",
                       config->work_dir, *recorded ? "with --" : "from new weights", recorded,
                       settings->start, config->option_names.fresh, config->option_names.work_dir);
    el_copy(settings->start, sizeof settings->start, recorded);
    return EL_OK;
}

/* One of our checkpoints as it is, for the caller to judge. Without a resume the caller gets only
 * tensors, so a model that has other entries is not taken, and *must_fit is set. */
static el_status adopt_own(const el_start *start, const char *source, bool resuming, bool *must_fit,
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
    el_status status =
        resuming ? el_settings_check(start->state->settings, snapshot.run, path.text, err) : EL_OK;
    if (status == EL_OK) {
        status = resuming ? el_landing_adopt_bytes(start->state, &snapshot.layout, snapshot.bytes,
                                                   snapshot.run, err)
                          : el_state_adopt_bytes(start->state, &snapshot.layout, snapshot.bytes,
                                                 NULL, err);
        if (status != EL_OK) el_error_prefix(err, "%s", path.text);
    }
    if (status == EL_OK && start->config->evaluate_only)
        (void)el_settings_read_progress(start->state->settings, snapshot.run,
                                        &start->state->run.progress);
    else if (status == EL_OK && start->speaks)
        el_log("starting from %s%s", resuming ? "" : "the weights of ", path.text);
    el_snapshot_deinit(&snapshot);
    return status;
}

static el_status load_source(const el_start *start, el_error *err)
{
    const elastic_config *config = start->config;
    const char *source = source_of(config) ? source_of(config) : config->work_dir;
    bool resuming = config->resume_from && !config->evaluate_only;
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
                           "%s is resumed whole, where it stopped: --key, %s, "
                           "--epochs-done and --optimizer-state do not apply",
                           source, config->option_names.allow_mismatch);
        bool may_renew_head = config->head && !resuming && !config->evaluate_only;
        /* Another run may have had two tensors where this model has one. */
        bool must_fit = has_rules || may_renew_head || (start->tied_to && !resuming);
        if (!must_fit) EL_TRY(adopt_own(start, source, resuming, &must_fit, err));
        if (!must_fit) return EL_OK;
    }
    el_weights *weights;
    const el_source_options options = {.key = config->start_key, .prefer_online = true};
    EL_TRY(el_source_open(source, &options, &weights, err));
    el_status status = el_import(start, weights, err);
    el_weights_destroy(weights);
    return status;
}

static el_status load(el_state *state, const elastic_config *config, bool speaks, el_error *err)
{
    size_t *tied_to;
    EL_TRY(el_state_find_tied(state, &tied_to, err));
    el_status status = load_source(&(el_start){state, config, tied_to, speaks}, err);
    free(tied_to);
    return status;
}

bool el_start_has_holders(void)
{
    const char *state = getenv(EL_LAUNCH_RUN_STATE);
    return state && *state;
}

/* Holders can be lost before they hand the state on. Until the job has a checkpoint that is likely
 * enough for a starting point to be worth reading, if it is still there. */
static el_status start_without_checkpoint(el_state *state, const elastic_config *config,
                                          bool speaks, el_error *err)
{
    el_settings *settings = state->settings;
    const char *source = *settings->start ? source_of(config) : NULL;
    const char *running = el_start_has_holders() ? getenv(EL_LAUNCH_RUN_START) : NULL;
    if (running && *running && agrees_with(settings, config, running)) {
        const char *run_state = getenv(EL_LAUNCH_RUN_STATE);
        el_copy(settings->start, sizeof settings->start, running);
        state->lacks_start = !source || (run_state && el_same(run_state, "saved")) ||
                             (!el_is_url(source) && !el_exists(source));
    }
    if (source && !state->lacks_start) EL_TRY(load(state, config, speaks, err));
    state->run.has_begun = false;
    return EL_OK;
}

el_status el_start_choose(el_state *state, const elastic_config *config, const json_t *run,
                          const char *path, bool speaks, el_error *err)
{
    if (config->evaluate_only) return load(state, config, speaks, err);
    el_settings *settings = state->settings;
    EL_TRY(name_start(settings, config, err));
    if (!run) return start_without_checkpoint(state, config, speaks, err);
    el_status status = check_start(settings, config, run, err);
    if (status == EL_OK) status = el_settings_check(settings, run, path, err);
    el_settings_follow_run(settings, run);
    return status;
}
