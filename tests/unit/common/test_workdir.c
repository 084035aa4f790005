#include "support.h"

#include <errno.h>
#include <glob.h>
#include <unistd.h>

#include "common/workdir/workdir.h"

#define FLAGS "--work-dir", "--fresh"

static const el_workdir_user agent = {"job", "first", 1, FLAGS};
static const el_workdir_user lone_trainer = {.work_dir_option = "work_dir",
                                             .fresh_option = "fresh=True"};

/* As on a mount of an object store. */
static enum { LACKS_NOTHING, LACKS_LOCKS, LACKS_FOLDER_RENAMES } file_system;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __real_flock(int fd, int operation);
int __wrap_flock(int fd, int operation);
int __real_rename(const char *from, const char *to);
int __wrap_rename(const char *from, const char *to);

int __wrap_flock(int fd, int operation)
{
    if (file_system != LACKS_LOCKS) return __real_flock(fd, operation);
    errno = ENOSYS;
    return -1;
}

int __wrap_rename(const char *from, const char *to)
{
    if (file_system != LACKS_FOLDER_RENAMES || !el_is_folder(from)) return __real_rename(from, to);
    errno = EOPNOTSUPP;
    return -1;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static int claim(const char *work_dir, const el_workdir_user *user, bool fresh)
{
    el_error err;
    int fd;
    assert_ok(el_workdir_claim(work_dir, user, fresh, &fd, &err));
    return fd;
}

static void assert_refused(const char *work_dir, const el_workdir_user *user, const char *message)
{
    el_error err;
    int fd;
    assert_int_equal(el_workdir_claim(work_dir, user, false, &fd, &err), EL_INVALID);
    assert_contains(err.message, message);
}

static size_t count_matches(const char *pattern)
{
    glob_t matches;
    if (glob(pattern, 0, NULL, &matches) != 0) return 0;
    size_t count = matches.gl_pathc;
    globfree(&matches);
    return count;
}

static void the_default_is_named_after_the_job_file(void **unused)
{
    (void)unused;
    el_error err;
    el_path path;
    assert_ok(el_workdir_default(&path, "jobs/mnist.json", &err));
    assert_string_equal(path.text, "runs/mnist");
    assert_ok(el_workdir_default(&path, ".json", &err));
    assert_string_equal(path.text, "runs/.json");
}

static void only_agents_of_one_job_and_etcd_share_a_folder(void **folder)
{
    int first = claim(*folder, &agent, false);
    close(claim(*folder, &(el_workdir_user){"job", "alias", 1, FLAGS}, false));
    assert_refused(*folder, &(el_workdir_user){"other", "first", 1, FLAGS}, "by job job");
    el_error err;
    int fd;
    const el_workdir_user twin = {"job", "first", 2, FLAGS};
    assert_int_equal(el_workdir_claim(*folder, &twin, false, &fd, &err), EL_PEER_LOST);
    assert_contains(err.message, "through first");
    assert_ok(el_workdir_write_owner(*folder, &twin, &err));
    close(claim(*folder, &twin, false));
    assert_refused(*folder, &lone_trainer, "in use");
    assert_refused(*folder, &lone_trainer, "give another work_dir");
    close(first);
}

static void a_lone_trainer_shares_with_nobody(void **folder)
{
    int first = claim(*folder, &lone_trainer, false);
    assert_refused(*folder, &lone_trainer, "in use by elastic-train");
    assert_refused(*folder, &agent, "in use by elastic-train");
    assert_refused(*folder, &lone_trainer, "give another work_dir");
    assert_refused(*folder, &agent, "give another --work-dir");
    close(first);
}

static void a_folder_is_free_once_its_last_user_has_gone(void **folder)
{
    int first = claim(*folder, &agent, false);
    int second = claim(*folder, &agent, false);
    close(first);
    assert_refused(*folder, &lone_trainer, "in use");
    assert_refused(*folder, &lone_trainer, "give another work_dir");
    close(second);
    close(claim(*folder, &lone_trainer, false));
}

static void fresh_moves_an_ended_run_aside_but_not_a_live_one(void **folder)
{
    el_error err;
    assert_int_equal(chdir(*folder), 0);
    for (size_t runs = 1; runs <= 2; runs++) {
        int live = claim(".", &agent, false);
        assert_ok(el_make_folder("checkpoints/step-1-af", &err));
        close(claim(".", &agent, true));
        assert_true(el_exists("checkpoints/step-1-af"));
        close(live);
        close(claim(".", &agent, true));
        assert_false(el_exists("checkpoints"));
        assert_int_equal(count_matches("earlier/*/checkpoints/step-1-af"), runs);
    }
}

static void a_file_is_no_work_folder(void **folder)
{
    el_error err;
    el_path file;
    assert_ok(el_path_join(&file, *folder, "file", &err));
    assert_ok(el_replace_file(file.text, "", 0, &err));
    assert_refused(file.text, &agent, "as the work folder");
}

static void a_file_system_that_cannot_keep_checkpoints_is_refused(void **folder)
{
    file_system = LACKS_LOCKS;
    assert_refused(*folder, &agent, "has no flock");
    file_system = LACKS_FOLDER_RENAMES;
    assert_refused(*folder, &agent, "renames no folders");
    file_system = LACKS_NOTHING;
    close(claim(*folder, &agent, false));
}

static void fresh_leaves_the_users_own_files(void **folder)
{
    el_error err;
    assert_int_equal(chdir(*folder), 0);
    const char *const own[] = {"logs/mine.log", "checkpoints/mine.pt", "checkpoints/step-5",
                               "events/mine.jsonl"};
    for (size_t i = 0; i < EL_COUNT(own); i++) {
        el_path parent;
        el_path_parent(&parent, own[i]);
        assert_ok(el_make_folder(parent.text, &err));
        assert_ok(el_replace_file(own[i], "{}", 2, &err));
    }
    close(claim(".", &agent, true));
    assert_false(el_exists("earlier"));

    assert_ok(el_make_folder("checkpoints/step-1-af", &err));
    const char *const ours[] = {"events/node.jsonl", "events/node.jsonl.1",
                                "events/node.jsonl.history"};
    for (size_t i = 0; i < EL_COUNT(ours); i++)
        assert_ok(el_replace_file(ours[i], "{\"time\": 1}", 11, &err));
    close(claim(".", &agent, true));
    assert_int_equal(count_matches("earlier/*/*/*"), 4);
    for (size_t i = 0; i < EL_COUNT(own); i++)
        assert_true(el_exists(own[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_is_named_after_the_job_file),
        folder_test(only_agents_of_one_job_and_etcd_share_a_folder),
        folder_test(a_lone_trainer_shares_with_nobody),
        folder_test(a_folder_is_free_once_its_last_user_has_gone),
        folder_test(fresh_moves_an_ended_run_aside_but_not_a_live_one),
        folder_test(a_file_is_no_work_folder),
        folder_test(a_file_system_that_cannot_keep_checkpoints_is_refused),
        folder_test(fresh_leaves_the_users_own_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
