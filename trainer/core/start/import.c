#include "trainer/core/start/import.h"

#include <inttypes.h>
#include <math.h>

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "storage/weights/epoch.h"
#include "storage/weights/fit.h"
#include "trainer/core/state/adoption.h"

static void report_tensors(const el_fit_report *report)
{
    char how[EL_NAME_TEXT_BYTES + 128] = "";
    if (*report->prefix) el_append(how, sizeof how, ", from under %s", report->prefix);
    if (report->converted_from)
        el_append(how, sizeof how, ", converted from %s", report->converted_from);
    if (report->new_counters > 0)
        el_append(how, sizeof how, "; %zu batch counters start from 0", report->new_counters);
    el_log("loaded %zu of the model's %zu tensors%s", report->loaded,
           report->loaded + report->kept.count + report->new_counters, how);
    if (report->left_out.count > 0)
        el_log("left out %zu: %s", report->left_out.count, report->left_out.text);
    if (report->kept.count > 0)
        el_log("newly initialised %zu: %s", report->kept.count, report->kept.text);
}

static bool has_numbered_parameters(const json_t *groups)
{
    for (size_t group = 0; group < json_array_size(groups); group++) {
        const json_t *names = json_object_get(json_array_get(groups, group), "params");
        for (size_t i = 0; i < json_array_size(names); i++)
            if (*json_string_value(json_array_get(names, i)) == EL_NUMBERED_MARK) return true;
    }
    return false;
}

static const char *why_no_momentum(const el_weights *weights)
{
    if (!weights->groups) return "it holds no optimizer for this model";
    if (el_weights_count(weights, EL_ROLE_OPTIMIZER) == 0) return "its optimizer has no state";
    return "its optimizer did not train them";
}

/* Momentum on the wrong tensor, or none where the file has some, is another run than the file's. */
static el_status check_parameters_known(const elastic_config *config, const el_weights *weights,
                                        const el_fit_report *report, el_error *err)
{
    if (report->optimizer_kept > 0 && !report->other_optimizer &&
        el_weights_count(weights, EL_ROLE_OPTIMIZER) > 0 &&
        has_numbered_parameters(weights->groups))
        return el_fail(
            err, EL_INVALID,
            "%s: its optimizer only numbers its parameters, and neither their order nor "
            "their shapes tell which %zu of them are.\nSave it from an optimizer that was "
            "given named_parameters(), or go on without its state with "
            "--optimizer-state zero.",
            weights->path.text, report->optimizer_kept);
    if (report->optimizer_loaded == 0 || !weights->order_is_assumed || config->optimizer_state)
        return EL_OK;
    return el_fail(
        err, EL_INVALID,
        "%s: its optimizer has several groups and only numbers their parameters, of "
        "which some have the same shape.\nIf each group lists them in the model's order, "
        "add --optimizer-state in-order; to go on without its state, --optimizer-state "
        "zero.",
        weights->path.text);
}

static void report_momentum(const el_weights *weights, const el_fit_report *report)
{
    char why[128];
    if (report->other_optimizer)
        el_format(why, sizeof why, "its optimizer (%s) is not of the job's kind",
                  report->other_optimizer);
    else
        el_copy(why, sizeof why, why_no_momentum(weights));
    if (report->optimizer_loaded > 0)
        el_log("loaded the momentum of %zu parameter%s", report->optimizer_loaded,
               el_plural(report->optimizer_loaded));
    if (report->optimizer_kept > 0)
        el_warn("%s has no momentum for %zu parameter%s, as %s; it starts from zero",
                weights->path.text, report->optimizer_kept, el_plural(report->optimizer_kept), why);
    else if (report->optimizer_loaded == 0)
        el_warn("no momentum was loaded, as the job's optimizer has none");
}

static double setting_value(const json_t *value)
{
    return json_is_boolean(value) ? json_is_true(value) : json_number_value(value);
}

/* A setting is a number, a flag, or a list of numbers. */
static bool setting_differs(const json_t *ours, const json_t *theirs)
{
    for (size_t i = 0; i < EL_MAX(json_array_size(ours), 1); i++) {
        double here = setting_value(json_is_array(ours) ? json_array_get(ours, i) : ours);
        double there = setting_value(json_is_array(ours) ? json_array_get(theirs, i) : theirs);
        if (fabs(here - there) > 1e-6 * fabs(here)) return true;
    }
    return false;
}

/* The stored "lr" may have been through a schedule, unlike "initial_lr". */
static const json_t *find_setting(const json_t *group, const char *key)
{
    const json_t *initial = el_same(key, "lr") ? json_object_get(group, "initial_lr") : NULL;
    return initial ? initial : json_object_get(group, key);
}

/* The job file decides. Of the groups that differ from it, this names the first. */
static void compare_setting(const el_start *start, const el_weights *weights, const char *key)
{
    char name[32];
    el_format(name, sizeof name, "optimizer.%s", key);
    const json_t *ours = json_object_get(start->state->settings->values, name);
    size_t count = json_array_size(weights->groups);
    for (size_t i = 0; ours && i < count; i++) {
        const json_t *theirs = find_setting(json_array_get(weights->groups, i), key);
        if (!theirs || !setting_differs(ours, theirs)) continue;
        char here[64];
        char there[64];
        el_json_show(here, sizeof here, ours);
        el_json_show(there, sizeof there, theirs);
        char group[64] = "";
        if (count > 1) el_format(group, sizeof group, "parameter group %zu of ", i);
        el_warn("%s is %s in the job, which is what counts, but %s in %s%s", name, here, there,
                group, weights->path.text);
        return;
    }
}

static void compare_settings(const el_start *start, const el_weights *weights)
{
    static const char *const keys[] = {"lr",       "momentum", "weight_decay",
                                       "nesterov", "betas",    "eps"};
    for (size_t i = 0; i < EL_COUNT(keys); i++)
        compare_setting(start, weights, keys[i]);
    const json_t *group = json_array_get(weights->groups, 0);
    if (json_is_false(json_object_get(group, "decoupled_weight_decay")) &&
        setting_value(json_object_get(group, "weight_decay")) != 0)
        el_warn("%s was trained with Adam, whose weight decay differs from AdamW's",
                weights->path.text);
}

/* Also writes a sentence that says how it came to that. */
static el_status read_epochs(const el_start *start, const el_weights *weights, uint64_t *finished,
                             char *how, size_t size, el_error *err)
{
    const elastic_config *config = start->config;
    const el_stored_progress *stored = &weights->progress;
    if (config->has_epochs_done) {
        *finished = config->epochs_done;
        el_format(how, size, "--epochs-done says that it has finished %" PRIu64, *finished);
        return EL_OK;
    }
    if (stored->epoch < 0)
        return el_fail(err, EL_INVALID,
                       "%s stores no epoch.\nSay how many it has finished with --epochs-done N, or "
                       "take only its weights with --load.",
                       weights->path.text);
    el_epoch_reading reading =
        el_epoch_read(stored, el_plan_steps_per_epoch(&start->state->settings->plan));
    if (!reading.because)
        return el_fail(
            err, EL_INVALID,
            "%s: nothing in it tells what its \"%s\" of %" PRId64 " means.\nIf that many "
            "epochs are finished, give --epochs-done %" PRId64 "; if it is the last "
            "finished one, counted from 0, give --epochs-done %" PRId64 ".",
            weights->path.text, stored->epoch_key, stored->epoch, stored->epoch, stored->epoch + 1);
    *finished = reading.finished;
    bool is_next = reading.finished == (uint64_t)stored->epoch;
    el_format(how, size,
              "its \"%s\" of %" PRId64 " is read as %s, counted from 0, so it has finished %" PRIu64
              " (%s); --epochs-done N says otherwise",
              stored->epoch_key, stored->epoch, is_next ? "the next one" : "the last finished one",
              reading.finished, reading.because);
    return EL_OK;
}

/* The "run" of a checkpoint at the end of an epoch that has yet to be evaluated. */
static el_status find_position(const el_start *start, const el_weights *weights, json_t **out,
                               el_error *err)
{
    const el_plan *plan = &start->state->settings->plan;
    char how[256];
    uint64_t finished;
    EL_TRY(read_epochs(start, weights, &finished, how, sizeof how, err));
    if (finished > plan->epochs)
        return el_fail(err, EL_INVALID,
                       "%s is beyond the job's %" PRIu64 " epochs: %s.\nRaise epochs, or take only "
                       "its weights with --load.",
                       weights->path.text, plan->epochs, how);
    if (start->speaks) el_log("epochs: %s", how);
    uint64_t step = finished * el_plan_steps_per_epoch(plan);
    *out = json_pack("{s:I, s:I, s:i, s:i}", "step", (json_int_t)step, "epoch",
                     (json_int_t)finished, "position", 0, "evaluated_step", 0);
    return *out ? EL_OK : el_fail_nomem(err, "resuming");
}

/* Our exports name their classes, and the outputs of one that is resumed keep their meaning. */
static el_status check_classes(const el_start *start, const el_weights *weights, el_error *err)
{
    const el_settings *settings = start->state->settings;
    if (!weights->class_names || !settings->class_names || settings->accept_changes ||
        json_equal(weights->class_names, settings->class_names))
        return EL_OK;
    return el_fail(err, EL_INVALID,
                   "%s was trained on other classes than the data's.\nTo go on with the new ones "
                   "add %s, or take only its weights with --load.",
                   weights->path.text, settings->option_names.accept_changes);
}

static el_status import_into(const el_start *start, el_weights *weights, el_snapshot *snapshot,
                             el_error *err)
{
    const elastic_config *config = start->config;
    bool resuming = config->resume_from && !config->evaluate_only;
    bool zeroes = config->optimizer_state && el_same(config->optimizer_state, "zero");
    /* To score or resume a model with a new head would be to do so on random weights. */
    const el_fit_rules rules = {.head = config->head,
                                .needs_head = resuming || config->evaluate_only,
                                .renews_head = config->renew_head,
                                .allowed = config->allow_mismatch,
                                .allowed_option = config->option_names.allow_mismatch,
                                .with_optimizer = resuming && !zeroes,
                                .tied_to = start->tied_to};
    el_fit_report report;
    EL_TRY(el_state_snapshot(start->state, snapshot, err));
    if (resuming && el_layout_find(&snapshot->layout, EL_BLOB_TENSOR))
        return el_fail(err, EL_INVALID,
                       "%s lacks a part of this program's state, such as its scheduler; resume a "
                       "checkpoint of this program, or take only the weights with --load",
                       weights->path.text);
    if (resuming) EL_TRY(check_classes(start, weights, err));
    EL_TRY(el_weights_fit(weights, &rules, snapshot, &report, err));
    EL_TRY(check_parameters_known(config, weights, &report, err));
    if (start->speaks) {
        el_log("starting from %s%s%s", resuming ? "" : "the weights of ", weights->path.text,
               el_weights_describe_origin(weights).text);
        report_tensors(&report);
        if (rules.with_optimizer) report_momentum(weights, &report);
        if (resuming && !report.other_optimizer) compare_settings(start, weights);
    }
    if (resuming) EL_TRY(find_position(start, weights, &snapshot->run, err));
    el_status status =
        el_state_adopt_bytes(start->state, &snapshot->layout, snapshot->bytes, snapshot->run, err);
    if (status != EL_OK) el_error_prefix(err, "%s", weights->path.text);
    return status;
}

el_status el_import(const el_start *start, el_weights *weights, el_error *err)
{
    el_snapshot snapshot = {0};
    el_status status = import_into(start, weights, &snapshot, err);
    el_snapshot_deinit(&snapshot);
    if (start->config->evaluate_only)
        (void)el_settings_read_progress(start->state->settings, weights->checkpoint.manifest.run,
                                        &start->state->run.progress);
    return status;
}
