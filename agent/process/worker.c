#include "agent/process/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent/process/janitor.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/procfs.h"
#include "common/base/text.h"

/* A process that is merely large gets this long to give back its memory and its device. */
enum { LOOK_MS = 250, DYING_LOOKS = 3, KILL_PATIENCE_MS = 250 };

el_status el_worker_start(el_worker *worker, const el_spawn_options *command, const char *host,
                          size_t local_rank, el_error *err)
{
    el_token token = el_token_create();
    char settings[4][128];
    el_format(settings[0], sizeof settings[0], "%s=%d", EL_AGENT_FD_VARIABLE, EL_PASSED_FD);
    el_format(settings[1], sizeof settings[1], "%s=%s", EL_AGENT_HOST_VARIABLE, host);
    el_format(settings[2], sizeof settings[2], "%s=%zu", EL_LOCAL_RANK_VARIABLE, local_rank);
    el_format(settings[3], sizeof settings[3], "%s=%" PRId64, EL_WORKER_MARK_VARIABLE, token);
    el_words variables = command->variables ? *command->variables : (el_words){0};
    for (size_t i = 0; i < EL_COUNT(settings); i++)
        el_words_add(&variables, settings[i]);

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return el_fail_errno(err, EL_IO, "cannot make a socket for a worker");
    *worker = (el_worker){.fd = ends[0], .token = token, .oom_kills = el_procfs_oom_kills()};
    el_spawn_options options = *command;
    options.variables = &variables;
    options.passed_fd = ends[1];
    options.out_report_fd = &worker->report_fd;
    el_copy(worker->program, sizeof worker->program, command->argv->items[0]);
    el_status status = fcntl(worker->fd, F_SETFL, O_NONBLOCK) == 0
                           ? el_spawn(&options, &worker->pid, err)
                           : el_fail_errno(err, EL_IO, "cannot make a socket for a worker");
    close(ends[1]);
    if (status != EL_OK) el_worker_stop(worker);
    return status;
}

void el_worker_kill_all(el_worker *workers, size_t count)
{
    uint64_t deadline_ms = el_now_ms() + KILL_PATIENCE_MS;
    for (el_worker *worker = workers; worker < workers + count; worker++) {
        if (worker->pid > 0) el_end_child(worker->pid, 0, deadline_ms);
        worker->pid = 0;
    }
}

void el_worker_stop(el_worker *worker)
{
    el_worker_kill_all(worker, 1);
    if (worker->report_fd > 0) close(worker->report_fd);
    el_close(&worker->fd);
    el_lines_deinit(&worker->inbox);
    el_lines_deinit(&worker->outbox);
    *worker = (el_worker){.fd = -1};
}

void el_worker_send(el_worker *worker, const el_agent_message *message)
{
    if (!el_lines_add_json(&worker->outbox, el_agent_message_to_json(message)) && worker->pid > 0)
        kill(worker->pid, SIGKILL);
    /* A lost connection shows when the worker is reaped. */
    if (worker->fd >= 0) (void)el_lines_send(&worker->outbox, worker->fd);
}

static json_t *receive_line(el_worker *worker)
{
    json_t *message;
    while (!(message = el_lines_take(&worker->inbox)) && worker->fd >= 0) {
        (void)el_lines_send(&worker->outbox, worker->fd);
        size_t waiting = worker->inbox.end - worker->inbox.start;
        if (!el_lines_read(&worker->inbox, worker->fd)) el_close(&worker->fd);
        if (worker->inbox.end - worker->inbox.start == waiting) break;
    }
    return message;
}

json_t *el_worker_receive(el_worker *worker, el_worker_message *out)
{
    json_t *line;
    while ((line = receive_line(worker)) && !el_worker_message_from_json(line, out))
        json_decref(line);
    return line;
}

static bool abandon_if_stuck(el_worker *worker, uint64_t now_ms, int *wait_status)
{
    if (now_ms < worker->look_ms) return false;
    worker->look_ms = now_ms + LOOK_MS;
    worker->dying_looks = el_procfs_is_dying(worker->pid) ? worker->dying_looks + 1 : 0;
    if (worker->dying_looks < DYING_LOOKS) return false;
    el_log("process %d is dead, but still busy in the kernel; going on without it", worker->pid);
    *wait_status = el_procfs_wait_status(worker->pid);
    el_end_child(worker->pid, 0, 0);
    return true;
}

bool el_worker_reap(el_worker *worker, uint64_t now_ms, int *wait_status)
{
    if (worker->pid <= 0 ||
        (!el_reap(worker->pid, wait_status) && !abandon_if_stuck(worker, now_ms, wait_status)))
        return false;
    worker->pid = 0;
    return true;
}

bool el_worker_ran_out_of_memory(const el_worker *worker, int wait_status)
{
    return el_signal_of(wait_status) == SIGKILL && el_procfs_oom_kills() > worker->oom_kills;
}

el_status el_worker_check_started(const el_worker *worker, el_error *err)
{
    int cause = worker->report_fd > 0 ? el_spawn_failure(worker->report_fd) : 0;
    if (cause == 0) return EL_OK;
    errno = cause;
    return el_fail_errno(err, EL_IO, "cannot start %s", worker->program);
}
