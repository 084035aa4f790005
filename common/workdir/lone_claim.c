#include "common/workdir/lone_claim.h"

#include "common/base/clock.h"

enum { KEEP_EVERY_MS = 1000, RELEASE_PATIENCE_MS = 2000 };

el_status el_lone_claim_take(el_lone_claim *claim, const char *work_dir,
                             const el_workdir_user *user, bool fresh, el_error *err)
{
    EL_TRY(el_path_format(&claim->held.work_dir, err, "%s", work_dir));
    EL_TRY(el_workdir_claim(work_dir, user, fresh, &claim->held.lock, err));
    claim->is_held = true;
    claim->due_ms = el_now_ms() + KEEP_EVERY_MS;
    return EL_OK;
}

static void keep_lock(void *data)
{
    el_lone_lock *self = data;
    el_workdir_owner owner;
    el_error ignored; /* the next save reports a folder that fails */
    (void)el_workdir_keep_claim(self->work_dir.text, &(el_workdir_user){0}, &self->lock, &owner,
                                &ignored);
    el_workdir_touch_locks(self->work_dir.text);
}

static bool run_errand(el_lone_claim *claim, uint64_t patience_ms)
{
    const el_errand_call call = {keep_lock, &claim->held, sizeof claim->held};
    return el_errand_run(&claim->errand, call, patience_ms);
}

void el_lone_claim_keep(el_lone_claim *claim)
{
    if (!claim->is_held || el_now_ms() < claim->due_ms) return;
    claim->due_ms = el_now_ms() + KEEP_EVERY_MS;
    if (!claim->errand || run_errand(claim, 0)) (void)run_errand(claim, 0);
}

void el_lone_claim_release(el_lone_claim *claim)
{
    if (claim->is_held && (!claim->errand || run_errand(claim, RELEASE_PATIENCE_MS)))
        el_close(&claim->held.lock);
    el_errand_abandon(&claim->errand);
    claim->is_held = false;
}
