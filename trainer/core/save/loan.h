/* Lends the live state to the saver's thread, for a save that has no memory for a copy. That thread
 * reads it a piece at a time, while the training thread waits and so keeps it as it is.
 *
 * The loan ends when the wait does, however that comes about. Every later read fails, so a thread
 * that wakes from a stalled store can finish no shard, and touches nothing of the state. */
#ifndef EL_CORE_SAVE_LOAN_H
#define EL_CORE_SAVE_LOAN_H

#include <pthread.h>

#include "trainer/core/save/store_thread.h"
#include "trainer/core/state/state.h"

/* Only `lock` needs to be initialised. It must outlast the saver's thread. */
typedef struct {
    pthread_mutex_t lock; /* guards the rest, and is held during a read, which never blocks */
    el_live_state lent;
    size_t unread_bytes; /* 0 once the loan has ended */
} el_loan;

/* Lends `bytes` of tensors, not counting gaps; each is to be read once. el_loan_end must follow. */
el_byte_source el_loan_begin(el_loan *loan, const el_live_state *lent, size_t bytes);
/* Waits until all has been read, or `call` is done, or for `patience_ms` nothing has been read,
 * which sets *stalled. Fails as el_wait_poll does. */
el_status el_loan_await(el_loan *loan, el_store_thread *thread, const el_store_call *call,
                        el_wait *wait, uint64_t patience_ms, bool *stalled, el_error *err);
void el_loan_end(el_loan *loan);

#endif
