#include "chaos/campaign.h"

#include <math.h>

#include "chaos/cluster/stall_timer.h"
#include "chaos/inject/gate.h"
#include "chaos/inject/injection.h"
#include "chaos/judge/detection.h"
#include "chaos/judge/training_pause.h"
#include "chaos/report/summary.h"
#include "common/base/clock.h"
#include "common/base/log.h"

/* The agents' own figures. A lease is renewed after a quarter of its time. */
static const double DEFAULT_HEARTBEAT_SECONDS = 3;
static const double DEFAULT_HANG_SECONDS = 60;
static const double LEASE_SECONDS = 10;
static const double HEARTBEATS_PER_LEASE = 3;
static const double SAFE_PART_OF_LEASE = 0.6;
/* Long enough for a timeout to fire once more. */
static const double LINGER_HEARTBEATS = 1.5;
/* A step that we hold back must look neither hung nor stalled. */
static const double HOLDS_PER_TIMEOUT = 4;

typedef struct {
    const el_chaos_settings *settings;
    const el_trace *reference;
    el_trace *trace;
    el_cluster *cluster;
    el_stall_timer stall_timer;
    el_planner planner;
    el_gate gate;
    el_injection injection; /* its plan is that of the fault under way, or else of the next */
    bool has_plan, under_way;
    double strike_time;              /* by el_now_seconds; infinite while no fault is due */
    double begun_time, noticed_time; /* Unix seconds; the second is 0 until then */
} campaign;

static el_status plan_next(campaign *run, el_error *err)
{
    const el_chaos_settings *settings = run->settings;
    size_t done = run->trace->fault_count;
    run->has_plan = done < (size_t)settings->max_faults;
    if (settings->scenario_path) {
        run->has_plan &= done < settings->scenario.count;
        if (run->has_plan) run->injection.plan = settings->scenario.plans[done];
    } else {
        run->injection.plan = el_planner_next(&run->planner, el_trace_live_nodes(run->trace));
        run->injection.plan.after_seconds = settings->every_seconds;
        run->injection.plan.after_steps = (size_t)settings->every_steps;
        run->has_plan &= !run->planner.ended && run->planner.round <= settings->rounds;
    }
    run->strike_time = INFINITY;
    return run->has_plan ? EL_OK : el_remove_tree(run->cluster->fault_dir.text, err);
}

static el_fault_spacing spacing_of(const campaign *run)
{
    const el_fault_plan *plan = &run->injection.plan;
    return (el_fault_spacing){plan->after_seconds, plan->after_steps,
                              (size_t)run->settings->workers_per_node};
}

/* With the one under way, and erring on the high side. Infinite if the job's end is the limit. */
static double faults_left(const campaign *run)
{
    const el_chaos_settings *settings = run->settings;
    double done = (double)(run->trace->fault_count - run->under_way);
    double left =
        settings->max_faults == INT64_MAX ? INFINITY : (double)settings->max_faults - done;
    if (settings->scenario_path) return fmin(left, (double)settings->scenario.count - done);
    if (settings->rounds == INT64_MAX) return left;
    double later_rounds = (double)(settings->rounds - run->planner.round);
    double in_rounds = 1;
    for (size_t kind = 0; kind < EL_FAULT_KINDS; kind++)
        in_rounds += run->planner.pending.has[kind] + later_rounds * settings->faults.has[kind];
    return fmin(left, in_rounds);
}

static el_status move_gate(campaign *run, el_error *err)
{
    /* The gate goes with its folder after the last fault. */
    if (!run->has_plan) return EL_OK;
    double left = faults_left(run);
    if (isinf(left)) return EL_OK;
    el_fault_spacing spacing = spacing_of(run);
    bool had_held = run->gate.has_held;
    bool moved = el_gate_advance(&run->gate, run->trace, &spacing, left, el_unix_seconds());
    if (run->gate.has_held && !had_held)
        el_log("the job has few steps left, so they are held back while a fault takes its time; "
               "pauses from here on may include that");
    return moved ? el_cluster_set_gate(run->cluster, run->gate.last_step, err) : EL_OK;
}

static bool is_due(const campaign *run)
{
    const el_trace *trace = run->trace;
    const el_fault_plan *plan = &run->injection.plan;
    el_fault_spacing spacing = spacing_of(run);
    return el_fault_is_due(&spacing, trace, run->reference, el_unix_seconds()) &&
           trace->commits[trace->commit_count - 1].step >= plan->at_step &&
           el_injection_is_ready(&run->injection);
}

static el_status inject_when_due(campaign *run, el_error *err)
{
    const el_trace *trace = run->trace;
    const el_fault_plan *plan = &run->injection.plan;
    /* This is asked again throughout the delay, in which an epoch may come to its end. */
    if (!run->has_plan || !is_due(run)) {
        run->strike_time = INFINITY;
        return EL_OK;
    }
    if (isinf(run->strike_time)) {
        double step_seconds = el_normal_step_seconds(trace, trace->seating.generation, INFINITY);
        run->strike_time = el_now_seconds() + plan->delay_steps * step_seconds;
    }
    if (el_now_seconds() < run->strike_time) return EL_OK;

    if (run->settings->survivor && run->injection.spared == SIZE_MAX &&
        !el_fault_is(plan->kind, EL_AT_ALL | EL_LETHAL))
        run->injection.spared = el_cluster_choose_survivor(run->cluster);
    EL_TRY(el_injection_begin(&run->injection, err));
    run->under_way = true;
    run->strike_time = INFINITY;
    run->begun_time = el_unix_seconds();
    run->noticed_time = 0;
    return EL_OK;
}

static double heartbeat_seconds(const campaign *run)
{
    double given = run->settings->heartbeat_seconds;
    return given > 0 ? given : DEFAULT_HEARTBEAT_SECONDS;
}

/* Whether it takes time to show that the job does not blame or seat anybody. */
static bool needs_observation(el_fault_kind kind)
{
    return kind == EL_FREEZE_ALL || kind == EL_ETCD_PAUSE || kind == EL_FREEZE_STORE ||
           kind == EL_BLOCK_OUTPUT || el_fault_is(kind, EL_CUTS);
}

static el_status heal_when_due(campaign *run, el_fault *fault, double now, el_error *err)
{
    const el_trace *trace = run->trace;
    EL_TRY(el_injection_watch(&run->injection, err));
    if (run->noticed_time == 0 && el_fault_detection(trace, trace->fault_count - 1))
        run->noticed_time = now;
    double until = fault->time + run->injection.plan.seconds;
    if (run->injection.plan.seconds == 0 && needs_observation(fault->kind))
        until = run->noticed_time + LINGER_HEARTBEATS * heartbeat_seconds(run);
    if ((run->noticed_time == 0 || now < until) && !el_trace_ended_by(trace, now)) return EL_OK;
    double lease = EL_MAX(LEASE_SECONDS, HEARTBEATS_PER_LEASE * heartbeat_seconds(run));
    fault->outlasts_leases = (fault->kind == EL_FREEZE_ALL || fault->kind == EL_ETCD_PAUSE) &&
                             now - fault->time > SAFE_PART_OF_LEASE * lease;
    return el_injection_heal(&run->injection, err);
}

static bool has_recovered(const campaign *run, const el_fault *fault)
{
    const el_trace *trace = run->trace;
    return run->noticed_time > 0 && fault->healed_time > 0 &&
           el_is_whole_and_steady(trace, (size_t)run->settings->workers_per_node) &&
           trace->commits[trace->commit_count - 1].time > fault->healed_time &&
           el_fault_is_cleared(trace, trace->fault_count - 1) &&
           (!el_fault_is(fault->kind, EL_AT_ETCD) || el_ensemble_leader(&run->cluster->etcd));
}

static el_status sample_survivor(campaign *run, el_error *err)
{
    size_t node = run->injection.spared;
    el_usage_sample sample = {.nodes = run->trace->seating.member_count};
    if (node == SIZE_MAX || el_trace_ended_by(run->trace, INFINITY)) return EL_OK;
    pid_t worker;
    EL_TRY(el_cluster_find_worker(run->cluster, node, 0, &worker, err));
    EL_TRY(el_usage_read(run->cluster->agents[node].pid, sample.used[EL_OF_AGENT], err));
    EL_TRY(el_usage_read(worker, sample.used[EL_OF_WORKER], err));
    return el_trace_add_sample(run->trace, &sample, err);
}

/* A job shows that it is whole by its steps, however slow they are. */
static double allowed_seconds(const campaign *run, const el_fault *fault)
{
    double step_seconds = el_normal_step_seconds(run->trace, fault->generation, fault->time);
    return run->injection.plan.seconds + run->settings->stall_seconds +
           (EL_STEADY_STEPS + EL_CATCH_UP_STEPS + 2) * step_seconds;
}

static el_status follow_fault(campaign *run, el_error *err)
{
    el_trace *trace = run->trace;
    el_fault *fault = &trace->faults[trace->fault_count - 1];
    double now = el_unix_seconds();
    if (fault->healed_time == 0) EL_TRY(heal_when_due(run, fault, now, err));
    /* A job that we hold still has not stalled. */
    if (now < fault->time + run->injection.plan.seconds)
        run->stall_timer.progress_time = el_now_seconds();
    if (has_recovered(run, fault)) {
        fault->end_time = now;
        run->under_way = false;
        el_print_fault(stdout, trace, trace->fault_count - 1);
        el_stall_timer_note_output(&run->stall_timer);
        EL_TRY(sample_survivor(run, err));
        return plan_next(run, err);
    }
    /* Saves and checks may be far apart. Meanwhile the stall timer sees to it that steps go on. */
    if (el_fault_awaits_turn(trace, trace->fault_count - 1)) run->begun_time = now;
    run->begun_time = EL_MAX(run->begun_time, run->injection.tried_time);
    if (now - run->begun_time < allowed_seconds(run, fault)) return EL_OK;
    return el_fail(err, EL_IO, "fault %zu, %s, %s within %g s (--stall-timeout)",
                   trace->fault_count, el_fault_name(fault->kind),
                   fault->pending          ? "did not land"
                   : run->noticed_time > 0 ? "was not overcome"
                                           : "was not noticed",
                   run->settings->stall_seconds);
}

/* As an operator would, since a quarantine can last for hours. But first the job must have said
 * what it made of the fault. */
static el_status replace_quarantined(campaign *run, el_error *err)
{
    const el_trace *trace = run->trace;
    if ((run->under_way && trace->faults[trace->fault_count - 1].healed_time == 0) ||
        el_trace_ended_by(trace, INFINITY))
        return EL_OK;
    for (size_t node = 0; node < trace->node_count; node++)
        if (trace->nodes[node].quarantined && el_trace_node_is_live(&trace->nodes[node]))
            EL_TRY(el_cluster_replace_agent(run->cluster, node, err));
    return EL_OK;
}

static el_status disturb_until_finished(campaign *run, el_children *children, el_error *err)
{
    EL_TRY(plan_next(run, err));
    if (isinf(faults_left(run))) EL_TRY(el_cluster_set_gate(run->cluster, INT64_MAX, err));
    while (el_trace_live_nodes(run->trace) > 0) {
        EL_TRY(move_gate(run, err));
        EL_TRY(el_children_wait(children, run->strike_time - el_now_seconds(), err));
        EL_TRY(el_cluster_update(run->cluster, err));
        EL_TRY(run->under_way ? follow_fault(run, err) : inject_when_due(run, err));
        EL_TRY(replace_quarantined(run, err));
        EL_TRY(el_stall_timer_check(&run->stall_timer, run->trace, err));
    }
    return EL_OK;
}

static double share_awaiting_checks(const el_chaos_settings *settings)
{
    double kinds = 0;
    for (size_t kind = 0; kind < EL_FAULT_KINDS; kind++)
        kinds += settings->faults.has[kind];
    return settings->faults.has[EL_WRONG_DEVICE] / kinds;
}

el_status el_campaign_run(const el_chaos_settings *settings, el_children *children,
                          const el_trace *reference, el_trace *trace, el_error *err)
{
    double hang_seconds =
        settings->hang_seconds > 0 ? settings->hang_seconds : DEFAULT_HANG_SECONDS;
    campaign run = {
        .settings = settings,
        .reference = reference,
        .trace = trace,
        .planner = {.seed = (uint64_t)settings->seed,
                    .asked = settings->faults,
                    .nodes = settings->nodes,
                    .workers_per_node = (size_t)settings->workers_per_node,
                    .spares_a_node = settings->survivor},
        .gate = {.total_steps = reference->total_steps,
                 .waiting_share = share_awaiting_checks(settings),
                 .longest_hold_seconds =
                     fmin(hang_seconds, settings->stall_seconds) / HOLDS_PER_TIMEOUT},
    };
    EL_TRY(el_cluster_create(settings, children, trace, &run.cluster, err));
    run.injection = (el_injection){.cluster = run.cluster, .spared = SIZE_MAX};
    run.stall_timer = el_stall_timer_start("the chaos run", settings->stall_seconds);
    el_status status = disturb_until_finished(&run, children, err);
    el_cluster_destroy(run.cluster);
    if (run.under_way) el_print_fault(stdout, trace, trace->fault_count - 1);
    return status;
}
