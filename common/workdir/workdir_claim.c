/* Who may use a work folder together. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/workdir/fresh.h"
#include "common/workdir/workdir.h"

#define OWNER "owner.json"

enum { COMMAND_LIMIT_BYTES = 1 << 22, KNOCK_PATIENCE_MS = 3000 };
/* For el_workdir_owner's `lock`, when the agents do not all see the same. */
enum { SEVERAL_LOCKS = 1 };

/* Makes no folder, and so writes nothing. */
static el_status path_of(el_path *out, const char *work_dir, const char *name, el_error *err)
{
    return el_path_format(out, err, "%s/" EL_LOCKS_FOLDER "/%s", work_dir, name);
}

/* An NFS client then forgets which names were missing. */
static void reopen_locks(const char *work_dir)
{
    el_path path;
    el_error ignored;
    int fd = path_of(&path, work_dir, "", &ignored) == EL_OK
                 ? open(path.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC)
                 : -1;
    el_close(&fd);
}

/* Two processes that get the same number see each other's locks on the file `live`. */
static int64_t identify_lock(const char *work_dir)
{
    el_path path;
    el_error ignored;
    struct stat info;
    char *boot;
    size_t bytes;
    if (path_of(&path, work_dir, "live", &ignored) != EL_OK || stat(path.text, &info) != 0 ||
        el_read_file("/proc/sys/kernel/random/boot_id", 64, EL_IO, &boot, &bytes, &ignored) !=
            EL_OK)
        return SEVERAL_LOCKS;
    uint64_t hash = el_random_named(el_random(info.st_dev, info.st_ino), boot);
    free(boot);
    return (int64_t)(hash >> 12) + SEVERAL_LOCKS + 1;
}

/* False if the folder names nobody, or that cannot be read. */
static bool load_owner(const char *work_dir, el_workdir_owner *out)
{
    el_path path;
    el_error ignored;
    json_t *owner = path_of(&path, work_dir, OWNER, &ignored) == EL_OK
                        ? json_load_file(path.text, 0, NULL)
                        : NULL;
    *out = (el_workdir_owner){.run = el_json_integer(owner, "run"),
                              .lock = el_json_integer(owner, "lock")};
    el_copy(out->job_id, sizeof out->job_id, el_json_text(owner, "job_id"));
    el_copy(out->etcd_name, sizeof out->etcd_name, el_json_text(owner, "etcd"));
    bool found = owner != NULL;
    json_decref(owner);
    return found;
}

/* `shared_with` is the `lock` of other nodes that may be using the folder, or 0. */
static el_status write_owner(const char *work_dir, const el_workdir_user *user, int64_t shared_with,
                             el_error *err)
{
    el_path path;
    EL_TRY(el_workdir_lock_path(&path, work_dir, OWNER, err));
    int64_t lock = user->job_id ? identify_lock(work_dir) : 0;
    if (shared_with != 0 && shared_with != lock) lock = SEVERAL_LOCKS;
    json_t *owner =
        json_pack("{s:s?, s:s?, s:I, s:I}", "job_id", user->job_id, "etcd", user->etcd_name, "run",
                  (json_int_t)user->run, "lock", (json_int_t)lock);
    char *text = json_dumps(owner, 0);
    json_decref(owner);
    el_status status = text ? el_replace_file(path.text, text, strlen(text), err)
                            : el_fail_nomem(err, "claiming the work folder");
    free(text);
    return status;
}

el_status el_workdir_write_owner(const char *work_dir, const el_workdir_user *user, el_error *err)
{
    el_workdir_owner owner;
    (void)load_owner(work_dir, &owner);
    return write_owner(work_dir, user, owner.lock, err);
}

/* Runs under the setup lock, so nobody else looks at the live lock in between. */
static el_status read_owner(const char *work_dir, el_workdir_owner *out, el_error *err)
{
    int alone;
    EL_TRY(el_workdir_lock(work_dir, "live", LOCK_EX | LOCK_NB, &alone, err));
    (void)load_owner(work_dir, out);
    out->is_live = alone < 0;
    el_close(&alone);
    return EL_OK;
}

/* A new number each time, since a knock may also vanish because another newcomer has given up. */
static int64_t read_answer(const char *work_dir)
{
    el_path path;
    el_error ignored;
    char *text;
    size_t bytes;
    int64_t answer = 0;
    reopen_locks(work_dir);
    if (path_of(&path, work_dir, "answer", &ignored) != EL_OK ||
        el_read_file(path.text, 32, EL_IO, &text, &bytes, &ignored) != EL_OK)
        return 0;
    (void)el_parse_integer(text, &answer);
    free(text);
    return answer;
}

static el_status knock(const char *work_dir, bool *out_answered, el_error *err)
{
    el_path path;
    EL_TRY(path_of(&path, work_dir, "knock", err));
    int64_t before = read_answer(work_dir);
    EL_TRY(el_replace_file(path.text, "", 0, err));
    uint64_t deadline_ms = el_now_ms() + KNOCK_PATIENCE_MS;
    while (!(*out_answered = read_answer(work_dir) != before) && el_now_ms() < deadline_ms)
        el_sleep_seconds(0.05);
    return el_remove_tree(path.text, err);
}

static el_status answer_knock(const char *work_dir, el_error *err)
{
    el_path knocked, answer;
    EL_TRY(path_of(&knocked, work_dir, "knock", err));
    EL_TRY(path_of(&answer, work_dir, "answer", err));
    if (!el_exists(knocked.text)) return EL_OK;
    char text[24];
    el_format(text, sizeof text, "%" PRId64, el_token_create());
    EL_TRY(el_replace_file(answer.text, text, strlen(text), err));
    return el_remove_tree(knocked.text, err);
}

/* It takes no setup lock, as whoever holds that may be waiting for its answer. */
el_status el_workdir_keep_claim(const char *work_dir, const el_workdir_user *user, int *fd,
                                el_workdir_owner *out, el_error *err)
{
    el_path path;
    reopen_locks(work_dir);
    EL_TRY(answer_knock(work_dir, err));
    EL_TRY(path_of(&path, work_dir, "live", err));
    if (el_workdir_lock_is_gone(path.text, *fd)) {
        int replacement;
        EL_TRY(el_workdir_lock(work_dir, "live", LOCK_SH, &replacement, err));
        el_close(fd);
        *fd = replacement;
        el_warn("%s was deleted while in use, and has been made again", path.text);
    }
    bool is_named = load_owner(work_dir, out);
    if (is_named && (!user->job_id || out->run != user->run || out->lock == SEVERAL_LOCKS ||
                     out->lock == identify_lock(work_dir)))
        return EL_OK;
    EL_TRY(write_owner(work_dir, user, out->lock, err));
    if (load_owner(work_dir, out)) return EL_OK;
    return el_fail(err, EL_IO, "cannot read " OWNER " in %s/" EL_LOCKS_FOLDER, work_dir);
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
    bool is_same_run = user->job_id && owner.run == user->run;
    bool is_lock_proof = owner.lock != SEVERAL_LOCKS && owner.lock == identify_lock(work_dir);
    if (!owner.is_live && !is_same_run && owner.lock != 0 && !is_lock_proof) {
        bool answered;
        EL_TRY(knock(work_dir, &answered, err));
        (void)load_owner(work_dir, &owner);
        owner.is_live = answered;
    }
    if (owner.is_live) {
        EL_TRY(check_sharing(work_dir, &owner, user, err));
    } else {
        EL_TRY(try_renaming(work_dir, err));
        if (fresh)
            EL_TRY(user->job_id ? start_over(work_dir, err)
                                : start_over_alone(work_dir, user, err));
        EL_TRY(write_owner(work_dir, user, is_same_run ? owner.lock : 0, err));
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
