#include "agent/process/init.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/text.h"

enum { LINGER_MS = 2000, LINGER_POLL_MS = 10 };

/* The agent wipes the secrets from its own environment, but /proc/1/environ would still show them.
 */
static void wipe_settings(void)
{
    for (char **entry = environ; *entry; entry++)
        if (el_starts_with(*entry, "ELASTIC_")) explicit_bzero(*entry, strlen(*entry));
}

/* Returns the agent's wait status. */
static int serve(pid_t agent, const sigset_t *signals)
{
    for (;;) {
        int number = sigwaitinfo(signals, NULL);
        if (number > 0 && number != SIGCHLD) kill(agent, number);
        int wait_status;
        for (pid_t ended; (ended = waitpid(-1, &wait_status, WNOHANG)) > 0;)
            if (ended == agent) return wait_status;
    }
}

/* The private etcd's daemon outlives the agent by a moment, in which it deletes etcd's files. */
static void linger(void)
{
    uint64_t deadline_ms = el_now_ms() + LINGER_MS;
    for (pid_t ended; (ended = waitpid(-1, NULL, WNOHANG)) >= 0 && el_now_ms() < deadline_ms;)
        if (ended == 0) el_sleep_seconds(LINGER_POLL_MS / 1000.0);
}

static _Noreturn void be_init(pid_t agent, const sigset_t *signals)
{
    /* Or `pkill -INT elastic-agent` would reach the agent twice, which means "exit at once". */
    (void)prctl(PR_SET_NAME, "elastic-init");
    wipe_settings();
    int wait_status = serve(agent, signals);
    linger();
    _exit(WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status));
}

el_status el_init_split_off(el_error *err)
{
    if (getpid() != 1) return EL_OK;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    /* Blocked before the fork, so that none is lost in between. */
    if (signal(SIGCHLD, SIG_DFL) == SIG_ERR || sigprocmask(SIG_BLOCK, &all, &before) != 0)
        return el_fail_errno(err, EL_IO, "cannot set up signals");
    pid_t agent = fork();
    if (agent > 0) be_init(agent, &all);
    /* In a session of its own, the agent gets a terminal's Ctrl-C once, from init. */
    if (agent < 0 || setsid() < 0 || sigprocmask(SIG_SETMASK, &before, NULL) != 0)
        return el_fail_errno(err, EL_IO, "cannot start the agent as a child of process 1");
    return EL_OK;
}
