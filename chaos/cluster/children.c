#include "chaos/cluster/children.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/process.h"
#include "common/base/procfs.h"

/* Pauses are measured by the events' own times, so this limits only how well a fault is aimed. */
static const double LOOK_SECONDS = 0.003;

el_status el_children_wait(el_children *children, double limit_seconds, el_error *err)
{
    double seconds = EL_MAX(EL_MIN(limit_seconds, LOOK_SECONDS), 0);
    struct timespec timeout = {.tv_nsec = (long)(seconds * 1e9)};
    struct pollfd signals = {.fd = children->signal_fd, .events = POLLIN};
    int ready = ppoll(&signals, 1, &timeout, NULL);
    if (ready < 0 && errno != EINTR) return el_fail_errno(err, EL_IO, "cannot wait for signals");
    if (ready > 0 && el_signal_take(children->signal_fd)) children->interrupted = true;
    return children->interrupted ? el_fail(err, EL_IO, "interrupted") : EL_OK;
}

pid_t el_children_collect(int *wait_status)
{
    pid_t pid = waitpid(-1, wait_status, WNOHANG);
    return EL_MAX(pid, 0);
}

bool el_is_child_of(pid_t pid, pid_t parent)
{
    el_process_info process;
    return parent > 0 && el_procfs_look_up(pid, &process) && process.parent == parent;
}

static bool is_inherited(const el_children *children, pid_t pid)
{
    for (size_t i = 0; i < children->inherited_count; i++)
        if (children->inherited[i] == pid) return true;
    return false;
}

typedef struct {
    const el_children *children;
    pid_t found;
} child_search;

static bool look_for_child(const el_process_info *process, void *user)
{
    child_search *search = user;
    if (process->parent == getpid() && !is_inherited(search->children, process->pid))
        search->found = process->pid;
    return search->found == 0;
}

/* One that is not known to be inherited, or 0. */
static pid_t find_child(const el_children *children)
{
    child_search search = {children, 0};
    el_procfs_walk(look_for_child, &search);
    return search.found;
}

el_status el_children_init(el_children *children, el_error *err)
{
    static const int SIGNALS[] = {SIGINT, SIGTERM, SIGHUP};
    *children = (el_children){.signal_fd = -1};
    for (pid_t pid; (pid = find_child(children));) {
        pid_t *inherited =
            reallocarray(children->inherited, children->inherited_count + 1, sizeof pid);
        if (!inherited) return el_fail_nomem(err, "listing the inherited processes");
        inherited[children->inherited_count++] = pid;
        children->inherited = inherited;
    }
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0)
        return el_fail_errno(err, EL_IO, "cannot arrange to adopt orphaned processes");
    return el_signal_open(SIGNALS, EL_COUNT(SIGNALS), &children->signal_fd, err);
}

void el_children_deinit(el_children *children)
{
    el_close(&children->signal_fd);
    free(children->inherited);
}

size_t el_children_kill_leftovers(const el_children *children, double grace_seconds)
{
    double deadline = el_now_seconds() + grace_seconds;
    size_t killed = 0;
    for (pid_t pid; (pid = find_child(children));) {
        int wait_status;
        if (el_reap(pid, &wait_status)) continue;
        if (el_now_seconds() < deadline) {
            el_sleep_seconds(LOOK_SECONDS);
        } else {
            el_kill_and_reap(pid);
            killed++;
        }
    }
    return killed;
}
