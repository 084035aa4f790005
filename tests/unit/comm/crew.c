#include "crew.h"

#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/process.h"
#include "common/base/text.h"

/* Longer than any rank's deadline, so only a call that hangs runs into it. */
enum { HANG_MS = PATIENCE_MS + 30000 };

static const int crash_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};

void crew_init(test_crew *crew, implementation kind)
{
    static const size_t worlds[] = {2, 3, 5, 8};
    bool slow = kind != TCP && !test_gpu_is_double();
    *crew = (test_crew){.kind = kind, .worlds = worlds, .world_count = slow ? 2 : EL_COUNT(worlds)};
    for (size_t i = 0; i < EL_COUNT(crash_signals); i++)
        EL_ASSERT(sigaction(crash_signals[i], NULL, &crew->crash_actions[i]) == 0);
}

static _Noreturn void become_member(test_crew *crew, size_t number, int bell, pid_t parent)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(EXIT_FAILURE);
    /* cmocka's handlers would go on with the next test in this process. */
    for (size_t i = 0; i < EL_COUNT(crash_signals); i++)
        EL_ASSERT(sigaction(crash_signals[i], &crew->crash_actions[i], NULL) == 0);
    test_member *self = &crew->members[number];
    el_close(&self->bell);
    for (test_member *other = crew->members; other < crew->members + RANK_LIMIT; other++)
        if (other->pid) el_close(&other->bell);
    exit(rank_serve(crew->kind, number, self->desk, bell, self->abort_fd));
}

test_member *crew_hire(test_crew *crew, size_t number)
{
    test_member *member = &crew->members[number];
    if (member->pid) return member;
    int bells[2];
    EL_ASSERT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, bells) == 0);
    *member = (test_member){.bell = bells[0],
                            .abort_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                            .busy = true,
                            .desk = mmap(NULL, sizeof *member->desk, PROT_READ | PROT_WRITE,
                                         MAP_SHARED | MAP_ANONYMOUS, -1, 0)};
    EL_ASSERT(member->abort_fd >= 0 && member->desk != MAP_FAILED);
    EL_ASSERT(fflush(NULL) == 0);
    pid_t parent = getpid();
    pid_t pid = fork();
    EL_ASSERT(pid >= 0);
    if (pid == 0) become_member(crew, number, bells[1], parent);
    member->pid = pid;
    el_close(&bells[1]);
    return member;
}

/* Gives the wait status. A process that has ended is forgotten. */
static int collect(test_member *member, int options)
{
    int status;
    EL_ASSERT(waitpid(member->pid, &status, options) == member->pid);
    if (WIFSTOPPED(status)) return status;
    el_close(&member->bell);
    el_close(&member->abort_fd);
    EL_ASSERT(munmap(member->desk, sizeof *member->desk) == 0);
    *member = (test_member){0};
    return status;
}

static bool has_rung(const test_member *member, int timeout_ms)
{
    struct pollfd bell = {.fd = member->bell, .events = POLLIN};
    return poll(&bell, 1, timeout_ms) == 1;
}

bool crew_dismiss(test_crew *crew)
{
    test_member *end = crew->members + RANK_LIMIT;
    for (test_member *member = crew->members; member < end; member++)
        if (member->pid) EL_ASSERT(shutdown(member->bell, SHUT_WR) == 0);
    bool well = true;
    for (test_member *member = crew->members; member < end; member++) {
        if (!member->pid) continue;
        if (!has_rung(member, HANG_MS)) EL_ASSERT(kill(member->pid, SIGKILL) == 0);
        int status = collect(member, 0);
        if (status == 0) continue;
        char fate[128];
        el_describe_exit(fate, sizeof fate, status);
        print_error("process %td %s when it was dismissed\n", member - crew->members, fate);
        well = false;
    }
    return well;
}

int crew_tidy(void **state)
{
    test_crew *crew = *state;
    if (crew->open_groups == 0) return 0;
    for (test_member *member = crew->members; member < crew->members + RANK_LIMIT; member++) {
        if (!member->pid) continue;
        EL_ASSERT(kill(member->pid, SIGKILL) == 0);
        (void)collect(member, 0);
    }
    crew->open_groups = 0;
    return 0;
}

void member_start(test_member *member, rank_job *job)
{
    EL_ASSERT(member->pid && !member->busy);
    member->desk->order.job = job;
    member->desk->report.entered = false;
    member->desk->report.finished = false;
    member->busy = true;
    assert_int_equal(send(member->bell, "!", 1, MSG_NOSIGNAL), 1);
}

bool member_await(test_member *member)
{
    if (!member->busy) return true;
    if (!has_rung(member, HANG_MS)) fail_msg("rank %zu hangs", member->desk->order.rank);
    char ring;
    member->busy = read(member->bell, &ring, 1) != 1;
    return !member->busy;
}

static bool is_asleep(pid_t pid)
{
    char text[512];
    el_format(text, sizeof text, "/proc/%d/stat", pid);
    FILE *file = fopen(text, "re");
    EL_ASSERT(file && fgets(text, sizeof text, file) && fclose(file) == 0);
    const char *name_end = strrchr(text, ')');
    return name_end && el_starts_with(name_end, ") S");
}

void member_await_blocked(const test_member *member, uint64_t polls)
{
    const rank_desk *desk = member->desk;
    const rank_report *report = &desk->report;
    uint64_t deadline_ms = el_now_ms() + PATIENCE_MS;
    while (!report->entered || (!report->finished && report->polls < polls) ||
           !is_asleep(member->pid)) {
        if (has_rung(member, 1))
            fail_msg("rank %zu did not wait for its peers: %s", desk->order.rank,
                     report->status == EL_OK ? "no error" : report->err.message);
        if (el_now_ms() > deadline_ms) fail_msg("rank %zu never sleeps", desk->order.rank);
    }
}

void member_await_signal(test_member *member, int signal)
{
    uint64_t deadline_ms = el_now_ms() + HANG_MS;
    siginfo_t change = {0};
    for (;;) {
        int options = WEXITED | WSTOPPED | WNOHANG | WNOWAIT;
        EL_ASSERT(waitid(P_PID, (id_t)member->pid, &change, options) == 0);
        if (change.si_pid) break;
        if (el_now_ms() > deadline_ms) fail_msg("signal %d never came", signal);
        el_sleep_seconds(0.001);
    }
    int status = collect(member, WUNTRACED);
    assert_false(WIFEXITED(status));
    assert_int_equal(WIFSTOPPED(status) ? WSTOPSIG(status) : WTERMSIG(status), signal);
}
