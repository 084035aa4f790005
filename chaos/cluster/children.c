#include "chaos/cluster/children.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/process.h"
#include "common/base/text.h"

/* Pauses are measured by the events' own times, so this limits only how well a fault is aimed. */
static const double LOOK_SECONDS = 0.003;

el_status el_family_wait(el_family *family, double limit_seconds, el_error *err)
{
    double seconds = EL_MAX(EL_MIN(limit_seconds, LOOK_SECONDS), 0);
    struct timespec timeout = {.tv_nsec = (long)(seconds * 1e9)};
    struct pollfd signals = {.fd = family->signal_fd, .events = POLLIN};
    int ready = ppoll(&signals, 1, &timeout, NULL);
    if (ready < 0 && errno != EINTR) return el_fail_errno(err, EL_IO, "cannot wait for signals");
    if (ready > 0 && el_signal_take(family->signal_fd)) family->interrupted = true;
    return family->interrupted ? el_fail(err, EL_IO, "interrupted") : EL_OK;
}

pid_t el_family_collect(int *wait_status)
{
    pid_t pid = waitpid(-1, wait_status, WNOHANG);
    return EL_MAX(pid, 0);
}

/* Returns 0 if the process is gone. */
static pid_t parent_of(pid_t pid)
{
    char text[512];
    el_format(text, sizeof text, "/proc/%d/stat", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return 0;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[EL_MAX(length, 0)] = '\0';
    /* The line is "PID (NAME) STATE PARENT ...", and the name may hold any character. */
    const char *rest = strrchr(text, ')');
    size_t offset = strlen(") S ");
    return rest && strlen(rest) > offset ? (pid_t)strtol(rest + offset, NULL, 10) : 0;
}

bool el_is_child_of(pid_t pid, pid_t parent)
{
    return parent > 0 && parent_of(pid) == parent;
}

static bool is_inherited(const el_family *family, pid_t pid)
{
    for (size_t i = 0; i < family->inherited_count; i++)
        if (family->inherited[i] == pid) return true;
    return false;
}

/* One that is not known to be inherited, or 0. */
static pid_t find_child(const el_family *family)
{
    DIR *processes = opendir("/proc");
    if (!processes) return 0;
    pid_t found = 0;
    for (const struct dirent *entry; !found && (entry = readdir(processes));) {
        int64_t pid;
        if (el_parse_integer(entry->d_name, &pid) && el_is_child_of((pid_t)pid, getpid()) &&
            !is_inherited(family, (pid_t)pid))
            found = (pid_t)pid;
    }
    closedir(processes);
    return found;
}

el_status el_family_init(el_family *family, el_error *err)
{
    static const int SIGNALS[] = {SIGINT, SIGTERM, SIGHUP};
    *family = (el_family){.signal_fd = -1};
    for (pid_t pid; (pid = find_child(family));) {
        pid_t *inherited = reallocarray(family->inherited, family->inherited_count + 1, sizeof pid);
        if (!inherited) return el_fail_nomem(err, "listing the inherited processes");
        inherited[family->inherited_count++] = pid;
        family->inherited = inherited;
    }
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0)
        return el_fail_errno(err, EL_IO, "cannot arrange to adopt orphaned processes");
    return el_signal_open(SIGNALS, EL_COUNT(SIGNALS), &family->signal_fd, err);
}

void el_family_deinit(el_family *family)
{
    el_close(&family->signal_fd);
    free(family->inherited);
}

size_t el_family_sweep(const el_family *family, double grace_seconds)
{
    double deadline = el_now_seconds() + grace_seconds;
    size_t killed = 0;
    for (pid_t pid; (pid = find_child(family));) {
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
