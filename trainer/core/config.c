#include "trainer/core/config.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/cli/program.h"
#include "common/protocol/generation.h"
#include "common/workdir/workdir.h"

enum { BATCH_LIMIT = 1 << 24, EPOCH_LIMIT = 1 << 22 };
#define SAMPLE_LIMIT (UINT64_C(1) << 40)

/* A caller that was built against an earlier release lacks the newer fields, which are then zero.
 * The first release's ended before `arguments`. */
static el_status widen_config(const elastic_config *narrow, elastic_config *out, el_error *err)
{
    if (narrow->size < offsetof(elastic_config, arguments) || narrow->size > sizeof *out)
        return el_fail(err, EL_INVALID, "elastic_config.size does not match this libelastic");
    *out = (elastic_config){0};
    memcpy(out, narrow, narrow->size);
    return EL_OK;
}

static const char *given(const char *variable, const char *otherwise)
{
    const char *value = getenv(variable);
    return value && *value ? value : otherwise;
}

/* The agent's lock and events would otherwise be in one folder, and the checkpoints in another. */
static el_status check_same_folder(const char *ours, const char *launchers, el_error *err)
{
    el_path resolved;
    EL_TRY(el_path_resolve(&resolved, ours, err));
    if (el_same(resolved.text, launchers)) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "the program names the work folder %s, but its agent uses %s; give the agent a "
                   "--work-dir",
                   ours, launchers);
}

static el_status apply_launcher(elastic_config *config, el_path *default_work_dir, el_error *err)
{
    const char *folder = given(EL_LAUNCH_WORK_DIR, NULL);
    if (folder && config->work_dir && given(EL_LAUNCH_DEFAULT_WORK_DIR, NULL))
        EL_TRY(check_same_folder(config->work_dir, folder, err));
    if (folder) config->work_dir = folder;
    if (!config->work_dir) {
        EL_TRY(el_workdir_default(default_work_dir, program_invocation_short_name, err));
        config->work_dir = default_work_dir->text;
    }
    if (given(EL_LAUNCH_RESUME, NULL) || given(EL_LAUNCH_LOAD, NULL)) {
        config->resume_from = given(EL_LAUNCH_RESUME, NULL);
        config->load_from = given(EL_LAUNCH_LOAD, NULL);
    }
    config->start_key = given(EL_LAUNCH_KEY, config->start_key);
    config->allow_mismatch = given(EL_LAUNCH_ALLOW_MISMATCH, config->allow_mismatch);
    config->optimizer_state = given(EL_LAUNCH_OPTIMIZER_STATE, config->optimizer_state);
    int epochs_done = el_variable_number(EL_LAUNCH_EPOCHS_DONE, -1);
    config->has_epochs_done |= epochs_done >= 0;
    if (epochs_done >= 0) config->epochs_done = (uint64_t)epochs_done;
    config->start_from_best |= given(EL_LAUNCH_BEST, NULL) != NULL;
    config->accept_changes |= given(EL_LAUNCH_ACCEPT_CHANGES, NULL) != NULL;
    config->evaluate_only |= given(EL_LAUNCH_EVALUATE, NULL) != NULL;
    return EL_OK;
}

static void name_options(elastic_option_names *names)
{
    if (!names->work_dir) names->work_dir = "--work-dir";
    if (!names->fresh) names->fresh = "--fresh";
    if (!names->accept_changes) names->accept_changes = "--accept-changes";
    if (!names->allow_mismatch) names->allow_mismatch = "--allow-mismatch";
}

static el_status check_range(const char *name, uint64_t value, uint64_t min, uint64_t max,
                             el_error *err)
{
    if (value >= min && value <= max) return EL_OK;
    return el_fail(err, EL_INVALID, "%s is %" PRIu64 ", but must be from %" PRIu64 " to %" PRIu64,
                   name, value, min, max);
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
        return el_fail(err, EL_INVALID, "--key and %s need --load or --resume",
                       c->option_names.allow_mismatch);
    if (c->start_from_best && !c->resume_from && !c->load_from && !c->evaluate_only)
        return el_fail(err, EL_INVALID, "--best needs --evaluate, --load or --resume");
    if (c->train_sum_count == 0 || (c->test_samples > 0 && c->test_sum_count == 0))
        return el_fail(err, EL_INVALID, "elastic_config needs a sum for each kind of task");
    if (c->evaluate_only && c->test_samples == 0)
        return el_fail(err, EL_INVALID, "there is nothing to evaluate: the data has no test set");
    if (c->roll_back && c->cross_check_every == ELASTIC_NEVER)
        return el_fail(err, EL_INVALID, "roll_back needs cross-checks, but they are turned off");
    if (!(c->max_seconds >= 0))
        return el_fail(err, EL_INVALID, "max_seconds is %g, but must be at least 0",
                       c->max_seconds);
    EL_TRY(check_range("epochs", c->epochs, c->max_steps == 0, EPOCH_LIMIT, err));
    EL_TRY(check_range("max_steps", c->max_steps, 0, UINT32_MAX, err));
    EL_TRY(check_range("evaluate_every_steps", c->evaluate_every_steps, 0, UINT32_MAX, err));
    EL_TRY(check_range("checkpoint.replicas", c->checkpoint_replicas, 0, EL_MAX_WORLD, err));
    EL_TRY(check_range("skip_nonfinite", c->skip_nonfinite, 0, SAMPLE_LIMIT, err));
    if (c->cross_check_every != ELASTIC_NEVER)
        EL_TRY(check_range("cross_check_every", c->cross_check_every, 0, SAMPLE_LIMIT, err));
    EL_TRY(check_range("batch.global", c->global_batch, 1, BATCH_LIMIT, err));
    EL_TRY(check_range("batch.micro", c->micro_batch, 1, BATCH_LIMIT, err));
    EL_TRY(check_range("the number of training samples", c->train_samples,
                       c->drop_last ? c->global_batch : 1, SAMPLE_LIMIT, err));
    return check_range("the number of test samples", c->test_samples, 0,
                       c->micro_batch * BATCH_LIMIT, err);
}

el_status el_config_prepare(const elastic_config *config, elastic_config *out,
                            el_path *default_work_dir, el_error *err)
{
    EL_TRY(widen_config(config, out, err));
    EL_TRY(apply_launcher(out, default_work_dir, err));
    name_options(&out->option_names);
    return check_config(out, err);
}
