#include "trainer/comm/wait.h"

#include <errno.h>
#include <inttypes.h>

#include "common/base/clock.h"
#include "common/base/log.h"

enum { REMARK_EVERY_MS = 30000, ACTIVE_EVERY_MS = 200, SILENCE_EVERY_MS = 500 };

el_wait el_wait_begin(const char *what, int abort_fd, uint64_t timeout_ms)
{
    uint64_t now_ms = el_now_ms();
    return (el_wait){.what = what,
                     .abort_fd = abort_fd,
                     .started_ms = now_ms,
                     .deadline_ms = timeout_ms == EL_NEVER ? EL_NEVER : now_ms + timeout_ms,
                     .remark_ms = now_ms + REMARK_EVERY_MS};
}

el_wait el_wait_in_background(const char *what, int wake_fd)
{
    el_wait wait = el_wait_begin(what, wake_fd, EL_NEVER);
    wait.in_background = true;
    return wait;
}

bool el_wait_is_overdue(const el_wait *wait)
{
    uint64_t leave_by_ms = wait->leave_by_ms ? *wait->leave_by_ms : 0;
    return leave_by_ms > 0 && el_now_ms() >= EL_MAX(leave_by_ms, wait->firm_ms);
}

el_status el_wait_poll(el_wait *wait, struct pollfd *fds, size_t count, uint64_t limit_ms,
                       el_error *err)
{
    uint64_t now_ms = el_now_ms();
    uint64_t waited_s = (now_ms - wait->started_ms) / 1000;
    if (now_ms >= wait->deadline_ms || el_wait_is_overdue(wait))
        return el_fail(err, EL_PEER_LOST, "waited %" PRIu64 " s for %s", waited_s, wait->what);
    if (now_ms >= wait->remark_ms) {
        if (!wait->in_background)
            el_log("still waiting for %s, after %" PRIu64 " s", wait->what, waited_s);
        wait->remark_ms = now_ms + REMARK_EVERY_MS;
    }
    uint64_t left_ms = EL_MIN(wait->deadline_ms, wait->remark_ms) - now_ms;
    if (wait->active) {
        *wait->active = true;
        left_ms = EL_MIN(left_ms, ACTIVE_EVERY_MS);
    }
    fds[count] = (struct pollfd){.fd = wait->abort_fd, .events = POLLIN};
    int ready = poll(fds, count + 1, (int)EL_MIN(left_ms, limit_ms));
    if (ready < 0 && errno != EINTR) return el_fail_errno(err, EL_IO, "waiting for %s", wait->what);
    if (ready == 1 && fds[count].revents && !wait->in_background)
        return el_fail(err, EL_PEER_LOST, "the group changed while waiting for %s", wait->what);
    return EL_OK;
}

el_status el_wait_poll_peers(el_wait *wait, struct pollfd *fds, size_t count, uint64_t limit_ms,
                             el_error *err)
{
    if (!wait->on_silence) return el_wait_poll(wait, fds, count, limit_ms, err);
    uint64_t began_ms = el_now_ms();
    EL_TRY(el_wait_poll(wait, fds, count, EL_MIN(limit_ms, ACTIVE_EVERY_MS), err));
    uint64_t before_ms = wait->silent_ms;
    wait->silent_ms += EL_MIN(el_now_ms() - began_ms, SILENCE_EVERY_MS);
    for (size_t i = 0; i < count; i++)
        if (fds[i].revents) wait->silent_ms = 0;
    if (wait->silent_ms / SILENCE_EVERY_MS > before_ms / SILENCE_EVERY_MS)
        wait->on_silence(wait->user, wait);
    return EL_OK;
}
