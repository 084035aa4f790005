#include "agent/etcd/private_etcd.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/etcd/etcd_daemon.h"
#include "agent/process/janitor.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"
#include "rendezvous/etcd.h"
#include "rendezvous/etcd_certificates.h"

enum { START_LIMIT = 4, TMPDIR_LIMIT_BYTES = 200 };

/* What a daemon's command line points into. */
typedef struct {
    el_etcd_daemon daemon;
    el_path folder;
    char address[EL_HOST_BYTES + 16];
} daemon_words;

static void describe_daemon(daemon_words *out, const el_private_etcd *etcd)
{
    const el_address *at = &etcd->hosted;
    bool is_v6 = strchr(at->host, ':');
    *out = (daemon_words){.daemon = {etcd->work_dir, out->folder.text, out->address}};
    if (at->port != 0)
        el_format(out->address, sizeof out->address, "%s%s%s:%d", is_v6 ? "[" : "", at->host,
                  is_v6 ? "]" : "", at->port);
}

static el_status take_lock(const el_etcd_daemon *daemon, const char *purpose, int operation,
                           int *out_fd, el_error *err)
{
    el_etcd_daemon_file name = el_etcd_daemon_name(daemon, purpose);
    return el_workdir_lock(daemon->work_dir, name.text, operation, out_fd, err);
}

/* False unless the URL names a daemon's folder that is still there. */
static bool find_folder(const char *url, el_path *out, uid_t *owner)
{
    struct stat info;
    if (!el_starts_with(url, EL_ETCD_SOCKET_SCHEME)) return false;
    el_path_parent(out, url + strlen(EL_ETCD_SOCKET_SCHEME));
    if (!el_starts_with(el_path_name(out->text), EL_ETCD_DAEMON_FOLDER_PREFIX) ||
        lstat(out->text, &info) != 0 || !S_ISDIR(info.st_mode))
        return false;
    *owner = info.st_uid;
    return true;
}

bool el_private_etcd_is_foreign(const char *url, uid_t *owner)
{
    el_path folder;
    return find_folder(url, &folder, owner) && *owner != geteuid();
}

/* A daemon that was killed has left its folder, with over 100 MB of etcd's log. One that is in use
 * is locked: this may be a copy of a running job's work folder. */
static void remove_abandoned_folder(const char *url)
{
    el_path folder;
    el_error ignored;
    uid_t owner;
    if (!find_folder(url, &folder, &owner) || owner != geteuid()) return;
    int fd = open(folder.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0) (void)el_remove_tree(folder.text, &ignored);
    el_close(&fd);
}

/* Not in the work folder, whose file system may be slow, and may have no sockets or no modes. */
static el_status make_folder(el_path *out, el_error *err)
{
    const char *base = getenv("TMPDIR");
    if (!base || !*base) base = "/tmp";
    EL_TRY(el_path_resolve(out, base, err));
    if (strlen(out->text) > TMPDIR_LIMIT_BYTES)
        return el_fail(err, EL_INVALID, "etcd needs a TMPDIR whose path has at most %d bytes",
                       TMPDIR_LIMIT_BYTES);
    EL_TRY(el_path_join(out, out->text, EL_ETCD_DAEMON_FOLDER_PREFIX "XXXXXX", err));
    if (mkdtemp(out->text)) return EL_OK;
    return el_fail_errno(err, EL_INVALID,
                         "etcd needs a local folder for its data; set TMPDIR to another than %s",
                         base);
}

static el_status write_certificates(const el_secret *secret, const char *folder, el_error *err)
{
    el_path authority;
    el_path identity;
    el_etcd_certificates made;
    EL_TRY(el_path_join(&authority, folder, EL_ETCD_DAEMON_AUTHORITY, err));
    EL_TRY(el_path_join(&identity, folder, EL_ETCD_DAEMON_IDENTITY, err));
    if (el_exists(authority.text)) return EL_OK;
    EL_TRY(el_etcd_certificates_make(&made, secret, err));
    EL_TRY(el_replace_file(identity.text, made.identity, strlen(made.identity), err));
    return el_replace_file(authority.text, made.authority, strlen(made.authority), err);
}

static el_status fail_to_start(const char *log, el_error *err)
{
    char tail[1024];
    int fd = open(log, O_RDONLY | O_CLOEXEC);
    off_t size = fd >= 0 ? lseek(fd, 0, SEEK_END) : 0;
    off_t wanted = EL_MIN(size, (off_t)sizeof tail - 1);
    ssize_t length = wanted > 0 ? pread(fd, tail, (size_t)wanted, size - wanted) : 0;
    el_close(&fd);
    while (length > 0 && isspace((unsigned char)tail[length - 1]))
        length--;
    if (length <= 0)
        return el_fail(err, EL_IO, "the private etcd does not start, and left nothing in %s", log);
    tail[length] = '\0';
    const char *newline = strrchr(tail, '\n');
    return el_fail(err, EL_IO, "the private etcd does not start; its log %s ends with:\n%s", log,
                   newline ? newline + 1 : tail);
}

/* The daemon inherits `daemon_lock`, and so holds it from before it has even started. */
static el_status spawn_daemon(const el_etcd_daemon *daemon, int daemon_lock, const char *log,
                              el_error *err)
{
    el_path program;
    EL_TRY(el_sibling_program(&program, "elastic-agent", err));
    el_words argv = {0};
    el_words_add(&argv, program.text);
    el_words_add_option(&argv, EL_ETCD_DAEMON_FLAG, daemon->work_dir);
    el_words_add_option(&argv, daemon->folder, daemon->address);
    el_spawn_options options = {.argv = &argv,
                                .unset_prefix = EL_AGENT_MARK_VARIABLE,
                                .output_path = log,
                                .passed_fd = daemon_lock,
                                .outlives_us = true};
    pid_t pid;
    EL_TRY(el_spawn(&options, &pid, err));
    if (el_exit_code_of(el_wait_for_exit(pid)) == 0) return EL_OK;
    return fail_to_start(log, err);
}

static el_status start_daemon(el_private_etcd *etcd, daemon_words *words, int daemon_lock,
                              int url_file, el_error *err)
{
    el_path log;
    const char *folder = words->folder.text;
    remove_abandoned_folder(etcd->url.text);
    /* An agent with another work folder may be serving it. */
    if (etcd->hosted.port != 0 && !el_port_is_free(&etcd->hosted)) return EL_OK;
    EL_TRY(el_etcd_daemon_path(&log, &words->daemon, "log", err));
    if (++etcd->futile_starts > START_LIMIT) return fail_to_start(log.text, err);
    EL_TRY(el_etcd_check_installed(err));
    EL_TRY(make_folder(&words->folder, err));
    el_status status = el_etcd_daemon_write_url(&words->daemon, url_file, &etcd->url, err);
    if (status == EL_OK && etcd->closed) status = write_certificates(&etcd->secret, folder, err);
    if (status == EL_OK) status = spawn_daemon(&words->daemon, daemon_lock, log.text, err);
    el_error ignored;
    if (status != EL_OK) (void)el_remove_tree(folder, &ignored);
    if (status == EL_OK && etcd->hosted.port != 0 && etcd->futile_starts == 1)
        el_log("serving the job's etcd at %s, %s; the nodes cannot regroup without this machine",
               words->address,
               etcd->closed ? "closed with its secret"
                            : "open to all who reach it while the job has no " EL_SECRET_VARIABLE);
    return status;
}

static el_status join_daemon(el_private_etcd *etcd, el_error *err)
{
    el_path folder;
    uid_t owner;
    if (!*etcd->url.text)
        return el_fail(err, EL_IO, "the private etcd of %s has left no address", etcd->work_dir);
    /* A daemon that is ending has removed it. */
    if (!find_folder(etcd->url.text, &folder, &owner)) return EL_OK;
    if (owner != geteuid())
        return el_fail(err, EL_INVALID,
                       "the etcd of %s belongs to another user (%u); run as that user, or give "
                       "another --work-dir",
                       etcd->work_dir, owner);
    return etcd->closed ? write_certificates(&etcd->secret, folder.text, err) : EL_OK;
}

el_status el_private_etcd_ensure(el_private_etcd *etcd, el_error *err)
{
    daemon_words words;
    describe_daemon(&words, etcd);
    const el_etcd_daemon *daemon = &words.daemon;
    el_path users;
    EL_TRY(el_etcd_daemon_path(&users, daemon, "users", err));
    if (etcd->use_lock >= 0 && el_workdir_lock_is_gone(users.text, etcd->use_lock)) {
        int replacement;
        EL_TRY(take_lock(daemon, "users", LOCK_SH, &replacement, err));
        el_close(&etcd->use_lock);
        etcd->use_lock = replacement;
    }
    /* This waits out a daemon that is shutting down. */
    if (etcd->use_lock < 0) EL_TRY(take_lock(daemon, "users", LOCK_SH, &etcd->use_lock, err));
    int url_file;
    int daemon_lock = -1;
    EL_TRY(take_lock(daemon, "url", LOCK_EX, &url_file, err));
    etcd->url = (el_etcd_url){{0}};
    el_status status = pread(url_file, etcd->url.text, sizeof etcd->url.text - 1, 0) >= 0
                           ? take_lock(daemon, "keeper", LOCK_EX | LOCK_NB, &daemon_lock, err)
                           : el_fail_errno(err, EL_IO, "cannot read in %s", etcd->work_dir);
    if (status == EL_OK)
        status = daemon_lock >= 0 ? start_daemon(etcd, &words, daemon_lock, url_file, err)
                                  : join_daemon(etcd, err);
    el_close(&daemon_lock);
    el_close(&url_file);
    return status;
}

void el_private_etcd_release(el_private_etcd *etcd)
{
    el_close(&etcd->use_lock);
}
