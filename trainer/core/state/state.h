/* This rank's replica: the caller's tensors, and what the library keeps beside them. It is the same
 * on every rank of a group, and changes only by a commit, by the group's vote to finish early, or
 * by taking on a whole other state. */
#ifndef EL_CORE_STATE_STATE_H
#define EL_CORE_STATE_STATE_H

#include "storage/layout.h"
#include "trainer/core/check/unchecked.h"
#include "trainer/core/state/doubt.h"
#include "trainer/core/state/history.h"
#include "trainer/core/state/settings.h"
#include "trainer/core/sum/sums.h"

#define EL_BLOB_TENSOR "elastic/blob"

/* The part of the state that is the library's own, but for the sums' grids. */
typedef struct {
    el_progress progress;
    json_t *evaluation; /* the last and the best, or NULL */
    json_t *best;
    uint64_t numerics; /* hash of those that the run began with; 0 before it has */
    bool mixed_numerics;
    uint64_t skipped; /* steps in a row, up to this one, whose gradient was not finite */
    bool has_begun;   /* the state is not merely new, or a starting point */
    el_doubt doubt;
    el_unchecked unchecked;
    json_t *rollbacks; /* the steps to which the run has gone back, in turn; or NULL */
    el_history history;
} el_run;

void el_run_deinit(el_run *run);

/* What the group has found out since its last commit. */
typedef enum { EL_REPLICAS_UNCHECKED, EL_REPLICAS_EQUAL, EL_REPLICAS_DIFFER } el_replicas;

typedef struct {
    bool open;         /* the replicas differed with no majority, so the state is not believed */
    uint64_t in_a_row; /* times, without getting beyond `step` */
    uint64_t step;
} el_dispute;

/* How often a majority has overruled this rank's copy, and repaired it, at one step. */
typedef struct {
    uint64_t step, times;
} el_outvotes;

typedef struct {
    el_settings *settings; /* these three are borrowed */
    const el_device *device;
    el_sums *train_sums; /* for their grids */
    elastic_callbacks callbacks;
    elastic_place *place; /* these two may be NULL */
    elastic_list_bytes *list_bytes;
    bool lists_differ; /* in this group, although the states are equal; so `describe` serves */
    void *checksum;    /* device memory for one */
    el_run run;

    /* What this rank knows of its copy. */
    bool held;        /* false until a group has agreed that this is the run's state */
    bool may_be_torn; /* the caller has failed to take on another */
    bool lacks_start; /* it has left its starting point unread, or overwritten it, for another state
                       */
    el_replicas replicas;
    el_outvotes outvotes;
    el_dispute dispute;
    uint64_t adoptions; /* of other states; what was computed before the last is void */
    void *spare_block;  /* host memory for a peer's state; see el_landing_expect */
    size_t spare_bytes;
} el_state;

/* el_state_deinit must follow even if this fails, and accepts a zeroed state. */
el_status el_state_init(el_state *state, el_settings *settings, const elastic_config *config,
                        el_sums *train_sums, el_error *err);
void el_state_deinit(el_state *state);

uint64_t el_state_rollbacks(const el_state *state);
/* As el_order_of. */
uint64_t el_state_order(const el_state *state);
/* Twice the order, and one more after an evaluation. It rises with every commit and rollback. */
uint64_t el_state_version(const el_state *state);
bool el_state_is_complete(const el_state *state);
/* Whether these are the weights of the best evaluation, and the job is to keep them. */
bool el_state_is_best_to_keep(const el_state *state);

/* Reading it. */

/* The caller's state, checked. Allocates nothing. */
el_status el_state_view(const el_state *state, elastic_state *view, el_error *err);
size_t el_state_tensor_bytes(const elastic_tensor *tensor);
/* With no data. Borrows its texts. */
elastic_tensor el_state_public_tensor(const el_tensor_info *info);
bool el_state_is_history(const el_tensor_info *info);
/* As el_fit_rules' `tied_to`, for the state's layout; NULL if nothing is tied. Free it. */
el_status el_state_find_tied(const el_state *state, size_t **out, el_error *err);
/* Fills an empty layout, and the view that el_live_state needs. */
el_status el_state_describe(const el_state *state, elastic_state *view, el_layout *layout,
                            el_error *err);
/* The layout's length. Fails, as a save would, for a state that cannot be stored. */
el_status el_state_measure(const el_state *state, size_t *out_bytes, el_error *err);

/* The state as el_state_describe gave it. Good until the next call to the caller's callbacks. */
typedef struct {
    const el_state *state;
    const elastic_state *view;
    const el_layout *layout;
} el_live_state;

/* An el_byte_source's `read`, for an el_live_state. */
el_status el_state_read(void *live, size_t begin, size_t end, uint8_t *out, el_error *err);
/* The same into pinned memory, without waiting for the device; see el_device's fetch. */
void el_state_fetch(const el_live_state *live, size_t begin, size_t end, uint8_t *out);
/* NULL if out of memory. Shares nothing with the state. */
json_t *el_state_run_to_json(const el_state *state);
/* Fills an empty snapshot, but for its `run`. Release it even after a failure. */
el_status el_state_snapshot(const el_state *state, el_snapshot *snapshot, el_error *err);
/* Makes no copy of the state. */
el_status el_state_digest(const el_state *state, el_digest *out, el_error *err);

/* Changing it. */

/* Comes before the vote, so that el_state_commit cannot fail after it. */
el_status el_state_prepare_commit(el_state *state, el_error *err);
void el_state_commit(el_state *state, const el_batch *batch, uint64_t unix_us);
/* The same for a step that is passed over. */
void el_state_skip(el_state *state, const el_batch *batch, uint64_t unix_us);
/* Keeps the evaluation that was just committed, as the last and perhaps as the best. */
el_status el_state_record_evaluation(el_state *state, uint64_t samples, json_t *metrics,
                                     el_error *err);

#endif
