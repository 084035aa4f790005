/* Judges a disturbed run against the undisturbed one. Pure: it looks only at the evidence. */
#ifndef EL_CHAOS_JUDGE_VERDICT_H
#define EL_CHAOS_JUDGE_VERDICT_H

#include "chaos/trace/trace.h"

enum { EL_FINDING_BYTES = 1024 };

typedef struct {
    el_trace reference, run;
    size_t workers_per_node;
    char cut_short[EL_FINDING_BYTES];         /* why the run had to be stopped, or "" */
    char export_difference[EL_FINDING_BYTES]; /* why the exports are not the same, or "" */
    size_t processes_left;
    size_t scripted_faults;    /* how many the scenario has, or 0 */
    bool owed[EL_FAULT_KINDS]; /* the kinds that had to be injected */
    bool has_survivor;
    bool ignores_memory; /* of the survivor */
} el_evidence;

typedef enum {
    EL_CHECK_FINISHED,
    EL_CHECK_WEIGHTS,
    EL_CHECK_LOSSES, /* only if the steps report any */
    EL_CHECK_AGENTS,
    EL_CHECK_WORKERS,
    EL_CHECK_NO_CHECKPOINT_READ,
    EL_CHECK_NO_REPEAT,
    EL_CHECK_NO_PROCESS_LEFT,
    EL_CHECK_FAULT_LANDED,
    EL_CHECK_FAULTS_NOTICED,
    EL_CHECK_FLAT_USAGE, /* only with a survivor */
    EL_CHECKS,
} el_check_id;

typedef struct {
    const char *name;  /* for scripts */
    const char *claim; /* for people */
    bool passed;
    char finding[EL_FINDING_BYTES]; /* the first thing that refutes the claim */
} el_check;

typedef struct {
    bool passed;
    el_check checks[EL_CHECKS];
    size_t count;
} el_chaos_verdict;

void el_judge(const el_evidence *evidence, el_chaos_verdict *out);

#endif
