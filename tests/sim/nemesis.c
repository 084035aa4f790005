/* The faults of one seed: which, when, and on whom. */
#include <signal.h>
#include <string.h>

#include "sim.h"

#define FAULT_TEXT(name, text) text,

enum { FAULTS_IN_A_SEED = 6, KINDS_IN_A_SEED = 4 };

const char *sim_fault_name(sim_fault fault)
{
    static const char *const names[] = {SIM_FAULTS(FAULT_TEXT)};
    return names[fault];
}

void sim_landed(sim_fault fault, const char *where)
{
    TRACE("FAULT %s: %s", sim_fault_name(fault), where);
    sim.totals->faults[fault]++;
    sim.held_up |= (fault >= FAULT_HUNG_AT_POINT && fault <= FAULT_BYTES_LATE) ||
                   fault == FAULT_POWER_LOST || fault == FAULT_LASTING_CUT ||
                   fault == FAULT_POISON_HANGS || fault == FAULT_FLAPPING;
}

void sim_calm_from(uint64_t at_us)
{
    sim.calm_us = EL_MAX(sim.calm_us, at_us);
    sim.calm_generations = 0;
}

static bool is_drawn(sim_fault fault)
{
    return sim.now_us < sim.window_until_us[fault] &&
           sim_one_in(fault == FAULT_BYTES_LATE ? 30 : 4);
}

bool sim_strikes(sim_fault fault, size_t node)
{
    if (!is_drawn(fault)) return false;
    sim.nodes[node].disturbed |= fault >= FAULT_REQUEST_LOST && fault <= FAULT_EVENT_DOUBLED;
    sim_landed(fault, sim.nodes[node].name);
    return true;
}

/* Most are near the heartbeat timeout, and a few outlast a lease. */
static uint64_t draw_duration(void)
{
    uint64_t duration_us =
        sim_one_in(30) ? sim_between(9 * SECOND, 13 * SECOND) : sim_between(50 * MS, 2500 * MS);
    sim.calm_us = EL_MAX(sim.calm_us, sim.now_us + duration_us);
    return duration_us;
}

/* With an `until_us` of NEVER it stays until the job is finished. */
static void cut(size_t from, size_t to, uint64_t until_us)
{
    if (from == to) return;
    if (until_us == NEVER)
        sim.cut_for_good[from][to] = true;
    else
        sim.cut_until_us[from][to] = EL_MAX(sim.cut_until_us[from][to], until_us);
    sim.nodes[from].disturbed = true;
    if (to == SIM_ETCD) return;
    sim.nodes[to].disturbed = true;
    TRACE("nothing passes from %s to %s", sim.nodes[from].name, sim.nodes[to].name);
}

/* Parts `side` nodes, from `first` on, from the others or from one of them. */
static void part(sim_fault fault, size_t first, size_t side, uint64_t until_us)
{
    size_t count = sim.node_count;
    size_t only = sim_between(side, count - 1);
    bool outwards = fault != FAULT_ONE_WAY || sim_one_in(2);
    bool inwards = fault != FAULT_ONE_WAY || !outwards;
    for (size_t i = 0; i < (fault == FAULT_LINK_CUT ? 1 : side); i++) {
        for (size_t j = side; j < count; j++) {
            if (fault == FAULT_LINK_CUT && j != only) continue;
            if (outwards) cut((first + i) % count, (first + j) % count, until_us);
            if (inwards) cut((first + j) % count, (first + i) % count, until_us);
        }
    }
}

/* Rather than drop the last holder, a job waits, and then the larger side owes no progress. */
static void review_partition(void *subject, uint64_t detail)
{
    if (sim.finished || !sim_is_state_aside()) {
        sim_after(5 * SECOND, review_partition, NULL, 0);
        return;
    }
    TRACE("the partition mends, as the newest state is on its smaller side alone");
    memset(sim.cut_for_good, 0, sizeof sim.cut_for_good);
    sim.calm_us = EL_MAX(sim.calm_us, sim.now_us);
}

static void part_for_good(size_t first)
{
    size_t spare = sim.node_count - (size_t)sim.range.min;
    size_t side = sim_between(1, EL_MIN(spare, sim.node_count / 2));
    for (size_t i = 0; i < side; i++)
        sim.nodes[(first + i) % sim.node_count].aside = true;
    part((sim_fault)sim_between(FAULT_SPLIT, FAULT_LINK_CUT), first, side, NEVER);
    sim_after(10 * SECOND, review_partition, NULL, 0);
}

static sim_process *draw_worker(const sim_node *node)
{
    sim_process *chosen = NULL;
    uint64_t seen = 0;
    for (sim_process *p = sim.processes; p; p = p->next)
        if (p->node == node && !p->is_agent && !p->dead && sim_one_in(++seen)) chosen = p;
    return chosen;
}

static void pause_node(sim_fault fault, sim_node *node, const sim_process *worker)
{
    uint64_t until_us = sim.now_us + draw_duration();
    node->disturbed |= fault != FAULT_WORKER_PAUSED;
    for (sim_process *p = sim.processes; p; p = p->next) {
        if (p->node != node || (fault == FAULT_AGENT_PAUSED && !p->is_agent) ||
            (fault == FAULT_WORKER_PAUSED && p != worker))
            continue;
        p->paused_until_us = EL_MAX(p->paused_until_us, until_us);
        p->struck |= fault == FAULT_WORKER_PAUSED;
    }
}

void sim_pause_node(sim_node *node, uint64_t for_us)
{
    node->disturbed = sim.held_up = true;
    sim_calm_from(sim.now_us + for_us);
    for (sim_process *p = sim.processes; p; p = p->next)
        if (p->node == node) p->paused_until_us = EL_MAX(p->paused_until_us, sim.now_us + for_us);
}

static void kill_node(sim_node *node, bool silently)
{
    uint64_t down_us = draw_duration();
    for (size_t i = 0; silently && i < sim.node_count; i++)
        if (i != node->index) sim.cut_until_us[node->index][i] = sim.now_us + down_us;
    sim_node_start(node, down_us);
    sim_process_end(node->agent, SIGKILL);
}

static void stop_etcd(bool emptied)
{
    uint64_t until_us = sim.now_us + draw_duration();
    for (size_t i = 0; i < sim.node_count; i++)
        sim.cut_until_us[i][SIM_ETCD] = EL_MAX(sim.cut_until_us[i][SIM_ETCD], until_us);
    sim.etcd_was_away = true;
    if (emptied || sim_one_in(2)) sim_gateway_hang_up();
    if (emptied) sim_store_empty();
}

/* A stall outlasts the hang timeout as often as not. */
static void trouble_store(sim_fault fault, sim_disk *disk)
{
    uint64_t until_us = sim.now_us + draw_duration() * (fault == FAULT_STORE_FAILING ? 1 : 2);
    uint64_t *trouble = &disk->until_us[fault - FAULT_STORE_SLOW];
    *trouble = EL_MAX(*trouble, until_us);
    sim.calm_us = EL_MAX(sim.calm_us, until_us);
    sim.store_troubled = true;
}

/* It outlasts every wait for a save that training can do without. */
static void freeze_store(sim_disk *disk)
{
    uint64_t until_us = sim.now_us + sim_between(25 * SECOND, 35 * SECOND);
    disk->until_us[DISK_STALLED] = EL_MAX(disk->until_us[DISK_STALLED], until_us);
    sim_calm_from(until_us);
    sim.store_troubled = true;
}

/* For one node or all, and as often as not for good. */
static void deprive(sim_fault fault, const sim_node *first)
{
    uint64_t until_us = sim_one_in(2) ? NEVER : sim.now_us + draw_duration();
    size_t count = sim_one_in(2) ? 1 : sim.node_count;
    for (size_t i = 0; i < count; i++) {
        sim_node *node = &sim.nodes[(first->index + i) % sim.node_count];
        *(fault == FAULT_NO_MEMORY ? &node->short_until_us : &node->blocked_until_us) = until_us;
    }
}

static void kill_all(void)
{
    for (sim_node *node = sim.nodes; node < sim.nodes + sim.node_count; node++)
        if (node->agent && !node->agent->dead) kill_node(node, false);
}

void sim_arm(sim_fault fault, el_point point)
{
    sim.window_until_us[fault] = sim.now_us + draw_duration();
    sim.armed_point[fault] = point;
}

/* learners.c arms the points of a catch-up, which a window would seldom meet by chance. */
static bool is_worth_arming(el_point point)
{
    if (point == EL_POINT_BUCKET_SUMMED) return *sim.bucket_bytes;
    if (point == EL_POINT_SUMS_RESENT) return sim.narrow;
    return point != EL_POINT_CATCHING_UP && point != EL_POINT_REPLAYING;
}

static void open_window(sim_fault fault)
{
    el_point point;
    do
        point = (el_point)sim_below(EL_POINT_SAVE_PRUNING + 1);
    while (!is_worth_arming(point));
    sim_arm(fault, point);
}

/* Returns whether it landed. Some faults only open a window, and land later. */
static bool inflict(sim_fault fault, sim_node *node)
{
    sim_process *worker = draw_worker(node);
    if (fault == FAULT_WORKER_KILLED) {
        if (worker) sim_process_end(worker, SIGKILL);
        return worker != NULL;
    }
    if (fault == FAULT_CONNECTION_RESET)
        return sim_network_reset_one(worker && !sim_one_in(4) ? worker : node->agent);
    if (fault == FAULT_LEASE_EXPIRED) {
        node->disturbed = true;
        return sim_store_expire_lease(node->index);
    }
    if (fault == FAULT_JOB_STOPPED) return sim_operator_stop();
    if (fault >= FAULT_STORE_SLOW && fault <= FAULT_STORE_FAILING) {
        trouble_store(fault, node->disk);
        return false;
    }
    if (fault == FAULT_NO_MEMORY || fault == FAULT_OUTPUT_BLOCKED) {
        deprive(fault, node);
        return false;
    }
    if (fault == FAULT_ALL_KILLED) {
        kill_all();
    } else if (fault == FAULT_STORE_FROZEN) {
        freeze_store(node->disk);
    } else if (fault == FAULT_NODE_KILLED || fault == FAULT_POWER_LOST) {
        kill_node(node, fault == FAULT_POWER_LOST);
    } else if (fault == FAULT_NODE_DRAINED) {
        node->agent->signal = SIGTERM;
        node->agent->struck = true;
        sim_fiber_wake(node->agent->main);
    } else if (fault >= FAULT_NODE_PAUSED && fault <= FAULT_WORKER_PAUSED) {
        pause_node(fault, node, worker);
        return worker || fault != FAULT_WORKER_PAUSED;
    } else if (fault >= FAULT_SPLIT && fault <= FAULT_LINK_CUT) {
        part(fault, node->index, sim_between(1, sim.node_count / 2), sim.now_us + draw_duration());
    } else if (fault == FAULT_LASTING_CUT) {
        part_for_good(node->index);
    } else if (fault == FAULT_ETCD_AWAY || fault == FAULT_ETCD_EMPTIED) {
        stop_etcd(fault == FAULT_ETCD_EMPTIED);
    } else if (fault == FAULT_ETCD_CUT) {
        cut(node->index, SIM_ETCD, sim.now_us + draw_duration());
    } else {
        open_window(fault);
        return false;
    }
    return true;
}

static void strike(void *subject, uint64_t fault)
{
    sim_node *node = subject ? subject : &sim.nodes[sim_below(sim.node_count)];
    if (node->agent && !node->agent->dead && inflict((sim_fault)fault, node))
        sim_landed((sim_fault)fault, node->name);
}

void sim_strike(sim_fault fault, sim_node *node, uint64_t delay_us)
{
    sim_after(delay_us, strike, node, fault);
    sim_calm_from(sim.now_us + delay_us);
}

void sim_empty_etcd(void)
{
    stop_etcd(true);
}

void sim_drain(sim_node *node)
{
    if (node->agent && !node->agent->dead) (void)inflict(FAULT_NODE_DRAINED, node);
}

static void drain_all(void *subject, uint64_t detail)
{
    for (sim_node *node = sim.nodes; node < sim.nodes + sim.node_count; node++)
        sim_drain(node);
}

void sim_drain_soon(void)
{
    sim_after(sim_below(SECOND), sim_one_in(2) ? drain_all : strike, NULL, FAULT_NODE_DRAINED);
}

/* A seed has few kinds, so that each meets itself, and many faults follow another closely, so that
 * they land in its recovery. */
void sim_nemesis_plan(sim_fault focus)
{
    uint64_t job_us = sim.epochs * (sim.steps_per_epoch + 1) * sim.step_us + 500 * MS;
    uint64_t kinds[KINDS_IN_A_SEED];
    uint64_t kind_count = sim_between(1, KINDS_IN_A_SEED);
    for (size_t i = 0; i < KINDS_IN_A_SEED; i++)
        kinds[i] = sim_below(i == 1 ? FAULT_NODE_PAUSED : FAULT_LASTING_CUT);
    if (focus < FAULT_LASTING_CUT) kinds[0] = focus;
    uint64_t at_us = sim_below(job_us);
    for (uint64_t count = sim_between(1, FAULTS_IN_A_SEED); count > 0; count--) {
        sim_after(at_us, strike, NULL, kinds[sim_below(kind_count)]);
        sim.calm_us = EL_MAX(sim.calm_us, at_us);
        at_us = sim_one_in(3) ? sim_below(job_us)
                              : at_us + sim_below(sim_one_in(2) ? 20 * MS : 1000 * MS);
    }
    if ((size_t)sim.range.min < sim.node_count && sim.replicas == 0 &&
        (sim_one_in(6) || focus == FAULT_LASTING_CUT))
        sim_after(sim_below(job_us), strike, NULL, FAULT_LASTING_CUT);
    if (sim_one_in(6)) sim_after(sim_below(job_us), strike, NULL, FAULT_BIT_FLIPPED);
    if (sim_one_in(60) || focus == FAULT_STORE_FROZEN)
        sim_after(sim_below(job_us), strike, NULL, FAULT_STORE_FROZEN);
}

static bool is_due(sim_fault fault, el_point point)
{
    if (point != sim.armed_point[fault] || !is_drawn(fault)) return false;
    TRACE("is at %s", el_point_name(point));
    sim.window_until_us[fault] = 0;
    /* A reset lands only if there is a connection. */
    if (fault != FAULT_RESET_AT_POINT) sim_landed(fault, sim.self->node->name);
    return true;
}

void sim_flip(sim_process *worker, uint64_t bit)
{
    sim.flipped = true;
    worker->flipped_in_replay = sim_is_replaying(worker);
    worker->weights.words[bit / 64] ^= UINT64_C(1) << bit % 64;
}

/* There is one flip in a seed, as more could leave the sound replicas without a majority. */
bool sim_may_flip(const sim_process *worker)
{
    return !sim.flipped && worker->job->group.links.world > 1 && !sim_has_only_learners(worker);
}

void sim_flip_any_bit(sim_process *worker)
{
    sim_landed(FAULT_BIT_FLIPPED, worker->node->name);
    sim_flip(worker, sim_below(8 * sizeof worker->weights));
    /* A repair is short, so chance alone would seldom put a fault into one. */
    sim_fault next = (sim_fault)sim_between(FAULT_KILLED_AT_POINT, FAULT_RESET_AT_POINT);
    if (sim_one_in(3)) return;
    open_window(next);
    if (sim_one_in(2)) sim.armed_point[next] = EL_POINT_RECOVERY_COMPARED;
}

void sim_tempt_flip(void)
{
    if (sim_may_flip(sim.self) && is_drawn(FAULT_BIT_FLIPPED)) sim_flip_any_bit(sim.self);
}

/* No agent can tell a saver that hangs from a store that stalls, or a worker that is not ready from
 * one that is slow to start. So those hangs end. */
static void hang_at(sim_process *worker, el_point point)
{
    bool saves = sim_fiber_self() != worker->main && point != EL_POINT_BUCKET_SUMMED &&
                 point != EL_POINT_RECOVERY_COPYING;
    bool lasts = !saves && point != EL_POINT_WORKER_READY;
    worker->struck |= lasts;
    worker->stuck |= lasts;
    sim.store_troubled |= saves;
    sim_sleep(lasts ? 3600 * SECOND : draw_duration());
}

FAKE(el_fault_action, el_fault_point, (el_point point))
{
    sim_process *self = sim.self;
    if (point == EL_POINT_RECOVERY_CONNECTED) sim_check_connected(self);
    if (point == EL_POINT_SUMS_RESENT) sim_landed(FAULT_SUM_RESENT, self->node->name);
    if (point == EL_POINT_RECOVERY_COPYING) sim_sleep(sim.piece_us);
    if (sim.scripted)
        sim_script_pass(el_point_name(point));
    else
        sim_learners_pass(point);
    if (is_due(FAULT_KILLED_AT_POINT, point)) {
        if (sim_one_in(2)) kill_node(self->node, sim_one_in(2));
        sim_process_end(self, SIGKILL);
    }
    if (is_due(FAULT_HUNG_AT_POINT, point)) hang_at(self, point);
    if (is_due(FAULT_PAUSED_AT_POINT, point)) {
        pause_node(FAULT_NODE_PAUSED, self->node, NULL);
        sim_sleep(1);
    }
    if (is_due(FAULT_RESET_AT_POINT, point) && sim_network_reset_one(self))
        sim_landed(FAULT_RESET_AT_POINT, self->node->name);
    if (point != EL_POINT_COPY_ALLOCATING || sim.now_us >= self->node->short_until_us)
        return EL_NO_FAULT;
    sim_landed(self->job->catch_up.transfer.senders ? FAULT_NO_SHARE : FAULT_NO_MEMORY,
               self->node->name);
    return EL_FAIL_CALL;
}
