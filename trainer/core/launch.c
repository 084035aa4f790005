/* The options that a launcher was given for this program, such as elastic-agent's --resume. */
#include <errno.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "common/cli/program.h"
#include "common/workdir/workdir.h"
#include "trainer/core/job.h"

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

el_status el_launch_apply(elastic_config *config, el_path *default_work_dir, el_error *err)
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
