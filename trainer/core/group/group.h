/* The ranks of one generation: it connects them, takes their votes, exchanges their sums and
 * closes. It knows nothing of what is being trained or saved.
 *
 * Every rank must make the calls that wait for peers in the same order. After EL_PEER_LOST from any
 * of them, the group can only be closed. */
#ifndef EL_CORE_GROUP_GROUP_H
#define EL_CORE_GROUP_GROUP_H

#include "trainer/comm/tree.h"
#include "trainer/core/group/ballot.h"
#include "trainer/core/group/overlap.h"

enum { EL_TRANSIT_BYTES = 4 << 20 };
/* A rank that is leaving waits this long for a group to hand over to, before it saves alone. */
enum { EL_LEAVER_PATIENCE_MS = 2000 };

/* What stays the same from one generation to the next. */
typedef struct {
    const el_device *device;
    const char *host;           /* where to listen; NULL for a process that will never have peers */
    size_t most_values;         /* in the sums of any task */
    size_t most_peaks;          /* in any vote */
    bool parameter_server;      /* sum at rank 0 */
    size_t bucket_bytes;        /* 0 for the usual */
    const atomic_bool *aborted; /* set while abort_fd is readable */
    /* Called before a device builds a communicator of its own. May be NULL. */
    void (*make_room)(void *user);
    int abort_fd; /* the rest are as in el_wait */
    const atomic_bool *leaving;
    const _Atomic uint64_t *leave_by_ms; /* only for connecting */
    atomic_bool *active;
    void (*on_silence)(void *user, const el_wait *wait);
    void *user;
} el_group_options;

typedef enum {
    EL_GROUP_CLOSED,
    EL_GROUP_LINKED, /* the tree works, and there is no communicator */
    EL_GROUP_OPEN,
} el_group_phase;

/* What keeps a group on TCP although its devices have a communicator of their own. */
typedef struct {
    unsigned failures; /* of that communicator, with the same members and no commit in between */
    bool on_trial;     /* it is being built or used, and has not carried a sum yet */
    uint64_t retry_ms; /* 0 unless it has been given up for now */
} el_fallback;

typedef struct {
    el_group_options options;
    int listener;
    el_address address;
    void *transit;   /* EL_TRANSIT_BYTES of device memory for broadcasts; NULL without a host */
    uint64_t *words; /* a ballot and its peaks, as they travel */

    el_exchange exchange; /* these two are zero without a host */
    el_overlap overlap;

    el_group_phase phase;
    el_generation generation; /* stays, once the group is closed, until the next one */
    el_links links;           /* as do its `rank` and `world` */
    el_comm *comm;            /* NULL in a world of one */
    size_t bucket_bytes;
    size_t piece_bytes;     /* of a state, in `transit` */
    bool comm_has_deadline; /* its collectives do, as NCCL's */
    bool worn_out;          /* this rank has joined only to hand over its state; see check_wear */
    el_fallback fallback;
    uint64_t closed_ms;
} el_group;

/* Which communicator a group has built. */
typedef struct {
    const char *obstacle; /* to the devices' own, or NULL; static, and the same on every rank */
    bool is_lasting; /* there is one, and it is for more than the vote that lets a rank leave */
    double seconds;
} el_comm_choice;

/* el_group_deinit must follow even if this fails, and accepts a zeroed group. */
el_status el_group_init(el_group *group, const el_group_options *options, el_error *err);
void el_group_deinit(el_group *group);

/* From closed to linked. Takes over `generation`, even if it fails. */
el_status el_group_connect(el_group *group, el_generation *generation, size_t rank,
                           const el_secret *secret, el_error *err);
/* From linked to open; or in an open group, replaces the communicator. */
el_status el_group_build_comm(el_group *group, el_comm_choice *out, el_error *err);
/* Waits for no peer, and tells the neighbours that this rank has given up. From any phase. */
void el_group_close(el_group *group);
/* Makes a closed group an open one of this rank alone, which no generation aborts. Borrows
 * `alone`. Returns the group as it was, to be assigned back. */
el_group el_group_stand_alone(el_group *group, const el_generation *alone);
/* Whether a leaving rank has been without a group for too long to try another. */
bool el_group_is_overdue(const el_group *group);
bool el_group_is_open(const el_group *group);
/* Whether NCCL, which had failed, has rested for long enough. */
bool el_group_wants_nccl_retry(const el_group *group);

/* The host memory that this rank may take for a copy. The node's other ranks are asking too, and
 * the next step needs some as well. */
size_t el_group_spare_bytes(const el_group *group);

/* A wait with no deadline, which a new generation aborts. `what` completes "waiting for ...". */
el_wait el_group_wait(const el_group *group, const char *what);
/* el_tree_reduce, with such a wait. */
el_status el_group_reduce(el_group *group, el_tree_op op, uint64_t *values, size_t count,
                          const char *what, el_error *err);
/* Whether these sums are large enough for an exchange to gain by beginning early. */
bool el_group_can_overlap(const el_group *group, const el_sums *sums);
/* Begins to sum the accumulators of all ranks into the results. With `arrivals`, that goes on in
 * the background as they come in. Until it is finished, the group can only be closed. */
void el_group_begin_exchange(el_group *group, el_sums *sums, const el_batch *batch, el_cargo cargo,
                             el_arrivals *arrivals);
/* Once this rank has stopped adding, and its device is idle. The results count only after a vote.
 */
el_status el_group_finish_exchange(el_group *group, el_error *err);
/* Replaces this rank's ballot and peaks by the group's. A failure leaves both as they were. */
el_status el_group_vote(el_group *group, el_ballot *ballot, uint64_t *peaks, size_t peak_count,
                        el_error *err);

#endif
