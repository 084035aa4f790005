#include "agent/process/janitor.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent/process/sweep.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/text.h"

#define TITLE "elastic-janitor"

/* Reading the environment of a process that is stuck in the kernel may hang too. */
enum { SWEEP_PATIENCE_MS = 10000 };

typedef struct {
    int64_t slot, pid;
    el_token token; /* 0 for a vacant slot */
} notice;

/* So that whoever kills every elastic-agent by name leaves the janitors to clear up. */
static void take_title(char **argv)
{
    char *end = argv[0];
    for (char **word = argv; *word == end; word++)
        end += strlen(end) + 1;
    memset(argv[0], 0, (size_t)(end - argv[0]));
    el_copy(argv[0], (size_t)(end - argv[0]), TITLE);
    (void)prctl(PR_SET_NAME, TITLE);
}

static void sweep(const char *variable, el_token mark, const el_session *sessions, size_t count)
{
    char entry[64];
    el_format(entry, sizeof entry, "%s=%" PRId64, variable, mark);
    el_sweep(entry, sessions, count);
}

static void serve(int fd, el_token agent_mark)
{
    el_token tokens[EL_WORKER_LIMIT] = {0};
    el_session sessions[EL_WORKER_LIMIT] = {{0}};
    notice news;
    ssize_t got;
    while ((got = recv(fd, &news, sizeof news, 0)) == sizeof news || (got < 0 && errno == EINTR)) {
        if (got < 0) continue;
        if (tokens[news.slot] != 0)
            sweep(EL_WORKER_MARK_VARIABLE, tokens[news.slot], &sessions[news.slot], 1);
        tokens[news.slot] = news.token;
        sessions[news.slot] = el_session_led_by((pid_t)news.pid);
    }
    /* Only the agent's end may cost the running workers their lives. */
    if (got == 0) sweep(EL_AGENT_MARK_VARIABLE, agent_mark, sessions, EL_WORKER_LIMIT);
}

el_status el_janitor_start(el_janitor *janitor, char **argv, el_error *err)
{
    *janitor = (el_janitor){.fd = -1};
    el_token mark = el_token_create();
    char text[24];
    el_format(text, sizeof text, "%" PRId64, mark);
    int ends[2];
    if (setenv(EL_AGENT_MARK_VARIABLE, text, 1) != 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return el_fail_errno(err, EL_IO, "cannot start the janitor");
    janitor->fd = ends[0];
    janitor->pid = fork();
    if (janitor->pid == 0) {
        /* It keeps the agent's blocked signals, and leaves the group that a shell would kill. */
        close(ends[0]);
        (void)setsid();
        take_title(argv);
        serve(ends[1], mark);
        _exit(0);
    }
    el_status status =
        janitor->pid > 0 ? EL_OK : el_fail_errno(err, EL_IO, "cannot start the janitor");
    close(ends[1]);
    return status;
}

void el_janitor_follow(el_janitor *janitor, size_t slot, const el_worker *worker)
{
    notice news = {(int64_t)slot, worker->pid, worker->pid > 0 ? worker->token : 0};
    if (janitor->fd < 0 || janitor->told[slot] == news.token) return;
    if (send(janitor->fd, &news, sizeof news, MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof news) {
        janitor->told[slot] = news.token;
    } else if (errno == EPIPE || errno == ECONNRESET) {
        el_warn("the janitor was killed; a worker's own children may now outlive it");
        el_close(&janitor->fd);
    }
}

void el_janitor_stop(el_janitor *janitor)
{
    el_close(&janitor->fd);
    if (janitor->pid <= 0) return;
    kill(janitor->pid, SIGCONT);
    el_end_child(janitor->pid, el_now_ms() + SWEEP_PATIENCE_MS, 0);
}
