/* One start of a plain program's workers on this node, for one generation, and how it failed.
 *
 * When one plain worker fails, all the others soon do too. Only the failure that came first is
 * kept, and only the node that has the first of all pays for it. */
#ifndef EL_AGENT_ATTEMPT_H
#define EL_AGENT_ATTEMPT_H

#include "agent/supervise/hangs.h"
#include "agent/supervise/relaunch_protocol.h"
#include "agent/supervise/workers.h"

/* Zero is none. */
typedef struct {
    el_generation generation;
    uint64_t started_ms;
    size_t exited_well;
    uint64_t finished_ms; /* when the last of them did */
    el_output_watch output;

    int64_t signalled_us; /* the Unix time at which they were told to stop, or 0 */
    uint64_t kill_ms;

    el_failure failure;
    uint64_t failed_ms;
    char what[EL_REASON_BYTES];     /* that failure, for the user; "" if there is none */
    char news[EL_REASON_BYTES / 2]; /* and for the other nodes */
    el_change_kind news_kind;
    bool superseded; /* a later generation has been seen */
    bool excused;    /* the nodes changed, which is enough to make workers fail */
} el_attempt;

/* Signals the workers, once. They are to be killed at `kill_ms`. */
void el_attempt_stop(el_attempt *attempt, const el_workers *workers, int signal_number,
                     uint64_t now_ms);

/* These two log a failure, and return whether it is now the attempt's first. An exit with another
 * code than 0 is none if stopping the workers has caused it. */
bool el_attempt_note_exit(el_attempt *attempt, const el_workers *workers,
                          const el_worker_exit *exit, uint64_t now_ms);
bool el_attempt_note_silence(el_attempt *attempt, double timeout_s, uint64_t now_ms);

/* For each later generation. Returns whether the attempt has just turned out to have run for long
 * enough that earlier failures are forgiven. */
bool el_attempt_supersede(el_attempt *attempt, const el_view *view, uint64_t now_ms);

#endif
