#include "chaos/judge/verdict.h"

#include <inttypes.h>
#include <math.h>

#include "chaos/inject/pacer.h"
#include "chaos/judge/detection.h"
#include "chaos/judge/training_pause.h"
#include "common/base/process.h"
#include "common/base/text.h"

/* Time enough for a node to come back, once a fault is healed. */
static const double LAST_SECONDS = 10;

static EL_PRINTF(2) void fail_check(el_check *check, const char *format, ...)
{
    if (!check->passed) return;
    check->passed = false;
    va_list args;
    va_start(args, format);
    el_vformat(check->finding, sizeof check->finding, format, args);
    va_end(args);
}

static void check_finished(const el_evidence *evidence, el_check *check)
{
    const el_trace *run = &evidence->run;
    int64_t last = run->commit_count ? run->commits[run->commit_count - 1].step : 0;
    if (*evidence->cut_short) fail_check(check, "%s", evidence->cut_short);
    if (last != evidence->reference.total_steps)
        fail_check(check, "it ended at step %" PRId64 " of %" PRId64, last,
                   evidence->reference.total_steps);
}

static void check_weights(const el_evidence *evidence, el_check *check)
{
    if (*evidence->export_difference) fail_check(check, "%s", evidence->export_difference);
    const char *expected = evidence->reference.nodes[0].digest;
    for (size_t i = 0; i < evidence->run.node_count; i++) {
        const el_trace_node *node = &evidence->run.nodes[i];
        if (*node->digest && !el_same(node->digest, expected))
            fail_check(check, "%s finished with digest %s, not %s", node->name, node->digest,
                       expected);
    }
}

static void check_losses(const el_evidence *evidence, el_check *check)
{
    const el_trace *run = &evidence->run;
    for (size_t i = 0; i < run->record_count; i++) {
        const el_trace_record *record = &run->records[i];
        if (record->kind != EL_RECORD_STEP) continue;
        const char *name = run->nodes[record->node].name;
        const el_trace_commit *expected = el_reference_step(&evidence->reference, record->step);
        if (!expected)
            fail_check(check, "%s committed step %" PRId64 ", which the reference lacks", name,
                       record->step);
        else if (record->loss != expected->loss)
            fail_check(check, "%s had loss %.9g at step %" PRId64 ", and the reference %.9g", name,
                       record->loss, record->step, expected->loss);
    }
}

static void check_agents(const el_evidence *evidence, el_check *check)
{
    const el_trace *run = &evidence->run;
    for (size_t i = 0; i < run->node_count; i++) {
        if (!el_trace_node_has_failed(&run->nodes[i])) continue;
        char ending[128];
        el_describe_exit(ending, sizeof ending, run->nodes[i].wait_status);
        fail_check(check, "%s %s", run->nodes[i].name, ending);
    }
    for (size_t i = 0; i < run->node_count; i++)
        if (el_trace_node_is_live(&run->nodes[i]))
            fail_check(check, "%s never exited", run->nodes[i].name);
}

static bool was_killed(const el_trace *run, size_t node, pid_t worker)
{
    for (size_t i = 0; i < run->fault_count; i++) {
        const el_fault *fault = &run->faults[i];
        if (el_fault_names_worker(fault, worker) && el_fault_ended_workers(fault, node) > 0)
            return true;
    }
    return false;
}

/* Workers exit in good order after the last step, so a crash there shows only by the restart. */
static void check_restarts(const el_evidence *evidence, size_t node, el_check *check)
{
    const el_trace *run = &evidence->run;
    size_t allowed = evidence->workers_per_node;
    for (size_t i = 0; i < run->fault_count; i++)
        allowed += el_fault_ended_workers(&run->faults[i], node);
    size_t started = run->nodes[node].workers_started;
    if (started > allowed)
        fail_check(check, "%s started %zu workers instead of %zu", run->nodes[node].name, started,
                   allowed);
}

static void check_workers(const el_evidence *evidence, el_check *check)
{
    const el_trace *run = &evidence->run;
    for (size_t i = 0; i < run->record_count; i++) {
        const el_trace_record *record = &run->records[i];
        const el_trace_node *node = &run->nodes[record->node];
        bool was_replaced = node->quarantined && node->drained;
        if (record->kind == EL_RECORD_WORKER_EXITED && !was_replaced &&
            !was_killed(run, record->node, record->pid) && !el_trace_ended_by(run, record->time))
            fail_check(check, "worker %d of %s exited", record->pid, node->name);
    }
    for (size_t node = 0; node < run->node_count; node++)
        check_restarts(evidence, node, check);
}

static const el_fault *last_fault_before(const el_trace *run, double time)
{
    for (size_t i = run->fault_count; i-- > 0;)
        if (run->faults[i].time <= time) return &run->faults[i];
    return NULL;
}

static void check_no_checkpoint_read(const el_evidence *evidence, el_check *check)
{
    const el_trace *run = &evidence->run;
    for (size_t i = 0; i < run->record_count; i++) {
        const el_trace_record *record = &run->records[i];
        if (record->kind != EL_RECORD_CHECKPOINT_READ) continue;
        const el_fault *fault = last_fault_before(run, record->time);
        if (!fault || !el_fault_left_no_holder(fault))
            fail_check(check, "%s read the checkpoint of step %" PRId64,
                       run->nodes[record->node].name, record->step);
    }
}

/* Whether a fault between two steps of one node destroyed every copy of the earlier one. */
static bool was_lost(const el_trace *run, const el_trace_record *earlier,
                     const el_trace_record *later)
{
    const el_fault *fault = last_fault_before(run, later->time);
    /* A group that disputes its state goes back without a new generation. */
    if (fault && fault->kind == EL_FLIP) return el_fault_left_no_holder(fault);
    /* The last holder saves before it takes a micro-batch that has killed another. */
    if (fault && fault->kind == EL_POISON_BATCH) return false;
    if (!fault) return false;
    int64_t struck =
        el_fault_is(fault->kind, EL_IN_CATCH_UP) ? earlier->generation : fault->generation;
    if (earlier->generation > struck || later->generation <= struck) return false;
    if (el_fault_left_no_holder(fault)) return true;
    /* A worker can be killed just after it alone has learnt that a step is committed. */
    size_t commit = el_trace_find_commit(run, earlier->generation, earlier->step);
    return el_fault_ended_workers(fault, later->node) > 0 && later->step == earlier->step &&
           run->commits[commit].witnesses <= (fault->peer_worker ? 2 : 1);
}

static void check_no_repeat(const el_evidence *evidence, el_check *check)
{
    const el_trace *run = &evidence->run;
    for (size_t i = 0; i < run->record_count; i++) {
        const el_trace_record *record = &run->records[i];
        if (record->kind != EL_RECORD_STEP || record->earlier_step == 0) continue;
        const el_trace_record *earlier = &run->records[record->earlier_step - 1];
        if (record->step <= earlier->step && !was_lost(run, earlier, record))
            fail_check(check, "%s committed step %" PRId64 " after step %" PRId64,
                       run->nodes[record->node].name, record->step, earlier->step);
    }
}

static void check_no_process_left(const el_evidence *evidence, el_check *check)
{
    if (evidence->processes_left > 0)
        fail_check(check, "%zu outlived the agents and had to be killed", evidence->processes_left);
}

static void check_fault_landed(const el_evidence *evidence, el_check *check)
{
    const el_trace *run = &evidence->run;
    el_training_pause pause;
    for (size_t i = 0; i < run->fault_count; i++)
        if (el_training_pause_measure(run, &run->faults[i], &pause)) return;
    fail_check(check, "the run ended before %s%s",
               run->fault_count ? "it had recovered from the first" : "the first was due",
               *evidence->cut_short ? "" : "; train for longer, or lower --every or --every-steps");
}

/* A job that ends may cut its last fault short. That is no failure if the fault needs no noticing
 * to land, or if one of its kind has been seen through. */
static bool may_be_unfinished(const el_evidence *evidence, size_t index)
{
    const el_trace *run = &evidence->run;
    if (index + 1 < run->fault_count || evidence->scripted_faults > 0 || *evidence->cut_short)
        return false;
    el_fault_kind kind = run->faults[index].kind;
    for (size_t i = 0; i < index; i++)
        if (run->faults[i].kind == kind) return true;
    return kind == EL_KILL_WORKER || kind == EL_KILL_NODE || kind == EL_KILL_ALL ||
           kind == EL_JOIN_NODE;
}

/* Whether the job ended too soon after its last fault to show that it was whole again. */
static bool came_in_last_moments(const el_trace *run)
{
    size_t index = run->fault_count - 1;
    const el_fault *fault = &run->faults[index];
    if (!el_trace_ended_by(run, INFINITY)) return false;
    /* The save that shows the healing may be the one with which the job ends. */
    if (el_fault_is(fault->kind, EL_LASTS | EL_NEEDS_SAVES) && el_fault_is_cleared(run, index))
        return true;
    double since = EL_MAX(fault->time, fault->healed_time);
    size_t steps = 0;
    for (size_t i = 0; i < run->commit_count; i++)
        steps += run->commits[i].time > since;
    return steps <= EL_STEADY_STEPS + 2 + el_trace_catch_up_steps(run, run->seating.generation) ||
           el_trace_ended_by(run, since + LAST_SECONDS);
}

static void check_all_injected(const el_evidence *evidence, el_check *check)
{
    const el_trace *run = &evidence->run;
    if (run->fault_count < evidence->scripted_faults)
        fail_check(check, "the run ended after %zu of the scenario's %zu faults", run->fault_count,
                   evidence->scripted_faults);
    bool came[EL_FAULT_KINDS] = {false};
    for (size_t i = 0; i < run->fault_count; i++)
        came[run->faults[i].kind] = true;
    for (size_t kind = 0; kind < EL_FAULT_KINDS; kind++)
        if (evidence->owed[kind] && !came[kind])
            fail_check(check, "the job ended before %s was injected",
                       el_fault_name((el_fault_kind)kind));
}

static void check_faults_noticed(const el_evidence *evidence, el_check *check)
{
    const el_trace *run = &evidence->run;
    const el_notice *early = el_blame_before_faults(run);
    if (early) fail_check(check, "before any fault, the job said: %s", early->text);
    for (size_t i = 0; i < run->fault_count; i++) {
        const el_fault *fault = &run->faults[i];
        char name[128];
        el_format(name, sizeof name, "fault %zu, %s of %s at step %" PRId64, i + 1,
                  el_fault_name(fault->kind), el_trace_victim(run, fault), fault->step);
        const el_notice *wrong = el_fault_false_blame(run, i);
        if (wrong) fail_check(check, "after %s, the job said: %s", name, wrong->text);
        if (may_be_unfinished(evidence, i)) continue;
        if (!el_fault_detection(run, i))
            fail_check(check, "%s, %s before the run ended", name,
                       fault->pending ? "had not landed" : "was not noticed");
        /* No fault follows one that is not over. */
        if (i + 1 == run->fault_count && fault->end_time == 0 && !came_in_last_moments(run))
            fail_check(check, "%s, was not overcome before the run ended", name);
    }
    check_all_injected(evidence, check);
}

static void check_flat_usage(const el_evidence *evidence, el_check *check)
{
    const el_trace *run = &evidence->run;
    for (el_process_role role = 0; role < EL_PROCESSES; role++) {
        for (el_measure measure = 0; measure < EL_MEASURES; measure++) {
            el_trend trend = el_usage_trend(run->samples, run->sample_count, role, measure);
            if (trend.nodes == 0) fail_check(check, "too few faults to compare like with like");
            if (trend.grew && !(measure == EL_USED_MEMORY_KIB && evidence->ignores_memory))
                fail_check(check,
                           "its %s's %s rose from %" PRId64 " to %" PRId64 ", in groups of %zu",
                           el_process_role_name(role), el_measure_name(measure), trend.early,
                           trend.late, trend.nodes);
        }
    }
}

static const struct {
    const char *name, *claim;
    void (*examine)(const el_evidence *evidence, el_check *check);
} CHECKS[EL_CHECKS] = {
    [EL_CHECK_FINISHED] = {"finished", "the job ran to its end", check_finished},
    [EL_CHECK_WEIGHTS] = {"weights", "the weights are byte-identical to the reference's",
                          check_weights},
    [EL_CHECK_LOSSES] = {"losses", "every step had the reference's loss on every node",
                         check_losses},
    [EL_CHECK_AGENTS] = {"agents", "every agent that was not killed exited with 0", check_agents},
    [EL_CHECK_WORKERS] = {"workers", "every worker that was not killed kept its process",
                          check_workers},
    [EL_CHECK_NO_CHECKPOINT_READ] = {"no_checkpoint_read",
                                     "no checkpoint was read while a worker held the state",
                                     check_no_checkpoint_read},
    [EL_CHECK_NO_REPEAT] = {"no_repeat", "no step was repeated while a worker held its result",
                            check_no_repeat},
    [EL_CHECK_NO_PROCESS_LEFT] = {"no_process_left", "no process was left behind",
                                  check_no_process_left},
    [EL_CHECK_FAULT_LANDED] = {"fault_landed", "a fault landed during training",
                               check_fault_landed},
    [EL_CHECK_FAULTS_NOTICED] = {"faults_noticed",
                                 "every fault was noticed, and only its victim blamed",
                                 check_faults_noticed},
    [EL_CHECK_FLAT_USAGE] = {"flat_usage",
                             "the survivor's memory, descriptors and threads stayed flat",
                             check_flat_usage},
};

void el_judge(const el_evidence *evidence, el_chaos_verdict *out)
{
    EL_ASSERT(evidence->reference.node_count == 1);
    out->passed = true;
    out->count = 0;
    for (size_t id = 0; id < EL_CHECKS; id++) {
        if ((id == EL_CHECK_FLAT_USAGE && !evidence->has_survivor) ||
            (id == EL_CHECK_LOSSES && !evidence->reference.has_losses))
            continue;
        el_check *check = &out->checks[out->count++];
        *check = (el_check){.name = CHECKS[id].name, .claim = CHECKS[id].claim, .passed = true};
        CHECKS[id].examine(evidence, check);
        out->passed = out->passed && check->passed;
    }
}
