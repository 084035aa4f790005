/* One wait for peers. It can always be aborted, may have a deadline, and says what it is waiting
 * for when it lasts long. */
#ifndef EL_COMM_WAIT_H
#define EL_COMM_WAIT_H

#include <poll.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

typedef struct el_wait el_wait;
struct el_wait {
    const char *what;         /* completes "waiting for ..." */
    int abort_fd;             /* readable once the generation is over; -1 for none */
    const atomic_bool *hurry; /* unless NULL: set once this rank has been asked to leave */
    atomic_bool *active; /* unless NULL: raised a few times a second, as to wait is not to hang */
    uint64_t started_ms;
    uint64_t deadline_ms;
    uint64_t remark_ms;
    /* Unless NULL or 0: a second deadline, which may be set meanwhile, but not before `firm_ms`. */
    const _Atomic uint64_t *leave_by_ms;
    uint64_t firm_ms;
    /* Unless NULL: called twice a second while el_wait_poll_peers finds that no link moves. */
    void (*on_silence)(void *user, const el_wait *wait);
    void *user;
    uint64_t silent_ms; /* for how long, not counting pauses of this process */
    bool in_background;
};

/* `timeout_ms` may be EL_NEVER. */
el_wait el_wait_begin(const char *what, int abort_fd, uint64_t timeout_ms);

/* For a thread that works ahead of the training thread, and so may wait for ranks that are still
 * computing. It has no deadline and says nothing, and `wake_fd` only ends its sleep. */
el_wait el_wait_in_background(const char *what, int wake_fd);

/* Whether the second deadline has come. */
bool el_wait_is_overdue(const el_wait *wait);

/* Sleeps until one of `fds` is ready, or for at most `limit_ms`. The array needs room for one more
 * entry. EL_PEER_LOST after the deadline, or after an abort with nothing ready: what has already
 * arrived, such as the result of a vote, is still worth reading. */
el_status el_wait_poll(el_wait *wait, struct pollfd *fds, size_t count, uint64_t limit_ms,
                       el_error *err);
/* The same for a rank that can do nothing until `fds`, its links, move. If that is true of every
 * rank, the group is deadlocked. */
el_status el_wait_poll_peers(el_wait *wait, struct pollfd *fds, size_t count, uint64_t limit_ms,
                             el_error *err);

#endif
