#include "common/base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/errand.h"
#include "common/base/text.h"

static bool is_replaced(const el_spawn_options *options, const char *variable)
{
    if (options->unset_prefix && el_starts_with(variable, options->unset_prefix)) return true;
    size_t name_length = strcspn(variable, "=") + 1;
    for (size_t i = 0; options->variables && i < options->variables->count; i++)
        if (strncmp(variable, options->variables->items[i], name_length) == 0) return true;
    return false;
}

static const char **build_environment(const el_spawn_options *options)
{
    size_t count = 0;
    while (environ[count])
        count++;
    const char **result = calloc(count + EL_WORDS_LIMIT + 1, sizeof *result);
    if (!result) return NULL;
    size_t used = 0;
    for (size_t i = 0; i < count; i++)
        if (!is_replaced(options, environ[i])) result[used++] = environ[i];
    for (size_t i = 0; options->variables && i < options->variables->count; i++)
        result[used++] = options->variables->items[i];
    return result;
}

static const char **build_argv(const el_spawn_options *options)
{
    EL_ASSERT(options->argv->count > 0 && !options->argv->overflowed);
    size_t more = 0;
    while (options->arguments && options->arguments[more])
        more++;
    size_t count = options->argv->count;
    const char **result = calloc(count + more + 1, sizeof *result);
    for (size_t i = 0; result && i < count + more; i++)
        result[i] = i < count ? options->argv->items[i] : options->arguments[i - count];
    return result;
}

/* What exec takes. */
typedef struct {
    const char **argv, **environment;
} image;

static const char *program_of(const el_spawn_options *options)
{
    return options->program ? options->program : options->argv->items[0];
}

static bool redirect(const char *path, int flags, int target)
{
    int fd = open(path, flags, 0666);
    bool done = fd >= 0 && dup2(fd, target) >= 0;
    if (fd > target) close(fd);
    return done;
}

/* Runs between fork and exec, so it makes only async-signal-safe calls. Returns on failure. */
static void become_child(const el_spawn_options *options, const image *words, pid_t parent,
                         int report)
{
    if (setsid() < 0) return;
    if (!options->outlives_us && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent))
        return;
    /* From here on it can be signalled as a group, and may hang. */
    if (options->out_report_fd && !el_write_all(report, &(int){0}, sizeof(int))) return;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        const char *path = options->output_path;
        int given = options->stream_fds ? options->stream_fds[fd - STDOUT_FILENO] : 0;
        if (given > 0 && dup2(given, fd) < 0) return;
        if (path && !redirect(path, O_WRONLY | O_CREAT | O_APPEND, fd)) return;
    }
    if (options->passed_fd > 0 &&
        (dup2(options->passed_fd, EL_PASSED_FD) < 0 || fcntl(EL_PASSED_FD, F_SETFD, 0) != 0))
        return;
    if (!options->keeps_input && !redirect("/dev/null", O_RDONLY, STDIN_FILENO)) return;
    /* A shell has what it starts in the background ignore the last two. */
    static const int restored[] = {SIGPIPE, SIGINT, SIGQUIT};
    for (size_t i = 0; i < EL_COUNT(restored); i++)
        if (signal(restored[i], SIG_DFL) == SIG_ERR) return;
    sigset_t none;
    sigemptyset(&none);
    if (sigprocmask(SIG_SETMASK, &none, NULL) != 0) return;
    execvpe(program_of(options), (char *const *)words->argv, (char *const *)words->environment);
}

/* Returns the child's errno, or 0 once it has said so or exec has closed the pipe. */
static int fork_and_exec(const el_spawn_options *options, const image *words, pid_t *out)
{
    int report[2];
    if (pipe2(report, O_CLOEXEC) != 0) return errno;
    pid_t parent = getpid();
    pid_t pid = fork();
    int cause = pid < 0 ? errno : 0;
    if (pid == 0) {
        become_child(options, words, parent, report[1]);
        cause = errno;
        (void)el_write_all(report[1], &cause, sizeof cause);
        _exit(127);
    }
    close(report[1]);
    while (read(report[0], &cause, sizeof cause) < 0 && errno == EINTR) {
    }
    if (cause == 0 && options->out_report_fd)
        *options->out_report_fd = report[0];
    else
        close(report[0]);
    if (pid > 0 && cause != 0) el_wait_for_exit(pid);
    if (cause == 0) *out = pid;
    return cause;
}

/* In this very process if `out` is NULL. */
static el_status start(const el_spawn_options *options, pid_t *out, el_error *err)
{
    image words = {build_argv(options), build_environment(options)};
    int cause = ENOMEM;
    if (words.argv && words.environment && out) {
        cause = fork_and_exec(options, &words, out);
    } else if (words.argv && words.environment) {
        execvpe(program_of(options), (char *const *)words.argv, (char *const *)words.environment);
        cause = errno;
    }
    free(words.argv);
    free(words.environment);
    if (cause == 0) return EL_OK;
    errno = cause;
    return el_fail_errno(err, EL_IO, "cannot start %s", program_of(options));
}

el_status el_spawn(const el_spawn_options *options, pid_t *out, el_error *err)
{
    return start(options, out, err);
}

int el_spawn_failure(int report_fd)
{
    int cause;
    bool has_report = poll(&(struct pollfd){.fd = report_fd, .events = POLLIN}, 1, 0) > 0;
    return has_report && read(report_fd, &cause, sizeof cause) == sizeof cause ? cause : 0;
}

el_status el_exec(const el_spawn_options *options, el_error *err)
{
    return start(options, NULL, err);
}

bool el_is_in_path(const char *name)
{
    const char *rest = getenv("PATH");
    if (!rest) rest = "/bin:/usr/bin";
    while (*rest) {
        int length = (int)strcspn(rest, ":");
        el_path program;
        if (el_format(program.text, sizeof program.text, "%.*s/%s", length, rest, name) &&
            access(program.text, X_OK) == 0 && !el_is_folder(program.text))
            return true;
        rest += length + (rest[length] == ':');
    }
    return false;
}

/* Leaves the child a zombie: that keeps its id, which names the group, from reuse. */
static bool await_end(pid_t pid, int flags)
{
    siginfo_t info = {0};
    int result;
    do
        result = waitid(P_PID, (id_t)pid, &info, WEXITED | WNOWAIT | flags);
    while (result != 0 && errno == EINTR);
    EL_ASSERT(result == 0);
    return info.si_pid != 0;
}

static bool reap(pid_t pid, int flags, int *wait_status)
{
    if (!await_end(pid, flags)) return false;
    kill(-pid, SIGKILL);
    EL_ASSERT(waitpid(pid, wait_status, 0) == pid);
    return true;
}

bool el_has_ended(pid_t pid)
{
    return await_end(pid, WNOHANG);
}

bool el_reap(pid_t pid, int *wait_status)
{
    return reap(pid, WNOHANG, wait_status);
}

int el_wait_for_exit(pid_t pid)
{
    int wait_status = 0;
    reap(pid, 0, &wait_status);
    return wait_status;
}

void el_kill_and_reap(pid_t pid)
{
    EL_ASSERT(pid > 1);
    kill(pid, SIGKILL);
    el_wait_for_exit(pid);
}

static bool reap_by(pid_t pid, uint64_t deadline_ms)
{
    int wait_status;
    while (!el_reap(pid, &wait_status)) {
        if (el_now_ms() >= deadline_ms) return false;
        el_sleep_seconds(0.001);
    }
    return true;
}

static void collect(void *pid)
{
    el_wait_for_exit(*(pid_t *)pid);
}

void el_end_child(pid_t pid, uint64_t kill_ms, uint64_t deadline_ms)
{
    EL_ASSERT(pid > 1);
    if (reap_by(pid, kill_ms)) return;
    kill(-pid, SIGKILL);
    kill(pid, SIGKILL);
    if (reap_by(pid, deadline_ms)) return;
    (void)el_errand_try((el_errand_call){collect, &pid, sizeof pid}, 0);
}

int el_exit_code_of(int wait_status)
{
    return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : -1;
}

int el_signal_of(int wait_status)
{
    return WIFSIGNALED(wait_status) ? WTERMSIG(wait_status)
                                    : EL_MAX(WEXITSTATUS(wait_status) - 128, 0);
}

void el_describe_exit(char *out, size_t size, int wait_status)
{
    if (WIFEXITED(wait_status))
        el_format(out, size, "exited with code %d", WEXITSTATUS(wait_status));
    else
        el_format(out, size, "was killed by signal %d (%s)", WTERMSIG(wait_status),
                  strsignal(WTERMSIG(wait_status)));
}

el_status el_sibling_program(el_path *out, const char *name, el_error *err)
{
    el_path self = {{0}};
    if (readlink("/proc/self/exe", self.text, sizeof self.text - 1) < 0)
        return el_fail_errno(err, EL_IO, "cannot find this program through /proc/self/exe");
    el_path folder;
    el_path_parent(&folder, self.text);
    return el_path_join(out, folder.text, name, err);
}

el_status el_signal_open(const int *signals, size_t count, int *out_fd, el_error *err)
{
    sigset_t set;
    sigemptyset(&set);
    struct sigaction hangup;
    bool under_nohup = sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler == SIG_IGN;
    for (size_t i = 0; i < count; i++)
        if (signals[i] != SIGHUP || !under_nohup) sigaddset(&set, signals[i]);
    /* A parent that ignored SIGCHLD would otherwise have our children reaped behind our back. */
    if (signal(SIGPIPE, SIG_IGN) == SIG_ERR || signal(SIGCHLD, SIG_DFL) == SIG_ERR ||
        sigprocmask(SIG_BLOCK, &set, NULL) != 0)
        return el_fail_errno(err, EL_IO, "cannot set up signals");
    *out_fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    return *out_fd >= 0 ? EL_OK : el_fail_errno(err, EL_IO, "cannot set up signals");
}

int el_signal_take(int fd)
{
    struct signalfd_siginfo info;
    return read(fd, &info, sizeof info) == sizeof info ? (int)info.ssi_signo : 0;
}
