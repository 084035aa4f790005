#include "agent/folder/claim.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/workdir/fresh.h"

enum {
    FOLLOW_MS = 5000, /* for the folder's users to notice a new record, if they share our etcd */
    EXPIRY_MS = 2000, /* etcd ends a lease a little late */
};

static const el_fresh_advice FRESH_ADVICE = {"--fresh", "--work-dir and --job-id"};

el_workdir_user el_claimant_as_user(const el_claimant *who)
{
    return (el_workdir_user){who->job_id, who->etcd_name, who->run, "--work-dir", "--fresh"};
}

/* A dead node's key stays until its lease ends, so keys that outlast one are of live nodes. */
static bool has_outlasted_a_lease(el_folder_claim *claim)
{
    uint64_t wait_ms = claim->lease_ms + EXPIRY_MS;
    if (claim->expired_ms == 0)
        el_log("etcd lists nodes of this job; --fresh waits up to %d s to see if they live",
               (int)(wait_ms / 1000));
    if (claim->expired_ms == 0 || claim->etcd_away) claim->expired_ms = claim->now_ms + wait_ms;
    return claim->now_ms >= claim->expired_ms;
}

/* If the folder's mark has gone with its checkpoints, only etcd shows that this is a restart. */
static el_status judge_empty_folder(const el_folder_claim *claim, bool *out_fresh, el_error *err)
{
    const el_claimant *who = &claim->who;
    bool is_marked = el_fresh_is_marked(who->work_dir.text, who->command_hash);
    if (is_marked || claim->is_finished || el_is_interactive() ||
        claim->record.request != el_fresh_request(who->command_hash))
        return el_fresh_judge(who->work_dir.text, is_marked, FRESH_ADVICE, out_fresh, err);
    return el_fail(err, EL_INVALID,
                   "the same command with --fresh began job %s, which has saved step %" PRId64
                   ", so this may be a restart. %s has no checkpoint.\nBring the checkpoints back; "
                   "or to start over, run the command in a terminal or give another --job-id.",
                   who->job_id, claim->record.saved_step, who->work_dir.text);
}

/* Leaves `fresh` at EL_FRESH_ASKED while the other nodes may yet turn out to be dead. */
static el_status judge_fresh(el_folder_claim *claim, el_error *err)
{
    const char *work_dir = claim->who.work_dir.text;
    el_run_record record = claim->record;
    el_workdir_owner owner;
    EL_TRY(el_workdir_read_owner(work_dir, &owner, err));
    bool has_company = claim->has_company;
    bool is_theirs = owner.run == record.id;
    if (!owner.is_live && has_company && (is_theirs || record.saved_step > 0) &&
        !has_outlasted_a_lease(claim))
        return EL_OK;
    bool fresh = !owner.is_live && !(has_company && is_theirs);
    if (!fresh)
        el_log("--fresh moves nothing: the run in %s is still going", work_dir);
    else if (el_workdir_has_checkpoint(work_dir))
        EL_TRY(el_fresh_judge(work_dir, el_fresh_is_marked(work_dir, claim->who.command_hash),
                              FRESH_ADVICE, &fresh, err));
    else if (!has_company && record.saved_step > 0)
        EL_TRY(judge_empty_folder(claim, &fresh, err));
    claim->fresh = fresh ? EL_FRESH_GRANTED : EL_FRESH_NO;
    /* Beside live nodes this is a disk of our own with an older run on it, and theirs goes on. */
    if (fresh && !has_company) claim->ended_run = record.id;
    return EL_OK;
}

/* The folder's users may only be behind. If they reach etcd under our name, they may also be dead
 * machines whose locks have yet to expire, and --join-timeout limits the wait. */
static el_status wait_or_fail(el_folder_claim *claim, el_error *err)
{
    const el_claimant *who = &claim->who;
    el_workdir_owner owner;
    el_error ignored;
    if (el_workdir_read_owner(who->work_dir.text, &owner, &ignored) != EL_OK ||
        !el_same(owner.job_id, who->job_id))
        return err->status;
    if (claim->followed_ms == 0) claim->followed_ms = claim->now_ms + FOLLOW_MS;
    if (claim->now_ms < claim->followed_ms) return EL_OK;
    if (!el_same(owner.etcd_name, who->etcd_name)) return err->status;
    claim->followed_ms = EL_NEVER;
    el_warn("waiting for the work folder %s, whose users are not in this etcd. If their machines "
            "are gone for good, delete " EL_LOCKS_FOLDER "/live in it.",
            who->work_dir.text);
    return EL_OK;
}

static void warn_of_container_layer(const char *work_dir)
{
    struct statfs system;
    if (getppid() == 1 && statfs(work_dir, &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC)
        el_warn("%s is on no volume, so its checkpoints go with this container", work_dir);
}

static el_status attempt(el_folder_claim *claim, el_error *err)
{
    const el_claimant *who = &claim->who;
    if (claim->fresh == EL_FRESH_ASKED) EL_TRY(judge_fresh(claim, err));
    if (claim->fresh == EL_FRESH_ASKED || who->run == claim->ended_run) return EL_OK;

    el_workdir_user user = el_claimant_as_user(who);
    el_status status = el_workdir_claim(who->work_dir.text, &user, claim->fresh == EL_FRESH_GRANTED,
                                        &claim->lock, err);
    if (status == EL_PEER_LOST) {
        err->status = EL_INVALID;
        return wait_or_fail(claim, err);
    }
    EL_TRY(status);
    claim->claimed = true;
    warn_of_container_layer(who->work_dir.text);
    return who->was_given_fresh ? el_fresh_mark(who->work_dir.text, who->command_hash, err) : EL_OK;
}

void el_folder_claim_attempt(void *claim)
{
    el_folder_claim *self = claim;
    self->status = attempt(self, &self->error);
}
