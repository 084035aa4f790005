#include "agent/folder/upkeep.h"

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/workdir/fresh.h"

/* After etcd has lost its keys, a peer may note the new record before we have seen it. */
enum { STRANGE_ROUND_LIMIT = 10 };

static void mark_stop(el_folder_upkeep *self)
{
    if (!self->is_stopped || self->marked_stop) return;
    self->marked_stop = true;
    el_error err;
    if (el_workdir_mark_stopped(self->who.work_dir.text, self->who.job_id, &err) != EL_OK)
        el_warn("only etcd remembers the stop: %s", err.message);
}

static void keep_endpoint(el_folder_upkeep *self)
{
    const el_endpoint_file *endpoint = &self->endpoint;
    const char *work_dir = self->who.work_dir.text;
    uint64_t hash = el_random_named(el_random_named(0, endpoint->job_id), endpoint->etcd);
    bool is_news = hash != self->written_endpoint;
    if (!*endpoint->job_id || (!is_news && (self->is_last || el_endpoint_file_exists(work_dir))))
        return;
    self->written_endpoint = hash;
    el_error err;
    if (el_endpoint_file_write(work_dir, endpoint, &err) != EL_OK && is_news)
        el_warn("elastic-ctl will need --etcd and --job-id: %s", err.message);
}

static bool is_taken(el_folder_upkeep *self, const el_workdir_owner *owner)
{
    const el_claimant *who = &self->who;
    bool is_strange = owner->run != who->run && !el_same(owner->etcd_name, who->etcd_name);
    self->strange_rounds = is_strange && !self->etcd_away ? self->strange_rounds + 1 : 0;
    return !el_same(owner->job_id, who->job_id) || self->strange_rounds >= STRANGE_ROUND_LIMIT;
}

static el_status keep_claim(el_folder_upkeep *self, el_error *err)
{
    const el_claimant *who = &self->who;
    const char *work_dir = who->work_dir.text;
    el_workdir_user user = el_claimant_as_user(who);
    el_workdir_owner owner;
    if (who->run != self->noted_run) EL_TRY(el_workdir_write_owner(work_dir, &user, err));
    self->noted_run = who->run;
    EL_TRY(el_workdir_keep_claim(work_dir, &user, &self->lock, &owner, err));
    if (is_taken(self, &owner)) {
        el_error_set(&self->taken, EL_IO,
                     "%s%s has taken the work folder %s, whose locks were deleted or do not reach "
                     "every machine; saving there and stopping",
                     *owner.job_id ? "another run of job " : "a program with no agent",
                     owner.job_id, work_dir);
        return EL_OK;
    }
    if (self->uses_secret) EL_TRY(el_secret_keep(&self->secret, work_dir, err));
    if (who->was_given_fresh && !el_fresh_is_marked(work_dir, who->command_hash))
        EL_TRY(el_fresh_mark(work_dir, who->command_hash, err));
    el_workdir_touch_locks(work_dir);
    return EL_OK;
}

/* Each node lets go of its lock before it looks, so of several that leave at once, one is last. */
static el_status give_up_claim(el_folder_upkeep *self, el_error *err)
{
    const char *work_dir = self->who.work_dir.text;
    el_close(&self->lock);
    if (!self->is_over || !el_fresh_has_marks(work_dir)) return EL_OK;
    el_workdir_owner owner;
    EL_TRY(el_workdir_read_owner(work_dir, &owner, err));
    return owner.is_live ? EL_OK : el_fresh_unmark(work_dir, err);
}

void el_folder_upkeep_round(void *upkeep)
{
    el_folder_upkeep *self = upkeep;
    mark_stop(self);
    el_error err;
    el_status status = EL_OK;
    if (self->who.run != 0)
        status = self->is_last ? give_up_claim(self, &err) : keep_claim(self, &err);
    if (self->taken.status == EL_OK) keep_endpoint(self);
    if (status != EL_OK && !self->warned) el_warn("%s", err.message);
    self->warned = status != EL_OK;
}
