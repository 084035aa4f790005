#include "agent/quarantine/faults.h"

#include <signal.h>

#include "common/base/process.h"
#include "common/base/text.h"

enum {
    REGROUP_MS = 500, /* is allowed for the two changes of membership that go with any fault */
    WRONG_MS = 90000, /* what wrong results are taken to cost, which by default gives an hour */
    WINDOW = 4,       /* in first terms: how long a fault is remembered once the node is back */
    /* Before it gives up, the node sees whether the same fault takes the others too. */
    SETTLE_MS = 2000,
};

static void extend(el_quarantine_term *term, const el_node_fault *fault, int64_t count,
                   uint64_t first_ms, uint64_t now_ms)
{
    uint64_t length_ms = first_ms << (EL_MIN(count, EL_FAULT_LIMIT) - 2);
    term->is_last = count >= EL_FAULT_LIMIT;
    if (term->is_last) length_ms = EL_MAX(length_ms, 2 * (uint64_t)SETTLE_MS);
    term->sick |= fault->workers;
    if (fault->kind == EL_FAULT_WRONG) term->wrong |= fault->workers;
    if (now_ms + length_ms <= term->until_ms) return;
    term->until_ms = now_ms + length_ms;
    term->length_ms = length_ms;
    el_copy(term->reason, sizeof term->reason, fault->what);
}

static void expire(el_fault_count *faults, uint64_t now_ms)
{
    if (now_ms >= faults->term.until_ms) faults->term = (el_quarantine_term){0};
    if (now_ms < faults->forget_ms) return;
    faults->count = 0;
    faults->doubt.open = false;
}

/* The job has got past that step, so the step was not to blame. */
static void confirm(el_fault_count *faults, int64_t step)
{
    if (!faults->doubt.open || step <= faults->doubt.step) return;
    faults->doubt.open = false;
    faults->count++;
}

static bool joins_incident(el_fault_count *faults, const el_node_fault *fault, uint64_t now_ms)
{
    bool is_repeat = fault->workers == faults->incident.workers ||
                     (fault->workers & faults->incident.workers) != 0;
    if (is_repeat || fault->kind == EL_FAULT_WRONG || now_ms >= faults->incident.until_ms)
        return false;
    faults->incident.workers |= fault->workers;
    if (faults->term.until_ms != 0) faults->term.sick |= fault->workers;
    return true;
}

void el_faults_add(el_fault_count *faults, const el_node_fault *fault, uint64_t now_ms)
{
    if (faults->factor == 0) return;
    expire(faults, now_ms);
    confirm(faults, fault->step);
    if (joins_incident(faults, fault, now_ms)) return;
    uint64_t cost_ms = fault->lost_ms + REGROUP_MS;
    faults->incident.workers = fault->workers;
    faults->incident.until_ms = now_ms + cost_ms;
    if (fault->kind == EL_FAULT_IN_STEP) {
        if (!faults->doubt.open) faults->doubt.before = faults->term;
        faults->doubt.open = true;
        faults->doubt.step = fault->step;
    } else {
        /* With a fault that is surely the node's, the one in doubt is not taken back any more. */
        faults->count += faults->doubt.open + (fault->kind == EL_FAULT_WRONG ? 2 : 1);
        faults->doubt.open = false;
    }
    if (fault->kind == EL_FAULT_WRONG) cost_ms = EL_MAX(cost_ms, WRONG_MS);
    uint64_t first_ms = (uint64_t)(faults->factor * (double)cost_ms);
    int64_t count = faults->count + faults->doubt.open;
    if (count > 1) extend(&faults->term, fault, count, first_ms, now_ms);
    faults->forget_ms =
        EL_MAX(faults->forget_ms, EL_MAX(faults->term.until_ms, now_ms) + WINDOW * first_ms);
    faults->unneeded_ms = 0;
}

bool el_faults_review(el_fault_count *faults, const el_fault_facts *facts, uint64_t now_ms)
{
    if (faults->doubt.open && facts->no_holder) {
        faults->doubt.open = false;
        faults->term = faults->doubt.before;
    }
    confirm(faults, facts->step);
    expire(faults, now_ms);
    if (!facts->unneeded || facts->no_holder || !faults->term.is_last) {
        faults->unneeded_ms = 0;
        return false;
    }
    if (faults->unneeded_ms == 0) faults->unneeded_ms = now_ms;
    return now_ms - faults->unneeded_ms >= SETTLE_MS;
}

uint64_t el_faults_withheld(const el_fault_count *faults, size_t worker_count)
{
    uint64_t all = worker_count < 64 ? ((uint64_t)1 << worker_count) - 1 : UINT64_MAX;
    return all & ((all & ~faults->term.sick) != 0 ? faults->term.sick : faults->term.wrong);
}

bool el_faults_is_outside_kill(int wait_status)
{
    int number = el_signal_of(wait_status);
    return number == SIGKILL || number == SIGTERM || number == SIGINT || number == SIGHUP ||
           number == SIGQUIT || number == SIGUSR1;
}
