/* Who may use a work folder together. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "common/workdir/fresh.h"
#include "common/workdir/workdir.h"

#define OWNER "owner.json"

enum { COMMAND_LIMIT_BYTES = 1 << 22 };

el_status el_workdir_write_owner(const char *work_dir, const el_workdir_user *user, el_error *err)
{
    el_path path;
    EL_TRY(el_workdir_lock_path(&path, work_dir, OWNER, err));
    json_t *owner = json_pack("{s:s?, s:s?, s:I}", "job_id", user->job_id, "etcd", user->etcd_name,
                              "run", (json_int_t)user->run);
    char *text = json_dumps(owner, 0);
    json_decref(owner);
    el_status status = text ? el_replace_file(path.text, text, strlen(text), err)
                            : el_fail_nomem(err, "claiming the work folder");
    free(text);
    return status;
}

/* Runs under the setup lock, so nobody else looks at the live lock in between. */
static el_status read_owner(const char *work_dir, el_workdir_owner *out, el_error *err)
{
    el_path path;
    int alone;
    EL_TRY(el_workdir_lock_path(&path, work_dir, OWNER, err));
    EL_TRY(el_workdir_lock(work_dir, "live", LOCK_EX | LOCK_NB, &alone, err));
    json_t *owner = json_load_file(path.text, 0, NULL);
    *out = (el_workdir_owner){.is_live = alone < 0, .run = el_json_integer(owner, "run")};
    el_copy(out->job_id, sizeof out->job_id, el_json_text(owner, "job_id"));
    el_copy(out->etcd_name, sizeof out->etcd_name, el_json_text(owner, "etcd"));
    json_decref(owner);
    el_close(&alone);
    return EL_OK;
}

el_status el_workdir_read_owner(const char *work_dir, el_workdir_owner *out, el_error *err)
{
    int setup;
    EL_TRY(el_workdir_lock(work_dir, "setup", LOCK_EX, &setup, err));
    el_status status = read_owner(work_dir, out, err);
    el_close(&setup);
    return status;
}

static el_status check_sharing(const char *work_dir, const el_workdir_owner *owner,
                               const el_workdir_user *user, el_error *err)
{
    if (!*owner->job_id)
        return el_fail(err, EL_INVALID,
                       "the work folder %s is in use by elastic-train, or another program with no "
                       "agent; wait for it to end, or give another %s",
                       work_dir, user->work_dir_option);
    bool same_job = user->job_id && el_same(owner->job_id, user->job_id);
    if (same_job && owner->run == user->run) return EL_OK;
    return el_fail(err, same_job ? EL_PEER_LOST : EL_INVALID,
                   "the work folder %s is in use by job %s through %s; to join that job run "
                   "elastic-agent with the same --etcd and --job-id, or else give another %s",
                   work_dir, owner->job_id, owner->etcd_name, user->work_dir_option);
}

/* A checkpoint is published by renaming its folder, which some mounts of object stores cannot do.
 */
static el_status try_renaming(const char *work_dir, el_error *err)
{
    el_path from;
    el_path to;
    char name[32];
    el_format(name, sizeof name, "probe-%" PRIx64, el_token_create());
    EL_TRY(el_workdir_lock_path(&from, work_dir, name, err));
    EL_TRY(el_path_format(&to, err, "%s-renamed", from.text));
    EL_TRY(el_make_folder(from.text, err));
    if (rename(from.text, to.text) == 0) return el_remove_tree(to.text, err);
    el_status status = el_fail_errno(
        err, EL_INVALID, "cannot use %s as the work folder, as its file system renames no folders",
        work_dir);
    el_error ignored;
    (void)el_remove_tree(from.text, &ignored);
    return status;
}

static el_status hash_own_command(uint64_t *out, el_error *err)
{
    char *words;
    size_t bytes;
    EL_TRY(el_read_file("/proc/self/cmdline", COMMAND_LIMIT_BYTES, EL_IO, &words, &bytes, err));
    *out = 0;
    for (const char *word = words; word < words + bytes; word += strlen(word) + 1)
        *out = el_random_named(*out, word);
    free(words);
    return EL_OK;
}

static el_status start_over(const char *work_dir, el_error *err)
{
    EL_TRY(el_workdir_move_run_aside(work_dir, err));
    return el_fresh_unmark(work_dir, err);
}

/* An agent judges for itself. Without one nobody removes the mark when the run is over, so it
 * counts only within one Slurm job. */
static el_status start_over_alone(const char *work_dir, const el_workdir_user *user, el_error *err)
{
    uint64_t command;
    bool fresh = true;
    EL_TRY(hash_own_command(&command, err));
    bool is_marked = el_is_requeued() && el_fresh_is_marked(work_dir, command);
    el_fresh_advice advice = {user->fresh_option, user->work_dir_option};
    if (el_workdir_has_checkpoint(work_dir))
        EL_TRY(el_fresh_judge(work_dir, is_marked, advice, &fresh, err));
    if (fresh) EL_TRY(start_over(work_dir, err));
    return el_fresh_mark(work_dir, command, err);
}

static el_status claim(const char *work_dir, const el_workdir_user *user, bool fresh, int *out_fd,
                       el_error *err)
{
    el_workdir_owner owner;
    EL_TRY(read_owner(work_dir, &owner, err));
    if (owner.is_live) {
        EL_TRY(check_sharing(work_dir, &owner, user, err));
    } else {
        EL_TRY(try_renaming(work_dir, err));
        if (fresh)
            EL_TRY(user->job_id ? start_over(work_dir, err)
                                : start_over_alone(work_dir, user, err));
        EL_TRY(el_workdir_write_owner(work_dir, user, err));
    }
    return el_workdir_lock(work_dir, "live", LOCK_SH, out_fd, err);
}

el_status el_workdir_claim(const char *work_dir, const el_workdir_user *user, bool fresh,
                           int *out_fd, el_error *err)
{
    int setup;
    EL_TRY(el_workdir_lock(work_dir, "setup", LOCK_EX, &setup, err));
    el_status status = claim(work_dir, user, fresh, out_fd, err);
    el_close(&setup);
    return status;
}
