#include "trainer/app/fresh_check.h"

#include <inttypes.h>

#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"
#include "trainer/bridge/errors.h"

/* Opens the job in an empty folder, so that it meets every check that the real start will. */
static el_status try_start(const elastic_config *config, el_error *err)
{
    char name[32];
    el_path folder;
    el_format(name, sizeof name, "rehearsal-%" PRIx64, el_token_create());
    EL_TRY(el_workdir_lock_path(&folder, config->work_dir, name, err));
    elastic_config trial = *config;
    trial.work_dir = folder.text;
    elastic_job *job = NULL;
    elastic_error cause;
    el_status status = el_error_from_public(elastic_open(&trial, &job, &cause), &cause, err);
    elastic_close(job);
    el_error leftover;
    if (el_remove_tree(folder.text, &leftover) != EL_OK) el_warn("%s", leftover.message);
    return status;
}

el_status el_fresh_check(const elastic_config *config, el_error *err)
{
    const char *source = config->resume_from ? config->resume_from : config->load_from;
    if (!source) return EL_OK;
    EL_TRY(el_workdir_check_outside(config->work_dir, source, err));
    el_log("trying the starting point before --fresh moves anything");
    return try_start(config, err);
}
