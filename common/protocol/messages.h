/* Every message between an agent and its worker. Each travels as one JSON object on one line of
 * the socket that EL_AGENT_FD_VARIABLE names; see common/base/channel.h.
 *
 * A message borrows its texts and JSON values: from the sender until it is encoded, and from the
 * JSON object that it was decoded from for as long as that lives. */
#ifndef EL_COMMON_PROTOCOL_MESSAGES_H
#define EL_COMMON_PROTOCOL_MESSAGES_H

#include <signal.h>

#include "common/protocol/fatal_steps.h"
#include "common/protocol/generation.h"
#include "common/protocol/secret.h"

/* The agent's one message that is not on the socket: give up the running task, and save. */
#define EL_GIVE_UP_SIGNAL SIGUSR2

enum { EL_COMPUTING_BYTES = 1280 };

typedef enum {
    EL_WORKER_READY,       /* its data and kernels are loaded, and it can take a seat */
    EL_WORKER_HOLDING,     /* it holds the run's state */
    EL_WORKER_DISPUTED,    /* what it holds is not believed, until it says so again; no fields */
    EL_WORKER_ACTIVE,      /* it has added to a sum, or is waiting for peers; has no fields */
    EL_WORKER_BUSY,        /* it begins or ends long work of its own, which is no hang */
    EL_WORKER_EVENT,       /* a line for the events file */
    EL_WORKER_SPEEDS,      /* how fast each rank computes */
    EL_WORKER_SAVE_FAILED, /* another rank could not write its shard */
    EL_WORKER_BROKEN,      /* its group lost a connection */
    EL_WORKER_WAITING,     /* none of its links moves; repeated twice a second */
    EL_WORKER_SAVED,       /* it is not training, and its end would lose no step */
    EL_WORKER_CONFIRM,     /* is this still the job's generation? */
    EL_WORKER_COMPUTING,   /* in a suspect task: the text names its micro-batches, or is empty */
    EL_WORKER_FAULTY,      /* its device is; the text completes "it ..." */
    EL_WORKER_LEFT,        /* the last three are sent just before it exits */
    EL_WORKER_FINISHED,
    EL_WORKER_ERROR,
} el_worker_message_type;

typedef struct {
    int64_t protocol; /* EL_PROTOCOL_VERSION; if it is another, the other fields mean nothing */
    uint16_t port;
    int64_t micro_batches; /* of one step */
    json_t *settings;      /* a flat object that all workers must agree on, as on the next two */
    const char *start;     /* what the run starts from */
    const char *numerics;
} el_ready_message;

typedef struct {
    int64_t step;
    el_token generation;
} el_holding_message;

typedef struct {
    el_token generation;
    json_t *samples_per_second; /* an array by rank, with null for a rank that was not timed */
} el_speeds_message;

typedef struct {
    el_token generation;
    const char *why;
    el_token suspect; /* a worker that it could not call, or 0 */
    bool out_of_step; /* a neighbour was in another collective */
} el_broken_message;

typedef struct {
    el_token generation;
    const char *what; /* completes "waiting for ..." */
    el_token suspect; /* a worker to which its packets may not be getting through, or 0 */
    int64_t silent_ms;
} el_waiting_message;

typedef struct {
    el_token generation;
    int64_t question; /* counts from 1, and comes back in the answer */
} el_confirm_message;

typedef struct {
    int64_t step;     /* of the state that it held, or 0 */
    bool last;        /* no worker stayed to hold that state, so it was saved */
    bool stopped;     /* the whole group was told to leave */
    bool failed;      /* its program gave up within a task, and is about to say why or to die */
    bool out_of_time; /* the run has had its max_seconds, so no other worker is to follow */
} el_left_message;

typedef struct {
    int64_t step;
    const char *digest;
    bool already; /* it found the job finished, and trained nothing */
    bool part;    /* its disk has only a part of the last checkpoint, so it holds no result */
} el_finished_message;

typedef struct {
    const char *text;
    int exit_code;
    bool final; /* another worker in its place would fail in the same way */
} el_error_message;

/* From a worker to its agent. */
typedef struct {
    el_worker_message_type type;
    union {
        el_ready_message ready;
        el_holding_message holding;
        bool busy;
        const char *text;
        json_t *event;
        el_speeds_message speeds;
        int64_t failed_save_step;
        el_broken_message broken;
        el_waiting_message waiting;
        int64_t saved_step;
        el_confirm_message confirm;
        el_left_message left;
        el_finished_message finished;
        el_error_message error;
    };
} el_worker_message;

typedef enum {
    EL_AGENT_GENERATION, /* a new one, with or without a seat for this worker */
    EL_AGENT_LEAVE,      /* leave at the next step boundary */
    EL_AGENT_SAVE,       /* a checkpoint of this step or a later one is wanted */
    EL_AGENT_ABORT,      /* give this generation up, although there is no new one */
    EL_AGENT_CONFIRMED,  /* the answer to EL_WORKER_CONFIRM, from a linearizable read */
} el_agent_message_type;

typedef struct {
    el_generation generation;
    el_token worker; /* the receiver's own name in the seats */
    el_secret secret;
    el_fatal_steps fatal_steps;
} el_offer_message;

typedef struct {
    bool all;        /* the vote is to make the whole group save and leave */
    int64_t step_ms; /* the running step is given up if it would take longer */
} el_leave_message;

typedef struct {
    int64_t question;
    bool current;
} el_confirmed_message;

/* From an agent to a worker. */
typedef struct {
    el_agent_message_type type;
    union {
        el_offer_message offer;
        el_leave_message leave;
        int64_t save_step;
        el_token aborted;
        el_confirmed_message confirmed;
    };
} el_agent_message;

/* NULL if out of memory, or if a JSON value in the message is NULL. */
json_t *el_worker_message_to_json(const el_worker_message *message);
json_t *el_agent_message_to_json(const el_agent_message *message);

/* False for an unknown type or a field out of range. A field that is missing is 0 or "", and the
 * JSON values have the types stated above. */
bool el_worker_message_from_json(const json_t *object, el_worker_message *out);
/* The one thing that is not borrowed is `offer.generation`, which the caller must deinit. */
bool el_agent_message_from_json(const json_t *object, el_agent_message *out);

#endif
