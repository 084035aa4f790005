/* Where a device is judged: which micro-batches are computed again, by whom, and who is at fault if
 * the results differ. Pure. Every rank gives it the same facts, and so comes to the same verdict.
 *
 * A micro-batch has the same bits on all ranks with like numerics, so they can check each other. A
 * repeat is only compared, and never summed. An inquiry takes one or two rounds of a step:
 *
 *   CROSS_CHECK  beside its share, a rank repeats one of another's micro-batches. If they differ:
 *   TIE_BREAK    both repeat it, and so does a third rank if there is one
 *
 *   NOT_FINITE   the share of a rank that had a NaN is repeated elsewhere, or else by itself */
#ifndef EL_CORE_CHECK_INQUIRY_H
#define EL_CORE_CHECK_INQUIRY_H

#include "common/protocol/generation.h"
#include "trainer/core/sum/assignment.h"

/* In the order in which a process goes through them. */
typedef enum {
    EL_COLD,    /* it has yet to be checked, and its first results may come from other kernels */
    EL_WARM,    /* it has yet to be checked */
    EL_CHECKED, /* until the next periodic check */
} el_check_standing;

/* What the ranks tell each other about themselves in each new group. */
typedef struct {
    uint64_t numerics; /* a hash */
    uint64_t standing;
    uint64_t local_rank;
} el_member;

/* Of one computation of a micro-batch. Zero if there was none. */
typedef uint64_t el_finding;

el_finding el_finding_of(uint64_t checksum, bool finite);

enum { EL_OWNER, EL_REPEATER, EL_THIRD, EL_ROLES };

typedef struct {
    size_t micro;
    size_t ranks[EL_ROLES]; /* EL_NOBODY for a third that there is not */
    el_finding first[2];    /* in a tie-break: those that differed */
} el_repeat;

/* What the ranks of a check found in this round. Each fills in its own, for a max-reduction. */
typedef struct {
    el_finding findings[EL_ROLES];
} el_repeat_result;

/* What an inquiry has shown about one rank. */
typedef struct {
    bool involved; /* it had a NaN, or was on either side of a difference */
    bool passed;   /* a cross-check */
    bool repeats;  /* a micro-batch, after its own share */
    bool faulty;
    uint64_t in_doubt_from; /* if it has differed: its first unchecked step; left to the caller */
} el_record;

typedef enum {
    EL_INQUIRY_NONE,
    EL_INQUIRY_CROSS_CHECK,
    EL_INQUIRY_TIE_BREAK,
    EL_INQUIRY_NOT_FINITE,
} el_inquiry_stage;

typedef struct {
    const el_generation *generation;
    el_member *members; /* by rank, as are the records */
    el_record *records;
    el_repeat *checks;
    el_repeat_result *results; /* one for each check */
    size_t count;
    el_inquiry_stage stage;

    /* These two outlive a group. */
    bool nondeterministic; /* the program is, so no difference shows anything */
    uint64_t
        faulty_first; /* a hash of the node last found wrong as rank 0; 0 once one has passed */
} el_inquiry;

/* For a new group, which it borrows; the members are left to the caller. el_inquiry_deinit must
 * follow even if this fails, and accepts a zeroed inquiry. */
el_status el_inquiry_regroup(el_inquiry *q, const el_generation *generation, size_t max_micro_count,
                             el_error *err);
void el_inquiry_deinit(el_inquiry *q);

/* Checks every rank if `periodic`, and otherwise those that never were. `owners` has each
 * micro-batch's rank in this round, or EL_NOBODY; `turn` varies the pairs. */
void el_inquiry_cross_check(el_inquiry *q, const uint64_t *owners, size_t micro_count,
                            bool periodic, uint64_t turn);
/* For a round without checks. If periodic ones were due, every rank is checked in the next. */
void el_inquiry_put_off(el_inquiry *q, bool periodic);
/* `owners` has the rank of each micro-batch that may be the one with a NaN, or else EL_NOBODY. */
void el_inquiry_not_finite(el_inquiry *q, const uint64_t *owners, size_t micro_count);

/* Whether that role computes the check's micro-batch in this round without summing it. */
bool el_inquiry_repeats(const el_inquiry *q, size_t role);
/* In the NOT_FINITE stage, once the results are in. */
bool el_inquiry_is_bad_data(const el_inquiry *q, size_t check);

typedef enum {
    EL_VERDICT_PASSED,
    EL_VERDICT_OPEN,             /* a tie-break follows */
    EL_VERDICT_WARMING_UP,       /* a new process has differed from itself; begin the step again */
    EL_VERDICT_FAULTY,           /* the records say who is; others remain */
    EL_VERDICT_TRANSIENT,        /* a NaN did not recur, but nobody can be put out; begin again */
    EL_VERDICT_UNSETTLED,        /* ranks differ, and nothing shows which is wrong */
    EL_VERDICT_NONDETERMINISTIC, /* ranks differ because of the program */
    EL_VERDICT_BAD_DATA,         /* a micro-batch is not finite wherever it is computed */
} el_inquiry_verdict;

/* Once a round is whole and its results are in. Unless the verdict is open, the stage is then NONE,
 * and the checks and records stay until the next inquiry. */
el_inquiry_verdict el_inquiry_judge(el_inquiry *q);
/* The round that was judged is not committed after all, so whoever has passed is checked again. */
void el_inquiry_discard_round(el_inquiry *q);

#endif
