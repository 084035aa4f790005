/* Drives inquiry.c: gives this rank its repeats, measures them, shares what it found, and reports
 * the verdict. Every rank makes the calls that take a group in the same order. */
#ifndef EL_CORE_CHECK_CHECKER_H
#define EL_CORE_CHECK_CHECKER_H

#include "trainer/core/check/probe.h"
#include "trainer/core/check/unchecked.h"
#include "trainer/core/control/report.h"

typedef struct {
    uint64_t every_steps; /* between cross-checks; 0 for none, not even of newcomers */
    el_member self;
    el_unchecked *unchecked; /* the state's */
    el_inquiry inquiry;
    el_probe probe;
    bool told_unsettled; /* in this group */
} el_checker;

/* el_checker_deinit must follow even if this fails, and accepts a zeroed checker. */
el_status el_checker_init(el_checker *checker, const el_device *device, size_t max_micro_count,
                          uint64_t every_steps, const char *numerics, el_error *err);
void el_checker_deinit(el_checker *checker);

/* Whether this rank is to be checked in `step`. */
bool el_checker_is_due(const el_checker *checker, uint64_t step);
/* Whether ranks are known to have differed, so that what this one has added may be wrong. */
bool el_checker_has_doubts(const el_checker *checker);
/* Drops any inquiry, and learns who is in the group. Borrows `unchecked`. */
el_status el_checker_regroup(el_checker *checker, el_group *group, uint64_t local_rank,
                             el_unchecked *unchecked, el_error *err);

/* After a deal of `step`: adds the cross-checks that are due to this rank's work. */
void el_checker_plan(el_checker *checker, el_assignment *assignment, size_t rank, uint64_t step);
/* In place of that, while some ranks can compute nothing. */
void el_checker_put_off(el_checker *checker, uint64_t step);
/* After a whole round with a NaN, which this rank's share had or not: deals the repeats. */
el_status el_checker_trace_nan(el_checker *checker, el_assignment *assignment, el_group *group,
                               bool had_nan, el_error *err);

/* Before each vote on a task. */
el_status el_checker_compare(el_checker *checker, el_group *group, el_error *err);
/* After a whole round of `step`. Deals the next round's repeats if the verdict is open. */
el_inquiry_verdict el_checker_judge(el_checker *checker, el_assignment *assignment,
                                    const el_group *group, el_worker_reporter *reporter,
                                    uint64_t step);
/* After a verdict of FAULTY or UNSETTLED in `step`: the first step that it puts in doubt, or 0. */
uint64_t el_checker_in_doubt_from(const el_checker *checker, el_inquiry_verdict verdict,
                                  uint64_t step);
/* The round is computed again on other grids. A check vouches only for its own round. */
void el_checker_discard_round(el_checker *checker, size_t rank);

#endif
