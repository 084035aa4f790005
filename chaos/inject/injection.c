#include "chaos/inject/injection.h"

#include <errno.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "chaos/inject/damage.h"
#include "chaos/inject/orders.h"
#include "chaos/inject/pacer.h"
#include "common/base/clock.h"
#include "common/base/text.h"

enum { SAVES_PER_VICTIM = 2, STEPS_PER_VICTIM = 4, TURNS_PER_VICTIM = 2 };
enum { STEPS_FOR_A_RESEND = 12 };
/* A step in which a worker was lost is under suspicion, and no catch-up begins with it. */
enum { STEPS_PAST_A_LOSS = 3 };
static const double DEATH_SECONDS = 30;
static const double LOOK_SECONDS = 0.001;

static el_fault *fault_of(const el_injection *injection)
{
    const el_trace *trace = injection->cluster->trace;
    return &trace->faults[trace->fault_count - 1];
}

static el_status send_signal(pid_t pid, int number, el_error *err)
{
    EL_ASSERT(pid > 1);
    if (kill(pid, number) == 0) return EL_OK;
    return el_fail_errno(err, EL_IO, "cannot signal process %d", pid);
}

/* Every write of the worker to a file then fails, as on a full disk. */
static el_status limit_files(pid_t worker, bool full, el_error *err)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0)
        return el_fail_errno(err, EL_IO, "cannot read the limit on file sizes");
    if (full) limit.rlim_cur = 0;
    if (prlimit(worker, RLIMIT_FSIZE, &limit, NULL) == 0 || (!full && errno == ESRCH)) return EL_OK;
    return el_fail_errno(err, EL_IO, "cannot limit the files of process %d", worker);
}

/* An agent must never run beside stopped workers, which it would take for hung. */
static el_status signal_node(const el_cluster *cluster, size_t node, int number, el_error *err)
{
    pid_t agent = cluster->agents[node].pid;
    if (!agent) return EL_OK;
    if (number == SIGSTOP) EL_TRY(send_signal(agent, number, err));
    for (int64_t i = 0; i < cluster->settings->workers_per_node; i++) {
        pid_t worker;
        EL_TRY(el_cluster_find_worker(cluster, node, (size_t)i, &worker, err));
        EL_TRY(send_signal(worker, number, err));
    }
    return number == SIGSTOP ? EL_OK : send_signal(agent, number, err);
}

static el_status signal_nodes(const el_cluster *cluster, int number, el_error *err)
{
    for (size_t node = 0; node < cluster->agent_count; node++)
        if (el_trace_node_is_live(&cluster->trace->nodes[node]))
            EL_TRY(signal_node(cluster, node, number, err));
    return EL_OK;
}

static el_status signal_etcd(const el_cluster *cluster, int number, el_error *err)
{
    for (size_t i = 0; i < cluster->etcd.count; i++)
        EL_TRY(send_signal(cluster->etcd.members[i].pid, number, err));
    return EL_OK;
}

static el_status end_node(el_cluster *cluster, size_t node, int number, el_error *err)
{
    cluster->trace->nodes[node].killed = true;
    cluster->trace->nodes[node].drained = number == SIGTERM;
    return send_signal(cluster->agents[node].pid, number, err);
}

static el_status kill_all(el_cluster *cluster, el_error *err)
{
    const el_trace_group *seating = &cluster->trace->seating;
    for (size_t seat = 0; seat < seating->member_count; seat++)
        EL_TRY(end_node(cluster, seating->members[seat], SIGKILL, err));
    return EL_OK;
}

static bool any_process_left(const el_cluster *cluster, const el_trace_group *seating)
{
    for (size_t seat = 0; seat < seating->member_count; seat++) {
        size_t node = seating->members[seat];
        if (cluster->agents[node].pid) return true;
        for (int64_t i = 0; i < cluster->settings->workers_per_node; i++)
            if (el_is_child_of(el_trace_worker(cluster->trace, node, (size_t)i), getpid()))
                return true;
    }
    return false;
}

/* A dying worker could still publish a newer checkpoint, so wait for the last of them. */
static el_status kill_all_and_damage(el_injection *injection, el_error *err)
{
    el_cluster *cluster = injection->cluster;
    el_trace_group seating = cluster->trace->seating;
    EL_TRY(kill_all(cluster, err));
    for (double deadline = el_now_seconds() + DEATH_SECONDS; any_process_left(cluster, &seating);) {
        if (el_now_seconds() > deadline)
            return el_fail(err, EL_IO, "a process has outlived SIGKILL by %g s", DEATH_SECONDS);
        el_sleep_seconds(LOOK_SECONDS);
        EL_TRY(el_cluster_update(cluster, err));
    }
    return el_damage_newest(cluster->settings->work_dir, &injection->damaged, err);
}

static el_status kill_leader(el_ensemble *etcd, el_error *err)
{
    for (double deadline = el_now_seconds() + DEATH_SECONDS; el_now_seconds() < deadline;) {
        el_ensemble_member *leader = el_ensemble_leader(etcd);
        if (leader) {
            el_ensemble_member_kill(leader);
            return EL_OK;
        }
        el_sleep_seconds(LOOK_SECONDS);
    }
    return el_fail(err, EL_IO, "etcd has had no leader for %g s", DEATH_SECONDS);
}

typedef struct {
    el_point point;
    const char *action;
} order;

/* What the victim is told once, and carries out by itself; no action for the other kinds. */
static order order_of(const el_fault *fault)
{
    if (el_fault_class_of(fault->kind)->point_prefix) return (order){fault->point, "kill"};
    static const order orders[EL_FAULT_KINDS] = {
        [EL_HANG_WORKER] = {EL_POINT_STEP_BEGUN, "hang"},
        [EL_FLIP] = {EL_POINT_STEP_BEGUN, "flip"},
        [EL_POISON_BATCH] = {EL_POINT_SHARE_TAKEN, "poison"},
        [EL_NAN_DEVICE] = {EL_POINT_SHARE_TAKEN, "nan"},
        [EL_FLAP_NODE] = {EL_POINT_STEP_BEGUN, "exit"},
        [EL_WRONG_DEVICE] = {EL_POINT_CHECK_PERIODIC, "wrong"},
    };
    return orders[fault->kind];
}

static bool lands_when_armed(const el_fault *fault)
{
    return order_of(fault).action != NULL;
}

static el_status arm_victim(el_injection *injection, const el_fault *fault, el_error *err)
{
    const el_cluster *cluster = injection->cluster;
    injection->armed_saves = cluster->trace->save_count;
    injection->armed_commits = cluster->trace->commit_count;
    order given = order_of(fault);
    return el_order_give(cluster, fault->worker, given.point, given.action, err);
}

static el_status arm_node(el_injection *injection, size_t node, el_point point, const char *action,
                          el_error *err)
{
    injection->ordered_agent = injection->cluster->agents[node].pid;
    return el_order_give(injection->cluster, injection->ordered_agent, point, action, err);
}

/* It kills its victim, and then whoever takes it next, unless that is the survivor. */
static el_status poison(el_injection *injection, const el_fault *fault, el_error *err)
{
    if (injection->spared != SIZE_MAX)
        EL_TRY(arm_node(injection, injection->spared, EL_POINT_POISON_TAKEN, "pass", err));
    EL_TRY(el_order_give(injection->cluster, EL_TO_ALL, EL_POINT_POISON_TAKEN, "kill", err));
    return arm_victim(injection, fault, err);
}

/* Kills the peer's worker, and keeps its replacement from asking for a seat. */
static el_status make_learner(el_injection *injection, el_fault *fault, el_error *err)
{
    const el_cluster *cluster = injection->cluster;
    fault->worker = 0;
    fault->armed_generation = 0;
    injection->killed_generation = cluster->trace->seating.generation;
    injection->tried_time = el_unix_seconds();
    EL_TRY(el_cluster_find_worker(cluster, fault->peer, injection->plan.local_rank,
                                  &fault->peer_worker, err));
    EL_TRY(arm_node(injection, fault->peer, EL_POINT_WORKER_READY, "block", err));
    return send_signal(fault->peer_worker, SIGKILL, err);
}

static el_status inject(el_injection *injection, el_fault *fault, el_error *err)
{
    el_cluster *cluster = injection->cluster;
    switch (fault->kind) {
    case EL_JOIN_NODE: break;
    case EL_KILL_WORKER: return send_signal(fault->worker, SIGKILL, err);
    case EL_KILL_NODE: return end_node(cluster, fault->node, SIGKILL, err);
    case EL_KILL_ALL: return kill_all(cluster, err);
    case EL_DRAIN: return end_node(cluster, fault->node, SIGTERM, err);
    case EL_FREEZE_NODE: return signal_node(cluster, fault->node, SIGSTOP, err);
    case EL_FREEZE_ALL: return signal_nodes(cluster, SIGSTOP, err);
    case EL_STRAGGLER:
        return el_order_give(cluster, fault->worker, EL_POINT_STEP_COMPUTED, "slow", err);
    case EL_HANG_WORKER:
    case EL_FLIP:
    case EL_NAN_DEVICE:
    case EL_FLAP_NODE:
    case EL_WRONG_DEVICE:
    case EL_CRASH_STEP:
    case EL_CRASH_EXCHANGE:
    case EL_CRASH_SAVE: return arm_victim(injection, fault, err);
    case EL_CRASH_DONOR:
    case EL_CRASH_LEARNER: return make_learner(injection, fault, err);
    case EL_CRASH_RECOVERY:
        EL_TRY(arm_victim(injection, fault, err));
        return send_signal(fault->peer_worker, SIGKILL, err);
    case EL_WRONG_NEWCOMER:
        EL_TRY(arm_node(injection, fault->node, EL_POINT_CHECK_FIRST, "wrong", err));
        return send_signal(fault->peer_worker, SIGKILL, err);
    case EL_POISON_BATCH: return poison(injection, fault, err);
    case EL_BLOCK_OUTPUT:
        EL_TRY(el_console_pipe_block(&cluster->agents[fault->node].console, err));
        return arm_node(injection, fault->node, EL_POINT_OUTPUT_WRITING, "block", err);
    case EL_NO_MEMORY:
        return el_order_give(cluster, fault->worker, EL_POINT_COPY_ALLOCATING, "fail", err);
    case EL_FREEZE_STORE:
        return el_order_give(cluster, EL_TO_ALL, EL_POINT_STORE_CALLED, "block", err);
    case EL_DAMAGE_CHECKPOINT: return kill_all_and_damage(injection, err);
    case EL_DISK_FULL: return limit_files(fault->worker, true, err);
    case EL_ETCD_KILL_LEADER: return kill_leader(&cluster->etcd, err);
    case EL_ETCD_PAUSE: return signal_etcd(cluster, SIGSTOP, err);
    case EL_ETCD_RESTART_EMPTY:
        EL_TRY(el_ensemble_wipe(&cluster->etcd, err));
        return el_ensemble_start(&cluster->etcd, err);
    case EL_CUT_PEERS:
    case EL_CUT_ETCD:
    case EL_CUT_BOTH:
    case EL_CUT_ONE_WAY:
    case EL_CUT_LINK:
        return el_namespaces_cut(cluster->network, fault->kind, cluster->agents[fault->node].host,
                                 cluster->agents[fault->peer].host, err);
    }
    return EL_OK;
}

/* Its order lasts, and it has landed once any process has run into that. */
static bool lands_when_met(el_fault_kind kind)
{
    return kind == EL_FREEZE_STORE || kind == EL_NO_MEMORY || kind == EL_BLOCK_OUTPUT;
}

static bool lands_later(const el_fault *fault)
{
    el_fault_kind kind = fault->kind;
    return lands_when_armed(fault) || kind == EL_WRONG_NEWCOMER || lands_when_met(kind) ||
           kind == EL_DAMAGE_CHECKPOINT || kind == EL_ETCD_KILL_LEADER;
}

/* The first member from `seat` on that may be struck, other than `taken`. */
static size_t member_from(const el_injection *injection, size_t seat, size_t taken)
{
    const el_trace_group *seating = &injection->cluster->trace->seating;
    size_t spared = el_fault_is(injection->plan.kind, EL_LETHAL) ? injection->spared : SIZE_MAX;
    size_t node = 0;
    for (size_t i = 0; i < seating->member_count; i++) {
        node = seating->members[(seat + i) % seating->member_count];
        if (node != spared && node != taken) break;
    }
    return node;
}

static size_t victim_of(const el_injection *injection)
{
    const el_fault_plan *plan = &injection->plan;
    if (plan->kind == EL_JOIN_NODE) return injection->cluster->trace->node_count;
    if (plan->node_number) return el_cluster_node_numbered(injection->cluster, plan->node_number);
    return member_from(injection, plan->seat, SIZE_MAX);
}

/* A link that no node uses could be cut unnoticed, and neighbours in the ring use theirs. */
static size_t peer_of(const el_injection *injection, size_t victim)
{
    if (injection->plan.peer_number)
        return el_cluster_node_numbered(injection->cluster, injection->plan.peer_number);
    const el_trace_group *seating = &injection->cluster->trace->seating;
    size_t seat = 0;
    while (seat < seating->member_count && seating->members[seat] != victim)
        seat++;
    return member_from(injection, seat + 1, victim);
}

bool el_injection_is_ready(const el_injection *injection)
{
    const el_trace *trace = injection->cluster->trace;
    el_fault_kind kind = injection->plan.kind;
    if (kind == EL_DAMAGE_CHECKPOINT)
        return el_damage_is_survivable(injection->cluster->settings->work_dir);
    if (kind == EL_FLIP) return trace->seating.world > 2 || trace->save_count > 0;
    /* A node that a busy machine has slowed down would not be named a second time. */
    if (kind == EL_STRAGGLER)
        return !el_trace_is_straggling(trace, trace->nodes[victim_of(injection)].name);
    return true;
}

el_status el_injection_begin(el_injection *injection, el_error *err)
{
    el_cluster *cluster = injection->cluster;
    el_trace *trace = cluster->trace;
    const el_fault_plan *plan = &injection->plan;
    EL_ASSERT(trace->commit_count > 0);
    el_fault fault = {
        .kind = plan->kind,
        .step = trace->commits[trace->commit_count - 1].step,
        .generation = trace->seating.generation,
        .world = trace->seating.world,
        .node = victim_of(injection),
        .point = plan->point,
        .nodes_before = trace->seating.member_count,
    };
    fault.pending = lands_later(&fault);
    if (el_fault_is(plan->kind, EL_AT_TWO)) fault.peer = peer_of(injection, fault.node);
    if (el_fault_is(plan->kind, EL_AT_WORKER))
        EL_TRY(el_cluster_find_worker(cluster, fault.node, plan->local_rank, &fault.worker, err));
    if (plan->kind == EL_CRASH_RECOVERY)
        EL_TRY(el_cluster_find_worker(cluster, fault.peer, 0, &fault.peer_worker, err));
    if (plan->kind == EL_WRONG_NEWCOMER || plan->kind == EL_CRASH_LEARNER) {
        fault.peer = fault.node;
        fault.peer_worker = fault.worker;
    }
    injection->victims_tried = 0;
    injection->ordered_agent = 0;
    EL_TRY(el_orders_forget(cluster, err));
    fault.time = el_unix_seconds();
    EL_TRY(inject(injection, &fault, err));
    EL_TRY(el_cluster_start_agents(cluster, plan->new_nodes, err));
    fault.nodes_after = el_trace_live_nodes(trace);
    return el_trace_add_fault(trace, &fault, err);
}

/* Only one rank publishes or prunes, and some may have no micro-batch, so the order goes round. If
 * the publisher is always the spared one, a point that was chosen at random gives way to one that
 * all pass. So it does if no sum is sent twice. */
static el_status try_next_victim(el_injection *injection, el_fault *fault, el_error *err)
{
    el_cluster *cluster = injection->cluster;
    bool in_time;
    EL_TRY(el_order_withdraw(cluster, fault->worker, &in_time, err));
    if (!in_time) return EL_OK;
    size_t workers = (size_t)cluster->settings->workers_per_node;
    size_t tried = ++injection->victims_tried;
    if (!injection->plan.node_number)
        fault->node = member_from(injection, injection->plan.seat + tried / workers, SIZE_MAX);
    if (fault->kind == EL_CRASH_SAVE && tried >= TURNS_PER_VICTIM * (size_t)fault->world &&
        !injection->plan.names_point)
        fault->point = EL_POINT_SAVE_WRITTEN;
    if (fault->kind == EL_CRASH_EXCHANGE && !injection->plan.names_point)
        fault->point = EL_POINT_BUCKET_SUMMED;
    EL_TRY(el_cluster_find_worker(
        cluster, fault->node, (injection->plan.local_rank + tried) % workers, &fault->worker, err));
    return arm_victim(injection, fault, err);
}

/* The time of a fault is the last at which it was seen not to have struck. */
static void note_not_struck(const el_trace *trace, el_fault *fault, double now)
{
    fault->time = now;
    fault->step = trace->commits[trace->commit_count - 1].step;
}

/* A victim that the point has passed by a few times is not going to reach it. */
static bool is_passed_by(const el_injection *injection, const el_fault *fault)
{
    const el_trace *trace = injection->cluster->trace;
    if (fault->kind == EL_CRASH_SAVE)
        return trace->save_count >= injection->armed_saves + SAVES_PER_VICTIM;
    if (fault->point == EL_POINT_SUMS_RESENT && !injection->plan.names_point)
        return trace->commit_count >= injection->armed_commits + STEPS_FOR_A_RESEND;
    return order_of(fault).point == EL_POINT_SHARE_TAKEN &&
           trace->commit_count >= injection->armed_commits + STEPS_PER_VICTIM;
}

static el_status watch_order(el_injection *injection, el_fault *fault, el_error *err)
{
    double now = el_unix_seconds();
    fault->pending = el_order_stands(injection->cluster, fault->worker);
    if (!fault->pending || fault->kind == EL_CRASH_RECOVERY) return EL_OK;
    note_not_struck(injection->cluster->trace, fault, now);
    return is_passed_by(injection, fault) ? try_next_victim(injection, fault, err) : EL_OK;
}

/* How many it has killed is certain once the step that it was in has been committed. */
static el_status watch_poison(el_injection *injection, el_fault *fault, el_error *err)
{
    const el_cluster *cluster = injection->cluster;
    const el_trace *trace = cluster->trace;
    if (!el_orders_struck(cluster, 0)) {
        EL_TRY(watch_order(injection, fault, err));
        fault->pending = true;
        return EL_OK;
    }
    if (el_trace_find_commit(trace, fault->generation + 1, 0) == trace->commit_count) return EL_OK;
    pid_t second = el_orders_struck(cluster, 1);
    if (second && !el_trace_find_worker(trace, second, &fault->peer)) return EL_OK;
    fault->peer_worker = second;
    fault->pending = false;
    return EL_OK;
}

/* The second crash, which comes once the node is back, must be its last. So may the first, if it
 * has had other faults. In between, the first victim is `peer_worker`, and `worker` is 0. */
static el_status watch_flapping(el_injection *injection, el_fault *fault, el_error *err)
{
    const el_cluster *cluster = injection->cluster;
    const el_trace *trace = cluster->trace;
    if (!fault->peer_worker) {
        EL_TRY(watch_order(injection, fault, err));
        if (fault->pending) return EL_OK;
        fault->peer = fault->node;
        fault->peer_worker = fault->worker;
        fault->worker = 0;
    }
    fault->pending = fault->worker ? el_order_stands(cluster, fault->worker)
                                   : !trace->nodes[fault->node].quarantined;
    if (fault->worker || trace->seating.generation == fault->generation ||
        !el_is_whole_and_steady(trace, (size_t)cluster->settings->workers_per_node))
        return EL_OK;
    EL_TRY(el_cluster_find_worker(cluster, fault->node, injection->plan.local_rank, &fault->worker,
                                  err));
    return arm_victim(injection, fault, err);
}

/* Once the group has trained on without the replacement, arms the victim and lets that in. */
static el_status admit_learner(el_injection *injection, el_fault *fault, el_error *err)
{
    const el_cluster *cluster = injection->cluster;
    const el_trace *trace = cluster->trace;
    size_t local_rank = injection->plan.local_rank;
    size_t resumed = el_trace_find_commit(trace, injection->killed_generation + 1, 0);
    if (trace->commit_count < resumed + STEPS_PAST_A_LOSS ||
        el_trace_worker(trace, fault->peer, local_rank) == fault->peer_worker ||
        el_trace_ended_by(trace, INFINITY))
        return EL_OK;
    EL_TRY(el_cluster_find_worker(cluster, fault->node, local_rank, &fault->worker, err));
    fault->armed_generation = trace->seating.generation;
    injection->tried_time = el_unix_seconds();
    EL_TRY(arm_victim(injection, fault, err));
    return el_order_withdraw(cluster, injection->ordered_agent, NULL, err);
}

/* A joiner that comes just before an evaluation gets its state at once. Then it is killed again. */
static el_status watch_catch_up(el_injection *injection, el_fault *fault, el_error *err)
{
    const el_cluster *cluster = injection->cluster;
    if (!fault->worker) return admit_learner(injection, fault, err);
    fault->pending = el_order_stands(cluster, fault->worker);
    if (!fault->pending || fault->misses == EL_MISS_LIMIT ||
        el_trace_ended_by(cluster->trace, INFINITY) ||
        !el_is_whole_and_steady(cluster->trace, (size_t)cluster->settings->workers_per_node))
        return EL_OK;
    EL_TRY(el_order_withdraw(cluster, fault->worker, &fault->pending, err));
    if (!fault->pending) return EL_OK;
    fault->missed_workers[fault->misses++] = fault->peer_worker;
    return make_learner(injection, fault, err);
}

static void watch_lasting_order(const el_cluster *cluster, el_fault *fault)
{
    double now = el_unix_seconds();
    fault->pending = !el_orders_struck(cluster, 0);
    if (fault->pending) note_not_struck(cluster->trace, fault, now);
}

el_status el_injection_watch(el_injection *injection, el_error *err)
{
    el_cluster *cluster = injection->cluster;
    el_fault *fault = fault_of(injection);
    if (!fault->pending) return EL_OK;
    if (fault->kind == EL_POISON_BATCH) return watch_poison(injection, fault, err);
    if (fault->kind == EL_FLAP_NODE) return watch_flapping(injection, fault, err);
    if (el_fault_is(fault->kind, EL_IN_CATCH_UP)) return watch_catch_up(injection, fault, err);
    if (lands_when_armed(fault)) return watch_order(injection, fault, err);
    if (lands_when_met(fault->kind)) {
        watch_lasting_order(cluster, fault);
    } else if (fault->kind == EL_WRONG_NEWCOMER) {
        fault->worker = el_orders_struck(cluster, 0);
        fault->pending = !fault->worker;
    } else if (fault->kind == EL_ETCD_KILL_LEADER) {
        fault->pending = !el_ensemble_leader(&cluster->etcd);
    } else {
        fault->pending = !el_damage_was_found(cluster->settings->work_dir, &injection->damaged);
    }
    return EL_OK;
}

static el_status withdraw_orders(const el_injection *injection, el_fault *fault, el_error *err)
{
    const el_cluster *cluster = injection->cluster;
    if (fault->kind == EL_STRAGGLER || fault->kind == EL_NO_MEMORY ||
        (fault->pending && fault->worker && lands_when_armed(fault))) {
        bool in_time;
        EL_TRY(el_order_withdraw(cluster, fault->worker, &in_time, err));
        fault->pending &= in_time;
    }
    EL_TRY(el_order_withdraw(cluster, EL_TO_ALL, NULL, err));
    return el_order_withdraw(cluster, injection->ordered_agent, NULL, err);
}

el_status el_injection_heal(el_injection *injection, el_error *err)
{
    el_cluster *cluster = injection->cluster;
    el_fault *fault = fault_of(injection);
    el_fault_kind kind = fault->kind;
    fault->healed_time = el_unix_seconds();
    EL_TRY(withdraw_orders(injection, fault, err));
    if (kind == EL_BLOCK_OUTPUT) cluster->agents[fault->node].console.blocked = false;
    if (kind == EL_FREEZE_NODE) return signal_node(cluster, fault->node, SIGCONT, err);
    if (kind == EL_FREEZE_ALL) return signal_nodes(cluster, SIGCONT, err);
    if (kind == EL_ETCD_PAUSE) return signal_etcd(cluster, SIGCONT, err);
    if (kind == EL_ETCD_KILL_LEADER) return el_ensemble_start(&cluster->etcd, err);
    if (kind == EL_DISK_FULL && el_is_child_of(fault->worker, cluster->agents[fault->node].pid))
        return limit_files(fault->worker, false, err);
    if (el_fault_is(kind, EL_CUTS))
        return el_namespaces_reconnect(cluster->network, cluster->agents[fault->node].host, err);
    return EL_OK;
}
