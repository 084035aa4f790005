/* Why an agent stops. Its exit code, and what it tells the other nodes, follow from this alone. */
#ifndef EL_AGENT_STOP_REASON_H
#define EL_AGENT_STOP_REASON_H

#include "common/base/error.h"
#include "rendezvous/departure.h"

typedef enum {
    EL_STOP_NONE,
    /* This node leaves an unfinished job. */
    EL_STOP_SIGNAL,
    EL_STOP_JOIN_TIMEOUT,
    EL_STOP_TIME_LIMIT,  /* the program's max_seconds */
    EL_STOP_DRAINED,     /* by elastic-ctl */
    EL_STOP_JOB_STOPPED, /* likewise, and all the others leave too */
    /* These are final. */
    EL_STOP_ERROR,
    EL_STOP_JOB_FAILED,
    EL_STOP_FINISHED,
    EL_STOP_FINISHED_BADLY, /* the job did, but a script then failed or had to be killed */
} el_stop_cause;

/* What the workers said as they left. */
typedef struct {
    int64_t step;
    bool saved;      /* since no worker stayed to hold that step */
    bool with_group; /* and this node had a seat at the time */
} el_last_step;

/* Zero is none. */
typedef struct {
    el_stop_cause cause;
    int signal_number; /* for EL_STOP_SIGNAL */
    el_error error;    /* for EL_STOP_ERROR and EL_STOP_JOB_FAILED */
    el_ending ending;  /* if the job is over; it has a token only if this node is to announce it */
    bool already;      /* the job was finished before this node came */
    el_last_step last_step;
} el_stop_reason;

/* The job is over, as our worker or another node has found; `announce` tells the other nodes. */
el_stop_reason el_stop_on_ending(const el_ending *ending, bool announce);

/* Whether `next` takes the place of `present`: anything final replaces leaving, and a stop of the
 * whole job replaces this node's own leaving. Otherwise the first reason stands. */
bool el_stop_replaces(el_stop_cause next, el_stop_cause present);
bool el_stop_is_leaving(el_stop_cause cause);

/* These need a reason. */
int el_stop_exit_code(const el_stop_reason *reason);
el_farewell el_stop_farewell(const el_stop_reason *reason);

#endif
