#include "trainer/core/check/checker.h"

#include <string.h>

#define WORDS_IN(type) (sizeof(type) / sizeof(uint64_t))

el_status el_checker_init(el_checker *checker, const el_device *device, size_t max_micro_count,
                          uint64_t every_steps, const char *numerics, el_error *err)
{
    *checker =
        (el_checker){.every_steps = every_steps,
                     .self = {.numerics = el_random_named(0, numerics), .standing = EL_COLD}};
    return el_probe_init(&checker->probe, device, max_micro_count, err);
}

void el_checker_deinit(el_checker *checker)
{
    el_inquiry_deinit(&checker->inquiry);
    el_probe_deinit(&checker->probe);
}

bool el_checker_is_due(const el_checker *checker, uint64_t step)
{
    return checker->every_steps > 0 && !checker->inquiry.nondeterministic &&
           (checker->self.standing != EL_CHECKED || step % checker->every_steps == 0);
}

bool el_checker_has_doubts(const el_checker *checker)
{
    return checker->inquiry.stage == EL_INQUIRY_TIE_BREAK;
}

el_status el_checker_regroup(el_checker *checker, el_group *group, uint64_t local_rank,
                             el_unchecked *unchecked, el_error *err)
{
    static const char what[] = "the other ranks to say what they compute with";
    el_inquiry *inquiry = &checker->inquiry;
    checker->told_unsettled = false;
    checker->self.local_rank = local_rank;
    checker->unchecked = unchecked;
    EL_TRY(el_inquiry_regroup(inquiry, &group->generation, checker->probe.count, err));
    inquiry->members[group->links.rank] = checker->self;
    EL_TRY(el_group_reduce(group, EL_TREE_MAX, (uint64_t *)inquiry->members,
                           group->links.world * WORDS_IN(el_member), what, err));
    uint64_t memory[] = {inquiry->nondeterministic, inquiry->faulty_first};
    EL_TRY(el_group_reduce(group, EL_TREE_MAX, memory, EL_COUNT(memory), what, err));
    inquiry->nondeterministic = memory[0];
    inquiry->faulty_first = memory[1];
    /* Whether the fault moves with the rank is settled at once. Left to the next periodic check, a
     * second faulty device would pass for a program that is not deterministic. */
    uint64_t *first = &inquiry->members[0].standing;
    if (inquiry->faulty_first != 0) *first = EL_MIN(*first, (uint64_t)EL_WARM);
    return el_unchecked_seat(unchecked, inquiry, err);
}

static void take_parts(el_checker *checker, el_assignment *assignment, size_t rank)
{
    const el_inquiry *inquiry = &checker->inquiry;
    if (inquiry->stage == EL_INQUIRY_NONE) return;
    el_probe_clear(&checker->probe);
    for (size_t i = 0; i < inquiry->count; i++) {
        const el_repeat *check = &inquiry->checks[i];
        for (size_t role = 0; role < EL_ROLES; role++) {
            if (check->ranks[role] != rank) continue;
            if (el_inquiry_repeats(inquiry, role))
                el_assignment_repeat(assignment, check->micro);
            else if (inquiry->stage == EL_INQUIRY_CROSS_CHECK)
                el_assignment_probe(assignment, check->micro);
        }
    }
}

void el_checker_plan(el_checker *checker, el_assignment *assignment, size_t rank, uint64_t step)
{
    uint64_t every = checker->every_steps;
    if (every == 0) {
        el_checker_put_off(checker, step);
        return;
    }
    el_inquiry_cross_check(&checker->inquiry, assignment->owners, assignment->micro_count,
                           step % every == 0, step / every);
    take_parts(checker, assignment, rank);
}

void el_checker_put_off(el_checker *checker, uint64_t step)
{
    bool periodic = checker->every_steps > 0 && step % checker->every_steps == 0;
    el_inquiry_put_off(&checker->inquiry, periodic);
    if (periodic) checker->self.standing = EL_MIN(checker->self.standing, (uint64_t)EL_WARM);
}

el_status el_checker_trace_nan(el_checker *checker, el_assignment *assignment, el_group *group,
                               bool had_nan, el_error *err)
{
    size_t rank = group->links.rank;
    /* Shifted by one, so that a max-reduction's 0 becomes EL_NOBODY. */
    uint64_t *owners = assignment->owners;
    for (size_t i = 0; i < assignment->micro_count; i++)
        owners[i] = had_nan && el_assignment_holds(assignment, i) ? rank + 1 : 0;
    EL_TRY(el_group_reduce(group, EL_TREE_MAX, owners, assignment->micro_count,
                           "the other ranks to say who had a NaN", err));
    for (size_t i = 0; i < assignment->micro_count; i++)
        owners[i]--;
    el_inquiry_not_finite(&checker->inquiry, owners, assignment->micro_count);
    el_assignment_deal_nothing(assignment);
    take_parts(checker, assignment, rank);
    return EL_OK;
}

el_status el_checker_compare(el_checker *checker, el_group *group, el_error *err)
{
    el_inquiry *inquiry = &checker->inquiry;
    if (inquiry->stage == EL_INQUIRY_NONE) return EL_OK;
    EL_TRY(el_probe_read(&checker->probe, err));
    memset(inquiry->results, 0, inquiry->count * sizeof *inquiry->results);
    for (size_t i = 0; i < inquiry->count; i++) {
        const el_repeat *check = &inquiry->checks[i];
        for (size_t role = 0; role < EL_ROLES; role++) {
            if (check->ranks[role] != group->links.rank) continue;
            inquiry->results[i].findings[role] = el_probe_finding(&checker->probe, check->micro);
        }
    }
    return el_group_reduce(group, EL_TREE_MAX, (uint64_t *)inquiry->results,
                           inquiry->count * WORDS_IN(el_repeat_result),
                           "the other ranks' checksums of their micro-batches", err);
}

static void report_faulty(const el_inquiry *inquiry, const el_group *group,
                          el_worker_reporter *reporter, el_device_fault fault)
{
    for (fault.rank = 0; fault.rank < group->links.world; fault.rank++) {
        if (!inquiry->records[fault.rank].faulty) continue;
        fault.in_doubt_from = inquiry->records[fault.rank].in_doubt_from;
        el_report_device_fault(reporter, group, &fault);
    }
}

uint64_t el_checker_in_doubt_from(const el_checker *checker, el_inquiry_verdict verdict,
                                  uint64_t step)
{
    const el_inquiry *inquiry = &checker->inquiry;
    bool is_unsettled = verdict == EL_VERDICT_UNSETTLED;
    uint64_t from = step;
    for (size_t rank = 0; rank < inquiry->generation->world; rank++)
        if (inquiry->records[rank].in_doubt_from > 0 &&
            (is_unsettled || inquiry->records[rank].faulty))
            from = EL_MIN(from, inquiry->records[rank].in_doubt_from);
    /* A step is not committed with a share of a rank that is put out. */
    return is_unsettled || from < step ? from : 0;
}

static void report_unsettled(el_checker *checker, const el_group *group,
                             el_worker_reporter *reporter, uint64_t step)
{
    const el_inquiry *inquiry = &checker->inquiry;
    if (checker->told_unsettled) return;
    checker->told_unsettled = true;
    uint64_t in_doubt_from = el_checker_in_doubt_from(checker, EL_VERDICT_UNSETTLED, step);
    el_report_unsettled(reporter, group, inquiry->checks->ranks, step, in_doubt_from);
}

/* What this process takes along into its next group, where a third rank may settle more. */
static void update_self(el_checker *checker, const el_record *record, el_inquiry_verdict verdict)
{
    if (verdict == EL_VERDICT_OPEN) return;
    if (verdict == EL_VERDICT_WARMING_UP)
        checker->self.standing = EL_MAX(checker->self.standing, EL_WARM);
    if (record->involved)
        checker->self.standing = EL_WARM;
    else if (record->passed)
        checker->self.standing = EL_CHECKED;
}

static void note_unchecked_steps(el_checker *checker)
{
    el_record *records = checker->inquiry.records;
    for (size_t rank = 0; rank < checker->inquiry.generation->world; rank++)
        if (records[rank].involved)
            records[rank].in_doubt_from = checker->unchecked->devices[rank].from;
}

el_inquiry_verdict el_checker_judge(el_checker *checker, el_assignment *assignment,
                                    const el_group *group, el_worker_reporter *reporter,
                                    uint64_t step)
{
    el_inquiry *inquiry = &checker->inquiry;
    if (inquiry->stage == EL_INQUIRY_NONE) return EL_VERDICT_PASSED;
    bool of_nan = inquiry->stage == EL_INQUIRY_NOT_FINITE;
    el_inquiry_verdict verdict = el_inquiry_judge(inquiry);
    if (!of_nan) {
        update_self(checker, &inquiry->records[group->links.rank], verdict);
        note_unchecked_steps(checker);
    }
    switch (verdict) {
    case EL_VERDICT_OPEN:
        el_assignment_deal_nothing(assignment);
        take_parts(checker, assignment, group->links.rank);
        break;
    case EL_VERDICT_FAULTY:
    case EL_VERDICT_TRANSIENT:
        report_faulty(inquiry, group, reporter,
                      (el_device_fault){
                          .step = step, .is_nan = of_nan, .put_out = verdict == EL_VERDICT_FAULTY});
        break;
    case EL_VERDICT_UNSETTLED: report_unsettled(checker, group, reporter, step); break;
    case EL_VERDICT_NONDETERMINISTIC: el_report_nondeterministic(reporter, step); break;
    case EL_VERDICT_PASSED:
    case EL_VERDICT_WARMING_UP:
    case EL_VERDICT_BAD_DATA: break;
    }
    return verdict;
}

void el_checker_discard_round(el_checker *checker, size_t rank)
{
    el_inquiry_discard_round(&checker->inquiry);
    const el_record *record = &checker->inquiry.records[rank];
    if (record->passed) checker->self.standing = EL_WARM;
}
