/* Which of a step's large sums have had this rank's last addend, and so may leave while it is still
 * computing; and in which order they get there, which is the best order to exchange them in. */
#ifndef EL_CORE_SUM_ARRIVALS_H
#define EL_CORE_SUM_ARRIVALS_H

#include "trainer/core/sum/sums.h"

typedef struct {
    atomic_long missing; /* addends */
    atomic_bool has_arrived;
    uint64_t turn; /* of its last arrival, from 1; 0 if there has been none */
    void *fence;   /* in the device's queue, behind its last addend */
} el_arrival;

typedef struct {
    el_sums *sums;
    el_arrival *items;
    uint64_t *turns; /* one for each sum, for a max-reduction */
    atomic_uint_fast64_t arrived;
    atomic_bool is_closed; /* the rank has stopped adding, and its device is idle */
    int news_fd;           /* readable after an arrival, until el_arrivals_take_news */
} el_arrivals;

/* Borrows `sums`. el_arrivals_deinit must follow even if this fails, and accepts a zeroed one. */
el_status el_arrivals_init(el_arrivals *arrivals, el_sums *sums, el_error *err);
void el_arrivals_deinit(el_arrivals *arrivals);

/* Before a round, in which each sum is to get so many addends. */
void el_arrivals_open(el_arrivals *arrivals, size_t addends);
/* After each of those is queued, also if it is all zeros. Thread-safe. */
void el_arrivals_note_add(el_arrivals *arrivals, size_t index);
/* After the round. All sums then count as arrived. */
void el_arrivals_close(el_arrivals *arrivals);

/* For the thread that exchanges. If the sum has arrived, `queue` will wait for its last addend. */
bool el_arrivals_claim(const el_arrivals *arrivals, size_t index, const el_device *queue);
void el_arrivals_take_news(el_arrivals *arrivals);

/* Fills `turns` with what this rank has seen, or with nothing. */
void el_arrivals_list_turns(el_arrivals *arrivals, bool seen);
/* Orders the sums by `turns`: last to first where those say nothing, as a backward pass goes, and
 * the small ones at the end. */
void el_arrivals_order_sums(el_arrivals *arrivals);

#endif
