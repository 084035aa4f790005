/* What the ranks vote on. Each casts a ballot, and all get back the same one, in which every field
 * but the weight is the maximum over all ranks. For a flag that means "any rank".
 *
 * The rule that keeps ranks in step: whatever leads to a collective is decided only by the
 * generation, the replicated state and the last ballot. What a rank alone knows enters by its vote.
 */
#ifndef EL_CORE_GROUP_BALLOT_H
#define EL_CORE_GROUP_BALLOT_H

#include <stdbool.h>
#include <stdint.h>

#include "trainer/core/sum/weight.h"

/* The maximum of the complements is the complement of the minimum, so after a max-reduction this
 * shows whether all ranks gave the same value. */
typedef struct {
    uint64_t value, complement;
} el_comparison;

el_comparison el_comparison_of(uint64_t value);
bool el_comparison_is_equal(el_comparison comparison);

/* save/machine.h says what becomes of these. */
typedef struct {
    bool due;               /* the state at this boundary is due a save */
    bool owed;              /* a save was cut short */
    bool working;           /* its saver is in a call to the store */
    bool failed;            /* has failed to save since its last vote */
    bool suspect;           /* the next task may end a worker, so this state must be saved first */
    bool hold_overdue;      /* has waited at this boundary for a save for long enough */
    uint64_t waiting;       /* for a roll call: the number of that save's shards */
    uint64_t saved_version; /* the newest state that it knows to be in a checkpoint */
} el_save_vote;

typedef struct {
    el_weight weight;       /* of the micro-batches that it holds; these are summed */
    bool unfinished;        /* has micro-batches left, so the sum is not whole */
    bool retracted;         /* its caller has taken back what it had added */
    bool superseded;        /* has heard of a newer generation */
    bool leaving;           /* was asked to leave */
    bool staying;           /* was not */
    bool failing;           /* is leaving because its caller has failed within a task */
    bool suspect_next;      /* what `save.suspect` becomes if this task is committed */
    bool stopping;          /* has heard that the whole job is to stop */
    bool finishing;         /* its caller has ended the job early */
    bool retry_nccl;        /* has been on TCP for long enough, after NCCL failed */
    uint64_t run_ms;        /* how long it knows this run to have lasted */
    uint64_t time_us;       /* Unix time, for the history */
    el_comparison checksum; /* of its state, in a task's vote */
    el_save_vote save;
} el_ballot;

enum { EL_BALLOT_WORDS = 24 };

void el_ballot_encode(const el_ballot *ballot, uint64_t words[EL_BALLOT_WORDS]);
el_ballot el_ballot_decode(const uint64_t words[EL_BALLOT_WORDS]);

#endif
