#include "chaos/campaign.h"

#include <math.h>

#include "chaos/cluster/stall_timer.h"
#include "chaos/inject/injection.h"
#include "chaos/inject/pacer.h"
#include "chaos/judge/detection.h"
#include "chaos/judge/pause.h"
#include "chaos/report/summary.h"
#include "common/base/clock.h"

/* The agents' own figures. A lease is renewed after a quarter of its time. */
static const double DEFAULT_HEARTBEAT_SECONDS = 3;
static const double LEASE_SECONDS = 10;
static const double HEARTBEATS_PER_LEASE = 3;
static const double SAFE_PART_OF_LEASE = 0.6;
/* Long enough for a timeout to fire once more. */
static const double LINGER_HEARTBEATS = 1.5;

typedef struct {
    const el_chaos_settings *settings;
    const el_history *reference;
    el_history *history;
    el_cluster *cluster;
    el_watchdog watchdog;
    el_planner planner;
    el_strike strike; /* its plan is that of the fault under way, or else of the next */
    bool has_plan, under_way;
    double strike_time;              /* by el_now_seconds; infinite while no fault is due */
    double begun_time, noticed_time; /* Unix seconds; the second is 0 until then */
} campaign;

static el_status plan_next(campaign *run, el_error *err)
{
    const el_chaos_settings *settings = run->settings;
    size_t done = run->history->fault_count;
    run->has_plan = done < (size_t)settings->max_faults;
    if (settings->scenario_path) {
        run->has_plan &= done < settings->scenario.count;
        if (run->has_plan) run->strike.plan = settings->scenario.plans[done];
    } else {
        run->strike.plan = el_planner_next(&run->planner, el_history_live_nodes(run->history));
        run->strike.plan.after_seconds = settings->every_seconds;
        run->strike.plan.after_steps = (size_t)settings->every_steps;
        run->has_plan &= !run->planner.ended && run->planner.round <= settings->rounds;
    }
    run->strike_time = INFINITY;
    return run->has_plan ? EL_OK : el_remove_tree(run->cluster->fault_dir.text, err);
}

static bool is_due(const campaign *run)
{
    const el_history *history = run->history;
    const el_plan *plan = &run->strike.plan;
    el_pace pace = {plan->after_seconds, plan->after_steps,
                    (size_t)run->settings->workers_per_node};
    return el_fault_is_due(&pace, history, run->reference, el_unix_seconds()) &&
           history->commits[history->commit_count - 1].step >= plan->at_step &&
           el_strike_is_ready(&run->strike);
}

static el_status inject_when_due(campaign *run, el_error *err)
{
    const el_history *history = run->history;
    const el_plan *plan = &run->strike.plan;
    /* This is asked again throughout the delay, in which an epoch may come to its end. */
    if (!run->has_plan || !is_due(run)) {
        run->strike_time = INFINITY;
        return EL_OK;
    }
    if (isinf(run->strike_time)) {
        double step_seconds =
            el_normal_step_seconds(history, history->seating.generation, INFINITY);
        run->strike_time = el_now_seconds() + plan->delay_steps * step_seconds;
    }
    if (el_now_seconds() < run->strike_time) return EL_OK;

    /* The youngest, so that rank 0 is fair game for as long as possible. */
    if (run->settings->survivor && run->strike.spared == SIZE_MAX &&
        !el_fault_is(plan->kind, EL_AT_ALL | EL_LETHAL))
        run->strike.spared = history->seating.members[history->seating.member_count - 1];
    EL_TRY(el_strike_begin(&run->strike, err));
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
static bool lingers(el_fault_kind kind)
{
    return kind == EL_FREEZE_ALL || kind == EL_ETCD_PAUSE || el_fault_is(kind, EL_CUTS);
}

static el_status heal_when_due(campaign *run, el_fault *fault, double now, el_error *err)
{
    const el_history *history = run->history;
    EL_TRY(el_strike_watch(&run->strike, err));
    if (run->noticed_time == 0 && el_fault_sign(history, history->fault_count - 1))
        run->noticed_time = now;
    double until = fault->time + run->strike.plan.seconds;
    if (run->strike.plan.seconds == 0 && lingers(fault->kind))
        until = run->noticed_time + LINGER_HEARTBEATS * heartbeat_seconds(run);
    if ((run->noticed_time == 0 || now < until) && !el_history_ended_by(history, now)) return EL_OK;
    double lease = EL_MAX(LEASE_SECONDS, HEARTBEATS_PER_LEASE * heartbeat_seconds(run));
    fault->outlasts_leases = (fault->kind == EL_FREEZE_ALL || fault->kind == EL_ETCD_PAUSE) &&
                             now - fault->time > SAFE_PART_OF_LEASE * lease;
    return el_strike_heal(&run->strike, err);
}

static bool has_recovered(const campaign *run, const el_fault *fault)
{
    const el_history *history = run->history;
    return run->noticed_time > 0 && fault->healed_time > 0 &&
           el_is_whole_and_steady(history, (size_t)run->settings->workers_per_node) &&
           history->commits[history->commit_count - 1].time > fault->healed_time &&
           el_fault_is_mended(history, history->fault_count - 1) &&
           (fault->kind != EL_DRAIN || history->nodes[fault->node].exited) &&
           (!el_fault_is(fault->kind, EL_AT_ETCD) || el_quorum_leader(&run->cluster->etcd));
}

static el_status sample_survivor(campaign *run, el_error *err)
{
    size_t node = run->strike.spared;
    el_sample sample = {.nodes = run->history->seating.member_count};
    if (node == SIZE_MAX || el_history_ended_by(run->history, INFINITY)) return EL_OK;
    pid_t worker;
    EL_TRY(el_cluster_find_worker(run->cluster, node, 0, &worker, err));
    EL_TRY(el_usage_read(run->cluster->agents[node].pid, sample.used[EL_OF_AGENT], err));
    EL_TRY(el_usage_read(worker, sample.used[EL_OF_WORKER], err));
    return el_history_add_sample(run->history, &sample, err);
}

/* A job shows that it is whole by its steps, however slow they are. */
static double allowed_seconds(const campaign *run, const el_fault *fault)
{
    double step_seconds = el_normal_step_seconds(run->history, fault->generation, fault->time);
    return run->strike.plan.seconds + run->settings->stall_seconds +
           (EL_STEADY_STEPS + 2) * step_seconds;
}

static el_status follow_fault(campaign *run, el_error *err)
{
    el_history *history = run->history;
    el_fault *fault = &history->faults[history->fault_count - 1];
    double now = el_unix_seconds();
    if (fault->healed_time == 0) EL_TRY(heal_when_due(run, fault, now, err));
    /* A job that we hold still has not stalled. */
    if (now < fault->time + run->strike.plan.seconds)
        run->watchdog.progress_time = el_now_seconds();
    if (has_recovered(run, fault)) {
        fault->end_time = now;
        run->under_way = false;
        el_print_fault(stdout, history, history->fault_count - 1);
        el_watchdog_note_output(&run->watchdog);
        EL_TRY(sample_survivor(run, err));
        return plan_next(run, err);
    }
    /* Saves may be far apart. Meanwhile the watchdog sees to it that steps go on. */
    if (el_fault_awaits_save(history, history->fault_count - 1)) run->begun_time = now;
    if (now - run->begun_time < allowed_seconds(run, fault)) return EL_OK;
    return el_fail(err, EL_IO, "fault %zu, %s, %s within %g s (--stall-timeout)",
                   history->fault_count, el_fault_name(fault->kind),
                   fault->pending          ? "did not land"
                   : run->noticed_time > 0 ? "was not overcome"
                                           : "was not noticed",
                   run->settings->stall_seconds);
}

static el_status disturb_until_finished(campaign *run, el_family *family, el_error *err)
{
    EL_TRY(plan_next(run, err));
    while (el_history_live_nodes(run->history) > 0) {
        EL_TRY(el_family_wait(family, run->strike_time - el_now_seconds(), err));
        EL_TRY(el_cluster_update(run->cluster, err));
        EL_TRY(run->under_way ? follow_fault(run, err) : inject_when_due(run, err));
        EL_TRY(el_watchdog_check(&run->watchdog, run->history, err));
    }
    return EL_OK;
}

el_status el_campaign_run(const el_chaos_settings *settings, el_family *family,
                          const el_history *reference, el_history *history, el_error *err)
{
    campaign run = {
        .settings = settings,
        .reference = reference,
        .history = history,
        .planner = {.seed = (uint64_t)settings->seed,
                    .asked = settings->faults,
                    .nodes = settings->nodes,
                    .workers_per_node = (size_t)settings->workers_per_node,
                    .spares_a_node = settings->survivor},
    };
    EL_TRY(el_cluster_create(settings, family, history, &run.cluster, err));
    run.strike = (el_strike){.cluster = run.cluster, .spared = SIZE_MAX};
    run.watchdog = el_watchdog_start("the chaos run", settings->stall_seconds);
    el_status status = disturb_until_finished(&run, family, err);
    el_cluster_destroy(run.cluster);
    if (run.under_way) el_print_fault(stdout, history, history->fault_count - 1);
    return status;
}
