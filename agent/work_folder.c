#include "agent/work_folder.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "agent/run_record.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/machine.h"
#include "common/base/text.h"
#include "common/workdir/fresh.h"
#include "common/workdir/workdir.h"
#include "rendezvous/orders.h"

enum {
    CHECK_MS = 1000,
    FOLLOW_MS = 5000, /* for the folder's users to notice a new record, if they share our etcd */
    EXPIRY_MS = 2000, /* etcd ends a lease a little late */
};

static const el_fresh_advice FRESH_ADVICE = {"--fresh", "--work-dir and --job-id"};

typedef struct {
    char text[EL_ETCD_NAME_BYTES];
} etcd_name;

/* torchrun writes nothing in the current folder, so its users' may be read-only. */
el_status el_work_folder_choose(el_agent_options *options, el_error *err)
{
    el_script_options *script = &options->script;
    el_path probe;
    if (script->work_dir_given || script->in_place_option ||
        (el_workdir_lock_path(&probe, options->work_dir.text, "", err) == EL_OK &&
         access(probe.text, W_OK) == 0))
        return EL_OK;
    const char *base = getenv("TMPDIR");
    el_path own;
    EL_TRY(
        el_path_format(&own, err, "%s/elastic-train-%u", base && *base ? base : "/tmp", getuid()));
    struct stat info;
    (void)mkdir(own.text, 0700);
    if (lstat(own.text, &info) != 0 || !S_ISDIR(info.st_mode) || info.st_uid != getuid())
        return el_fail(err, EL_INVALID, "cannot write in %s, or in %s; give a --work-dir",
                       options->work_dir.text, own.text);
    script->work_dir_is_temporary = true;
    el_path usual = options->work_dir;
    EL_TRY(el_path_join(&options->work_dir, own.text, el_path_name(usual.text), err));
    return el_path_resolve(&options->real_work_dir, options->work_dir.text, err);
}

void el_work_folder_init(el_work_folder *folder, const el_agent_options *options)
{
    *folder = (el_work_folder){
        .options = options, .lock = -1, .fresh = options->fresh ? EL_FRESH_ASKED : EL_FRESH_NO};
}

static el_workdir_user describe_user(const el_agent_options *options, el_token run, etcd_name *name)
{
    char host[EL_HOST_NAME_BYTES];
    el_host_name(host);
    if (options->etcd)
        el_format(name->text, sizeof name->text, "the etcd at %s", options->etcd);
    else
        el_format(name->text, sizeof name->text, "the private etcd of %s", host);
    return (el_workdir_user){options->job_id, name->text, run, "--work-dir", "--fresh"};
}

/* A dead node's key stays until its lease ends, so keys that outlast one are of live nodes. */
static bool has_outlasted_a_lease(el_work_folder *folder, const el_rendezvous *rendezvous,
                                  uint64_t now_ms)
{
    if (folder->expired_ms == 0)
        el_log("etcd lists nodes of this job; --fresh waits up to %d s to see if they live",
               (int)el_agent_options_lease_s(folder->options) + EXPIRY_MS / 1000);
    if (folder->expired_ms == 0 || el_rendezvous_trouble(rendezvous))
        folder->expired_ms =
            now_ms + (uint64_t)el_agent_options_lease_s(folder->options) * 1000 + EXPIRY_MS;
    return now_ms >= folder->expired_ms;
}

/* If the folder's mark has gone with its checkpoints, only etcd shows that this is a restart. */
static el_status judge_empty_folder(const el_agent_options *options, const el_view *view,
                                    bool *out_fresh, el_error *err)
{
    el_run_record record = el_run_record_of(view);
    bool is_finished = !view->ending.failed && view->ending.step >= record.saved_step;
    bool is_marked = el_fresh_is_marked(options->work_dir.text, options->command_hash);
    if (is_marked || is_finished || el_is_interactive() ||
        record.request != el_fresh_request(options->command_hash))
        return el_fresh_judge(options->work_dir.text, is_marked, FRESH_ADVICE, out_fresh, err);
    return el_fail(err, EL_INVALID,
                   "the same command with --fresh began job %s, which has saved step %" PRId64
                   ", so this may be a restart. %s has no checkpoint.\nBring the checkpoints back; "
                   "or to start over, run the command in a terminal or give another --job-id.",
                   options->job_id, record.saved_step, options->work_dir.text);
}

/* Leaves `fresh` at EL_FRESH_ASKED while the other nodes may yet turn out to be dead. */
static el_status judge_fresh(el_work_folder *folder, const el_rendezvous *rendezvous,
                             uint64_t now_ms, el_error *err)
{
    const el_view *view = el_rendezvous_view(rendezvous);
    const char *work_dir = folder->options->work_dir.text;
    el_run_record record = el_run_record_of(view);
    el_workdir_owner owner;
    EL_TRY(el_workdir_read_owner(work_dir, &owner, err));
    bool has_company = view->node_count > 0;
    bool is_theirs = owner.run == record.id;
    if (!owner.is_live && has_company && (is_theirs || record.saved_step > 0) &&
        !has_outlasted_a_lease(folder, rendezvous, now_ms))
        return EL_OK;
    bool fresh = !owner.is_live && !(has_company && is_theirs);
    if (!fresh)
        el_log("--fresh moves nothing: the run in %s is still going", work_dir);
    else if (el_workdir_has_checkpoint(work_dir))
        EL_TRY(el_fresh_judge(work_dir, el_fresh_is_marked(work_dir, folder->options->command_hash),
                              FRESH_ADVICE, &fresh, err));
    else if (!has_company && record.saved_step > 0)
        EL_TRY(judge_empty_folder(folder->options, view, &fresh, err));
    folder->fresh = fresh ? EL_FRESH_GRANTED : EL_FRESH_NO;
    /* Beside live nodes this is a disk of our own with an older run on it, and theirs goes on. */
    if (fresh && !has_company) folder->ended_run = record.id;
    return EL_OK;
}

/* The folder's users may only be behind. If they reach etcd under our name, they may also be dead
 * machines whose locks have yet to expire, and --join-timeout limits the wait. */
static el_status wait_or_fail(el_work_folder *folder, const el_workdir_user *user, uint64_t now_ms,
                              el_error *err)
{
    el_workdir_owner owner;
    el_error ignored;
    if (el_workdir_read_owner(folder->options->work_dir.text, &owner, &ignored) != EL_OK ||
        !el_same(owner.job_id, user->job_id))
        return err->status;
    if (folder->followed_ms == 0) folder->followed_ms = now_ms + FOLLOW_MS;
    if (now_ms < folder->followed_ms) return EL_OK;
    if (!el_same(owner.etcd_name, user->etcd_name)) return err->status;
    folder->followed_ms = EL_NEVER;
    el_warn("waiting for the work folder %s, whose users are not in this etcd. If their machines "
            "are gone for good, delete " EL_LOCKS_FOLDER "/live in it.",
            folder->options->work_dir.text);
    return EL_OK;
}

static void warn_of_container_layer(const char *work_dir)
{
    struct statfs system;
    if (getppid() == 1 && statfs(work_dir, &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC)
        el_warn("%s is on no volume, so its checkpoints go with this container", work_dir);
}

el_status el_work_folder_claim(el_work_folder *folder, el_rendezvous *rendezvous, uint64_t now_ms,
                               el_error *err)
{
    const el_agent_options *options = folder->options;
    el_token run = el_run_record_of(el_rendezvous_view(rendezvous)).id;
    if (run == 0) return EL_OK;
    if (folder->fresh == EL_FRESH_ASKED) EL_TRY(judge_fresh(folder, rendezvous, now_ms, err));
    if (folder->fresh == EL_FRESH_ASKED) return EL_OK;
    if (run == folder->ended_run) return el_run_record_start_over(options, rendezvous, now_ms, err);

    etcd_name name;
    el_workdir_user user = describe_user(options, run, &name);
    el_status status = el_workdir_claim(options->work_dir.text, &user,
                                        folder->fresh == EL_FRESH_GRANTED, &folder->lock, err);
    if (status == EL_PEER_LOST) {
        err->status = EL_INVALID;
        return wait_or_fail(folder, &user, now_ms, err);
    }
    EL_TRY(status);
    folder->run = run;
    warn_of_container_layer(options->work_dir.text);
    return options->fresh ? el_fresh_mark(options->work_dir.text, options->command_hash, err)
                          : EL_OK;
}

bool el_work_folder_is_claimed(const el_work_folder *folder)
{
    return folder->run != 0;
}

/* With our lock deleted, a second run could start in the same folder without noticing this one. */
el_status el_work_folder_check(el_work_folder *folder, uint64_t now_ms, el_error *err)
{
    if (!el_work_folder_is_claimed(folder) || now_ms < folder->check_ms) return EL_OK;
    folder->check_ms = now_ms + CHECK_MS;
    struct stat lock;
    if (fstat(folder->lock, &lock) != 0 || lock.st_nlink > 0) return EL_OK;
    return el_fail(err, EL_IO,
                   "the work folder %s was deleted while in use; saving there and stopping",
                   folder->options->work_dir.text);
}

void el_work_folder_follow(el_work_folder *folder, const el_view *view)
{
    if (!el_work_folder_is_claimed(folder)) return;
    el_token run = el_run_record_of(view).id;
    if (run == 0 || run == folder->run) return;
    folder->run = run;
    etcd_name name;
    el_workdir_user user = describe_user(folder->options, run, &name);
    el_error err;
    if (el_workdir_write_owner(folder->options->work_dir.text, &user, &err) != EL_OK)
        el_warn("further nodes may be unable to use the work folder: %s", err.message);
}

/* Each node lets go of its lock before it looks, so of several that leave at once, one is last. */
static el_status unmark_if_last(const char *work_dir, el_error *err)
{
    el_workdir_owner owner;
    EL_TRY(el_workdir_read_owner(work_dir, &owner, err));
    return owner.is_live ? EL_OK : el_fresh_unmark(work_dir, err);
}

void el_work_folder_release(el_work_folder *folder, bool is_over)
{
    if (folder->lock < 0) return;
    el_close(&folder->lock);
    const char *work_dir = folder->options->work_dir.text;
    el_error err;
    if (is_over && el_fresh_has_marks(work_dir) && unmark_if_last(work_dir, &err) != EL_OK)
        el_warn("%s", err.message);
}
