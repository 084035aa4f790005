#include "agent/etcd/etcd_daemon.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/etcd_process.h"
#include "common/base/json.h"
#include "common/base/process.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"
#include "rendezvous/base64.h"
#include "rendezvous/etcd.h"
#include "rendezvous/view.h"

#define PEER_URL "unix://peer:0"

#define LOCAL_LOG "log"

enum { CALL_TIMEOUT_MS = 10000, USERS_FILE_LIMIT = 16 };

/* Agents keep their lock on a file "users" that is deleted, while later ones make another. */
typedef struct {
    int fds[USERS_FILE_LIMIT]; /* the newest last */
    size_t count;
} users_files;

/* One run of etcd, in the current folder. */
typedef struct {
    el_etcd_url url;
    bool hosted, closed;
} server;

el_etcd_daemon_file el_etcd_daemon_name(const el_etcd_daemon *daemon, const char *purpose)
{
    char host[EL_HOST_NAME_BYTES];
    el_host_name(host);
    el_etcd_daemon_file name;
    const char *colon = strrchr(daemon->address, ':');
    el_format(name.text, sizeof name.text, "etcd-%s%s%s.%s", host, colon ? "-" : "",
              colon ? colon + 1 : "", purpose);
    return name;
}

el_status el_etcd_daemon_path(el_path *out, const el_etcd_daemon *daemon, const char *purpose,
                              el_error *err)
{
    el_etcd_daemon_file name = el_etcd_daemon_name(daemon, purpose);
    return el_workdir_lock_path(out, daemon->work_dir, name.text, err);
}

el_status el_etcd_daemon_write_url(const el_etcd_daemon *daemon, int url_file, el_etcd_url *out,
                                   el_error *err)
{
    el_format(out->text, sizeof out->text, EL_ETCD_SOCKET_SCHEME "%s/" EL_ETCD_DAEMON_SOCKET,
              daemon->folder);
    size_t length = strlen(out->text);
    if (pwrite(url_file, out->text, length, 0) == (ssize_t)length &&
        ftruncate(url_file, (off_t)length) == 0)
        return EL_OK;
    return el_fail_errno(err, EL_IO, "cannot write in %s", daemon->work_dir);
}

/* Unlike el_etcd_daemon_path, it does not bring back a work folder that has been deleted. */
static el_path path_of(const el_etcd_daemon *daemon, const char *purpose)
{
    el_path path;
    el_format(path.text, sizeof path.text, "%s/" EL_LOCKS_FOLDER "/%s", daemon->work_dir,
              el_etcd_daemon_name(daemon, purpose).text);
    return path;
}

/* Without these two, the next agent would start a second etcd. */
static void put_back_files(const el_etcd_daemon *daemon)
{
    bool has_lock = !el_workdir_lock_is_gone(path_of(daemon, "keeper").text, EL_PASSED_FD);
    struct stat info;
    if (has_lock && stat(path_of(daemon, "url").text, &info) == 0 && info.st_size > 0) return;
    int url_file = -1;
    int lock = -1;
    el_etcd_url url;
    el_error ignored; /* it is tried again in a moment */
    if (el_workdir_lock(daemon->work_dir, el_etcd_daemon_name(daemon, "url").text, LOCK_EX,
                        &url_file, &ignored) != EL_OK)
        return;
    if (!has_lock && el_workdir_lock(daemon->work_dir, el_etcd_daemon_name(daemon, "keeper").text,
                                     LOCK_EX | LOCK_NB, &lock, &ignored) == EL_OK)
        has_lock = lock >= 0 && dup3(lock, EL_PASSED_FD, O_CLOEXEC) >= 0;
    if (has_lock) (void)el_etcd_daemon_write_url(daemon, url_file, &url, &ignored);
    el_close(&lock);
    el_close(&url_file);
}

static el_status list_keys(el_etcd *etcd, el_etcd_call *call, el_etcd_result *out, el_error *err)
{
    json_t *range = json_pack("{s:o, s:o, s:b}", "key", el_base64_encode("/"), "range_end",
                              el_base64_encode("0"), "keys_only", true);
    EL_TRY(el_etcd_start(call, "kv/range", range, CALL_TIMEOUT_MS, err));
    while (!el_etcd_take(call, out))
        EL_TRY(el_etcd_wait(etcd, NULL, 0, 50, err));
    return EL_OK;
}

/* Whether any job has a node there. A dead one's key goes with its lease. */
static bool has_nodes(const server *s)
{
    el_etcd_access access = {.hosted = true};
    if (s->closed) {
        access.cacert = EL_ETCD_DAEMON_AUTHORITY;
        access.cert = access.key = EL_ETCD_DAEMON_IDENTITY;
    }
    el_error ignored;
    el_etcd *etcd = NULL;
    el_etcd_call *call = NULL;
    el_etcd_result result = {0};
    if (el_etcd_create(s->url.text, &etcd, &ignored) == EL_OK &&
        el_etcd_set_access(etcd, &access, &ignored) == EL_OK &&
        el_etcd_call_create(etcd, &call, &ignored) == EL_OK)
        (void)list_keys(etcd, call, &result, &ignored);
    const json_t *keys = json_object_get(result.reply, "kvs");
    bool found = false;
    for (size_t i = 0; i < json_array_size(keys) && !found; i++) {
        char *key = el_base64_decode(el_json_text(json_array_get(keys, i), "key"));
        found = key && strstr(key, "/" EL_KEY_NODES);
        free(key);
    }
    json_decref(result.reply);
    el_etcd_call_destroy(call);
    el_etcd_destroy(etcd);
    return found;
}

static void follow_users(const el_etcd_daemon *daemon, users_files *users)
{
    el_path path = path_of(daemon, "users");
    if (users->count < USERS_FILE_LIMIT &&
        el_workdir_lock_is_gone(path.text, users->fds[users->count - 1])) {
        users->fds[users->count] = open(path.text, O_RDWR | O_CLOEXEC);
        users->count += users->fds[users->count] >= 0;
    }
    size_t kept = 0;
    for (size_t i = 0; i < users->count; i++) {
        if (i + 1 < users->count && flock(users->fds[i], LOCK_EX | LOCK_NB) == 0)
            close(users->fds[i]);
        else
            users->fds[kept++] = users->fds[i];
    }
    users->count = kept;
}

/* If it is not, `users` stays locked. */
static bool is_in_use(const el_etcd_daemon *daemon, const server *s, users_files *users)
{
    follow_users(daemon, users);
    if (users->count > 1 || flock(users->fds[0], LOCK_EX | LOCK_NB) != 0) {
        put_back_files(daemon);
        return true;
    }
    return s->hosted && has_nodes(s) && flock(users->fds[0], LOCK_UN) == 0;
}

/* etcd would stop at its next line if it wrote to a work folder that hangs. */
static void pass_on_log(int log)
{
    char bytes[4096];
    for (ssize_t count; (count = read(log, bytes, sizeof bytes)) > 0;)
        (void)el_write_all(STDERR_FILENO, bytes, (size_t)count);
}

static bool must_close(const server *s)
{
    return s->hosted && !s->closed && el_exists(EL_ETCD_DAEMON_AUTHORITY);
}

/* Returns once etcd has ended; with `users` locked, if it was the last agent's going that ended it.
 */
static el_status serve(const el_etcd_daemon *daemon, server *s, users_files *users, el_error *err)
{
    *s = (server){.url = {"unix://" EL_ETCD_DAEMON_SOCKET},
                  .hosted = *daemon->address != '\0',
                  .closed = el_exists(EL_ETCD_DAEMON_AUTHORITY)};
    if (s->hosted)
        el_format(s->url.text, sizeof s->url.text, "http%s://%s", s->closed ? "s" : "",
                  daemon->address);
    /* The number makes its cluster id unique, and the folder lets `ps` show whose etcd it is. */
    el_path token;
    el_format(token.text, sizeof token.text, "%" PRIx64 ":%s", el_token_create(), daemon->work_dir);
    el_etcd_member member = {.name = "local",
                             .client_url = s->url.text,
                             .peer_url = PEER_URL,
                             .cluster = "local=" PEER_URL,
                             .cluster_token = token.text,
                             .data_dir = "data",
                             .log_path = LOCAL_LOG,
                             .alone = true,
                             .authority_path = s->closed ? EL_ETCD_DAEMON_AUTHORITY : NULL,
                             .identity_path = s->closed ? EL_ETCD_DAEMON_IDENTITY : NULL};
    int log = open(LOCAL_LOG, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (log < 0) return el_fail_errno(err, EL_IO, "cannot write in %s", daemon->folder);
    pid_t etcd;
    el_status status = el_etcd_spawn_member(&member, &etcd, err);
    int wait_status;
    bool ended = status != EL_OK;
    while (!ended && !must_close(s) && is_in_use(daemon, s, users) &&
           !(ended = el_reap(etcd, &wait_status))) {
        pass_on_log(log);
        el_sleep_seconds(s->hosted ? 0.2 : 0.05);
    }
    if (!ended) el_kill_and_reap(etcd);
    pass_on_log(log);
    close(log);
    return status;
}

/* etcd takes a socket's name only relative to its current folder. Returns with `users` open. */
static el_status serve_in_folder(const el_etcd_daemon *daemon, users_files *users, el_error *err)
{
    el_path path;
    EL_TRY(el_etcd_daemon_path(&path, daemon, "users", err));
    users->fds[0] = open(path.text, O_RDWR | O_CLOEXEC);
    if (users->fds[0] < 0) return el_fail_errno(err, EL_IO, "%s", path.text);
    users->count = 1;
    int folder = open(daemon->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    el_status status = folder >= 0 && fchdir(folder) == 0
                           ? EL_OK
                           : el_fail_errno(err, EL_IO, "%s", daemon->folder);
    /* systemd-tmpfiles clears old files out of /tmp, but not out of a folder that is locked. */
    if (status == EL_OK) (void)flock(folder, LOCK_EX | LOCK_NB);
    server s;
    if (status == EL_OK) status = serve(daemon, &s, users, err);
    if (status == EL_OK && must_close(&s)) status = serve(daemon, &s, users, err);
    el_close(&folder);
    return status;
}

static el_status keep(const el_etcd_daemon *daemon, el_error *err)
{
    if (fcntl(EL_PASSED_FD, F_SETFD, FD_CLOEXEC) != 0 ||
        !el_starts_with(el_path_name(daemon->folder), EL_ETCD_DAEMON_FOLDER_PREFIX))
        return el_fail(err, EL_INVALID, "%s is only for elastic-agent's own use",
                       EL_ETCD_DAEMON_FLAG);
    users_files users = {0};
    el_error later;
    el_status status = serve_in_folder(daemon, &users, err);
    if (el_remove_tree(daemon->folder, status == EL_OK ? err : &later) != EL_OK) status = EL_IO;
    /* In this order, so that an agent who was waiting to get in finds no daemon. */
    close(EL_PASSED_FD);
    for (size_t i = 0; i < users.count; i++)
        close(users.fds[i]);
    return status;
}

el_status el_etcd_daemon_run(const el_etcd_daemon *daemon, el_error *err)
{
    /* Detach, by having the parent that the agent waits for exit. That agent then sweeps the
     * parent's process group, so the child says when it has left it. */
    int detached[2];
    if (pipe2(detached, O_CLOEXEC) != 0) return el_fail_errno(err, EL_IO, "pipe");
    pid_t pid = fork();
    if (pid < 0 || (pid == 0 && setsid() < 0)) return el_fail_errno(err, EL_IO, "cannot detach");
    close(detached[1]);
    char nothing;
    bool waited = pid == 0 || read(detached[0], &nothing, 1) == 0;
    close(detached[0]);
    if (!waited) return el_fail_errno(err, EL_IO, "cannot detach");
    if (pid > 0) return EL_OK;
    /* `pkill elastic-agent` drains the agents, and they need etcd to do that. */
    if (signal(SIGTERM, SIG_IGN) == SIG_ERR) return el_fail_errno(err, EL_IO, "signal");
    el_path work_dir; /* the daemon changes its current folder */
    EL_TRY(el_path_resolve(&work_dir, daemon->work_dir, err));
    return keep(&(el_etcd_daemon){work_dir.text, daemon->folder, daemon->address}, err);
}
