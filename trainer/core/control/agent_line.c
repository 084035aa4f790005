#include "trainer/core/control/agent_line.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/base/thread.h"

enum { CONFIRM_TIMEOUT_MS = 3000, PULSE_MS = 200 };
/* Unless an agent says otherwise: as by its default --grace. */
enum { LAST_STEP_MS = 12500 };

/* The agent's socket as the environment names it, or -1. */
static int find_socket(void)
{
    int fd = el_variable_number(EL_AGENT_FD_VARIABLE, -1);
    struct stat info;
    return fd >= 0 && fstat(fd, &info) == 0 && S_ISSOCK(info.st_mode) ? fd : -1;
}

/* An eventfd can refuse only a write that would overflow it, and a read when it is clear. */
static void raise_flag(int fd)
{
    (void)eventfd_write(fd, 1);
}

static void clear_flag(int fd)
{
    eventfd_t count;
    (void)eventfd_read(fd, &count);
}

static void abort_generation(el_agent_line *line)
{
    line->aborted = true;
    raise_flag(line->abort_fd);
}

/* Takes over the offer's generation. */
static void receive_offer(el_agent_line *line, el_offer_message *offer)
{
    if (line->alone) {
        el_generation_deinit(&offer->generation);
        return;
    }
    if (!line->connected || !el_generation_keeps(&offer->generation, &line->in_use))
        abort_generation(line);
    el_generation_deinit(&line->offered);
    line->offered = offer->generation;
    line->offered_rank = el_generation_rank(&offer->generation, offer->worker);
    line->offered_secret = offer->secret;
    line->offered_fatal_steps = offer->fatal_steps;
    line->superseded = true;
    raise_flag(line->wake_fd);
}

static void receive(el_agent_line *line, const json_t *object)
{
    el_agent_message message;
    if (!el_agent_message_from_json(object, &message)) return;
    pthread_mutex_lock(&line->lock);
    switch (message.type) {
    case EL_AGENT_GENERATION: receive_offer(line, &message.offer); break;
    case EL_AGENT_LEAVE:
        if (message.leave.all) line->stopping = true;
        line->leave_by_ms = el_now_ms() + (uint64_t)message.leave.step_ms;
        el_agent_line_leave(line);
        break;
    case EL_AGENT_SAVE: line->save_step = (uint64_t)message.save_step; break;
    case EL_AGENT_ABORT:
        if (message.aborted != line->in_use.token) break;
        line->abandoned = true;
        line->alone = line->leaving;
        abort_generation(line);
        break;
    case EL_AGENT_CONFIRMED:
        line->answers = (uint64_t)message.confirmed.question;
        line->confirmed = message.confirmed.current;
        pthread_cond_broadcast(&line->answered);
        break;
    }
    pthread_mutex_unlock(&line->lock);
}

static bool take_activity(el_agent_line *line)
{
    return line->active_is_watched ? line->active : atomic_exchange(&line->active, false);
}

/* Until the agent has something to say, tells it that the training thread is getting on. */
static void await_message(el_agent_line *line, uint64_t *pulse_ms)
{
    struct pollfd agent = {.fd = line->fd, .events = POLLIN};
    do {
        if (el_now_ms() < *pulse_ms || !take_activity(line)) continue;
        *pulse_ms = el_now_ms() + PULSE_MS / 2;
        el_agent_line_send(line, &(el_worker_message){.type = EL_WORKER_ACTIVE});
    } while (poll(&agent, 1, PULSE_MS) == 0);
}

static void *listen_to_agent(void *argument)
{
    el_agent_line *line = argument;
    el_lines inbox = {0};
    uint64_t pulse_ms = 0;
    for (;;) {
        await_message(line, &pulse_ms);
        if (!el_lines_read(&inbox, line->fd)) break;
        for (json_t *message; (message = el_lines_take(&inbox)); json_decref(message))
            receive(line, message);
    }
    el_lines_deinit(&inbox);
    abort_generation(line);
    el_agent_line_leave(line);
    return NULL;
}

el_status el_agent_line_init(el_agent_line *line, el_error *err)
{
    *line = (el_agent_line){.fd = find_socket(),
                            .abort_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                            .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                            .busy_lock = PTHREAD_MUTEX_INITIALIZER,
                            .send_lock = PTHREAD_MUTEX_INITIALIZER,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .answered = PTHREAD_COND_INITIALIZER};
    if (line->abort_fd < 0 || line->wake_fd < 0) return el_fail_errno(err, EL_IO, "eventfd");
    if (line->fd < 0) return EL_OK;

    line->local_rank = (uint64_t)el_variable_number(EL_LOCAL_RANK_VARIABLE, 0);
    line->host = getenv(EL_AGENT_HOST_VARIABLE);
    if (!line->host) return el_fail(err, EL_INVALID, "%s is not set", EL_AGENT_HOST_VARIABLE);
    if (fcntl(line->fd, F_SETFD, FD_CLOEXEC) != 0)
        return el_fail_errno(err, EL_IO, "cannot use the agent's socket");
    EL_TRY(el_thread_start(&line->thread, listen_to_agent, line, "listen to the agent", err));
    line->listening = true;
    return EL_OK;
}

void el_agent_line_deinit(el_agent_line *line)
{
    /* The socket stays open for writing, because elastic_fail may yet need it. */
    if (line->listening) {
        EL_ASSERT(shutdown(line->fd, SHUT_RD) == 0);
        pthread_join(line->thread, NULL);
    }
    el_close(&line->abort_fd);
    el_close(&line->wake_fd);
    el_generation_deinit(&line->in_use);
    el_generation_deinit(&line->offered);
}

static bool send_message(int fd, const el_worker_message *message)
{
    el_lines outbox = {0};
    bool sent = el_lines_add_json(&outbox, el_worker_message_to_json(message)) &&
                el_lines_send(&outbox, fd);
    el_lines_deinit(&outbox);
    return sent;
}

void el_agent_line_send(el_agent_line *line, const el_worker_message *message)
{
    if (line->fd < 0) return;
    pthread_mutex_lock(&line->send_lock);
    (void)send_message(line->fd, message);
    pthread_mutex_unlock(&line->send_lock);
}

bool el_agent_line_send_last(const el_worker_message *message)
{
    int fd = find_socket();
    return fd >= 0 && send_message(fd, message);
}

/* So that its abort does not cut a lone worker's last save short. */
static void forget_abandoned(el_agent_line *line)
{
    pthread_mutex_lock(&line->lock);
    if (line->abandoned && !line->superseded) {
        line->abandoned = false;
        line->aborted = false;
        clear_flag(line->abort_fd);
    }
    pthread_mutex_unlock(&line->lock);
}

el_status el_agent_line_take(el_agent_line *line, el_generation *out, int64_t *out_rank,
                             bool *taken, el_error *err)
{
    *taken = line->superseded;
    if (!*taken) {
        forget_abandoned(line);
        return EL_OK;
    }
    pthread_mutex_lock(&line->lock);
    bool copied = el_generation_copy(out, &line->offered);
    *out_rank = line->offered_rank;
    line->secret = line->offered_secret;
    line->fatal_steps = line->offered_fatal_steps;
    el_generation_deinit(&line->in_use);
    line->in_use = line->offered;
    line->offered = (el_generation){0};
    line->connected = false;
    line->superseded = false;
    line->aborted = false;
    line->abandoned = false;
    clear_flag(line->abort_fd);
    pthread_mutex_unlock(&line->lock);
    return copied ? EL_OK : el_fail_nomem(err, "taking a generation");
}

bool el_agent_line_has_seat(el_agent_line *line)
{
    pthread_mutex_lock(&line->lock);
    bool has_seat = line->superseded && line->offered_rank >= 0;
    pthread_mutex_unlock(&line->lock);
    return has_seat;
}

void el_agent_line_mark_connected(el_agent_line *line)
{
    pthread_mutex_lock(&line->lock);
    line->connected = true;
    pthread_mutex_unlock(&line->lock);
}

void el_agent_line_idle(el_agent_line *line, int timeout_ms)
{
    line->active = true;
    struct pollfd wake = {.fd = line->wake_fd, .events = POLLIN};
    if (poll(&wake, 1, timeout_ms) > 0) clear_flag(line->wake_fd);
}

void el_agent_line_set_busy(el_agent_line *line, bool busy)
{
    pthread_mutex_lock(&line->busy_lock);
    bool was_busy = line->busy_depth > 0;
    if (busy)
        line->busy_depth++;
    else if (was_busy)
        line->busy_depth--;
    line->active = true;
    if (was_busy != (line->busy_depth > 0))
        el_agent_line_send(line, &(el_worker_message){EL_WORKER_BUSY, .busy = busy});
    pthread_mutex_unlock(&line->busy_lock);
}

void el_agent_line_leave(el_agent_line *line)
{
    int saved_errno = errno;
    uint64_t unset = 0;
    (void)atomic_compare_exchange_strong(&line->leave_by_ms, &unset, el_now_ms() + LAST_STEP_MS);
    line->leaving = true;
    raise_flag(line->wake_fd);
    errno = saved_errno;
}

void el_agent_line_stop(el_agent_line *line)
{
    line->stopping = true;
    line->leaving = true;
}

void el_agent_line_settle_save(el_agent_line *line, uint64_t step)
{
    uint64_t asked = line->save_step;
    if (asked <= step) (void)atomic_compare_exchange_strong(&line->save_step, &asked, 0);
}

bool el_agent_line_confirm(el_agent_line *line, el_token generation)
{
    if (line->fd < 0) return true;
    pthread_mutex_lock(&line->lock);
    uint64_t question = ++line->questions;
    pthread_mutex_unlock(&line->lock);
    const el_confirm_message confirm = {generation, (int64_t)question};
    el_agent_line_send(line, &(el_worker_message){EL_WORKER_CONFIRM, .confirm = confirm});
    uint64_t deadline_ms = el_now_ms() + CONFIRM_TIMEOUT_MS;
    pthread_mutex_lock(&line->lock);
    while (line->answers != question &&
           el_cond_wait_until(&line->answered, &line->lock, deadline_ms)) {
    }
    bool confirmed = line->answers == question && line->confirmed;
    pthread_mutex_unlock(&line->lock);
    return confirmed;
}
