/* The thread that moves an exchange along while the rank is still computing.
 *
 * It lives for one round. Meanwhile the exchange, its communicator and the ring's sockets are its
 * own, and the tree stays the training thread's. Its waits have no deadline and are no sign of
 * life: the training thread stops it at the commit, and does the rest itself. */
#ifndef EL_CORE_GROUP_OVERLAP_H
#define EL_CORE_GROUP_OVERLAP_H

#include "trainer/core/group/exchange.h"
#include "trainer/core/sum/arrivals.h"

typedef struct {
    const atomic_bool *aborted; /* the generation is */
    int stop_fd;
    atomic_bool stopping;

    el_exchange *exchange; /* NULL unless the thread has been started */
    el_arrivals *arrivals;
    pthread_t thread;
    el_error failure;
} el_overlap;

/* el_overlap_deinit must follow even if this fails, and accepts a zeroed one. */
el_status el_overlap_init(el_overlap *overlap, const atomic_bool *aborted, el_error *err);
void el_overlap_deinit(el_overlap *overlap);

/* If no thread can be had, the exchange simply waits for the commit. */
void el_overlap_start(el_overlap *overlap, el_exchange *exchange, el_arrivals *arrivals);
bool el_overlap_is_running(const el_overlap *overlap);
/* Waits for no peer, and does nothing unless it is running. If it fails, the thread has already
 * aborted the communicator. */
el_status el_overlap_stop(el_overlap *overlap, el_error *err);

#endif
