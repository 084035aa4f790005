#include "support.h"

#include <errno.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/protocol/secret.h"
#include "common/workdir/workdir.h"

/* Every test runs as on a mount of an object store, which has no hard links. Some mounts also have
 * one mode for all files. */
static bool ignores_chmod;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __wrap_link(void);
int __wrap_linkat(void);
int __real_chmod(const char *path, mode_t mode);
int __wrap_chmod(const char *path, mode_t mode);

int __wrap_link(void)
{
    errno = ENOTSUP;
    return -1;
}

int __wrap_linkat(void)
{
    return __wrap_link();
}

int __wrap_chmod(const char *path, mode_t mode)
{
    return ignores_chmod ? 0 : __real_chmod(path, mode);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static el_path path_of_secret(const char *work_dir)
{
    el_error err;
    el_path path;
    assert_ok(el_workdir_lock_path(&path, work_dir, EL_SECRET_FILE, &err));
    return path;
}

static void nodes_that_start_at_once_get_one_private_secret(void **state)
{
    enum { NODES = 8 };
    el_error err;
    el_secret secret;
    int results[2];
    assert_int_equal(pipe(results), 0);
    for (int i = 0; i < NODES; i++) {
        pid_t pid = fork();
        assert_true(pid >= 0);
        if (pid > 0) continue;
        umask(0);
        _exit(el_secret_from_work_folder(&secret, *state, EL_SECRET_FILE, &err) != EL_OK ||
              !el_write_all(results[1], &secret, sizeof secret));
    }
    close(results[1]);
    for (int status; wait(&status) > 0;)
        assert_int_equal(status, 0);
    struct stat info;
    el_path path = path_of_secret(*state);
    assert_int_equal(stat(path.text, &info), 0);
    assert_int_equal(info.st_mode & 0777, 0600);
    assert_ok(el_secret_from_file(&secret, path.text, &err));
    for (int i = 0; i < NODES; i++) {
        el_secret theirs;
        assert_int_equal(read(results[0], &theirs, sizeof theirs), sizeof theirs);
        assert_memory_equal(&theirs, &secret, sizeof secret);
    }
    close(results[0]);
}

static void a_secret_that_cannot_be_hidden_is_refused(void **state)
{
    el_error err;
    el_secret secret;
    assert_ok(el_secret_from_work_folder(&secret, *state, EL_SECRET_FILE, &err));
    el_path path = path_of_secret(*state);
    assert_int_equal(chmod(path.text, 0777), 0);
    ignores_chmod = true;
    el_status status = el_secret_from_work_folder(&secret, *state, EL_SECRET_FILE, &err);
    ignores_chmod = false;
    assert_int_equal(status, EL_INVALID);
    assert_contains(err.message, "lets every user read");
    assert_contains(err.message, "--secret-file");
}

static void a_symbolic_link_is_no_secret(void **state)
{
    el_error err;
    el_secret secret;
    assert_ok(el_secret_from_work_folder(&secret, *state, "other", &err));
    el_path path = path_of_secret(*state);
    assert_int_equal(symlink("other", path.text), 0);
    assert_int_equal(el_secret_from_work_folder(&secret, *state, EL_SECRET_FILE, &err), EL_INVALID);
    assert_contains(err.message, "is not a plain file");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(nodes_that_start_at_once_get_one_private_secret),
        folder_test(a_secret_that_cannot_be_hidden_is_refused),
        folder_test(a_symbolic_link_is_no_secret),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
