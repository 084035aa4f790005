/* Membership alone, for more nodes than could each keep a view. The state machine, the seating and
 * the blame are real. The agents around them are modelled: they share copies of etcd's contents,
 * which each sees late, and their verdicts come from the truth. */
#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"
#include "rendezvous/membership.h"
#include "sim.h"

#define ROUND_US (250 * MS)
#define SILENCE_US (600 * MS)
#define CALL_TIMEOUT_US (2 * SECOND)
#define PROGRESS_LIMIT_US (30 * SECOND)
enum { FIRST_PORT = 1, EAGER_NODES = 12, VICTIM_LIMIT = 6 };

typedef struct {
    el_node self;
    el_membership membership;
    el_verdict verdicts[EL_WATCH_LIMIT];
    const el_view *view;
    uint64_t known_changes; /* its view must be this new before it writes again */
    uint64_t busy_until_us;
    sim_fault fault; /* counts from `from_us` to `until_us` */
    uint64_t from_us, until_us;
} agent;

typedef struct {
    agent *writer;
    el_action action;
    el_node node;           /* to put or to remove */
    int64_t fence, swapped; /* the revisions that it compares */
} transaction;

static struct {
    agent *agents;
    el_view etcd;        /* `changes` is its revision */
    const el_view *copy; /* the latest */
    json_t *settings;
    int64_t number; /* of the last generation, even if etcd has forgotten it */
} crowd;

static bool suffers(const agent *a, sim_fault fault)
{
    return a->fault == fault && sim.now_us < a->until_us;
}

static agent *agent_at(const el_address *address)
{
    return &crowd.agents[address->port - FIRST_PORT];
}

static void start_agent(void *subject, uint64_t detail)
{
    agent *a = subject;
    int index = (int)(a - crowd.agents);
    el_seat *seat = sim_allocate(sizeof *seat);
    *seat = (el_seat){.worker = el_token_create(), .address.port = FIRST_PORT + index};
    el_format(seat->node, sizeof seat->node, "n%d", index);
    *a = (agent){.self = {.instance = el_token_create(),
                          .address = seat->address,
                          .workers = seat,
                          .worker_count = 1,
                          .settings = crowd.settings},
                 .membership = {.nodes = sim.range, .seed = sim_below(UINT64_MAX)},
                 .view = crowd.copy};
    el_copy(a->self.name, sizeof a->self.name, seat->node);
}

static int64_t registration(const el_view *view, const char *name)
{
    const el_node *node = el_view_node(view, name);
    return node ? node->created : 0;
}

static bool remove_key(const char *name)
{
    el_view *etcd = &crowd.etcd;
    const el_node *node = el_view_node(etcd, name);
    if (!node) return false;
    size_t at = (size_t)(node - etcd->nodes);
    memmove(etcd->nodes + at, node + 1, (--etcd->node_count - at) * sizeof *node);
    etcd->changes++;
    return true;
}

static void put_key(const el_node *node, int64_t created)
{
    el_view *etcd = &crowd.etcd;
    size_t at =
        created ? (size_t)(el_view_node(etcd, node->name) - etcd->nodes) : etcd->node_count++;
    etcd->changes++;
    etcd->nodes[at] = *node;
    etcd->nodes[at].created = created ? created : (int64_t)etcd->changes;
}

static void swap(const el_generation *next)
{
    TRACE("etcd has generation %" PRId64 " of %zu: %s", next->number, next->world, next->reason);
    if (next->number <= crowd.number)
        sim_fail("generation %" PRId64 " follows generation %" PRId64, next->number, crowd.number);
    bool has_holder = false;
    for (size_t i = 0; i < next->world; i++)
        has_holder |= agent_at(&next->seats[i].address)->self.holds_state;
    if (crowd.number > 0 && !has_holder) sim_fail("a generation drops every holder of state");
    crowd.number = next->number;
    crowd.etcd.generation = *next;
    crowd.etcd.generation_revision = (int64_t)++crowd.etcd.changes;
    sim.totals->generations++;
}

static void apply(void *subject, uint64_t detail)
{
    const transaction *t = subject;
    const el_view *etcd = &crowd.etcd;
    if (registration(etcd, t->writer->self.name) == t->fence) {
        if (t->action.kind == EL_ACT_PUBLISH) put_key(&t->node, t->fence);
        if (t->action.kind == EL_ACT_REMOVE && registration(etcd, t->node.name) == t->node.created)
            remove_key(t->node.name);
        if (t->action.kind == EL_ACT_PROPOSE && etcd->generation_revision == t->swapped)
            swap(&t->action.generation);
    }
    t->writer->known_changes = etcd->changes;
    t->writer->busy_until_us = 0;
}

static void *duplicate(const void *bytes, size_t count)
{
    return count > 0 ? memcpy(sim_allocate(count), bytes, count) : NULL;
}

static void send_to_etcd(agent *a, el_action *action)
{
    transaction *t = sim_allocate(sizeof *t);
    *t = (transaction){a, *action, action->kind == EL_ACT_REMOVE ? *action->node : a->self,
                       registration(a->view, a->self.name), a->view->generation_revision};
    t->action.generation.seats =
        duplicate(action->generation.seats, action->generation.world * sizeof(el_seat));
    el_generation_deinit(&action->generation);
    a->busy_until_us = sim.now_us + CALL_TIMEOUT_US;
    bool troubled = crowd.number > 0 && sim.now_us < sim.calm_us && sim_one_in(20);
    sim_fault fault = sim_one_in(2) ? FAULT_REQUEST_LOST : FAULT_REQUEST_LATE;
    if (troubled) sim_landed(fault, a->self.name);
    if (!troubled || fault == FAULT_REQUEST_LATE)
        sim_after(sim_below(troubled ? 2 * CALL_TIMEOUT_US : 20 * MS), apply, t, 0);
}

static bool is_silent(const agent *a, bool or_deaf)
{
    bool parted = suffers(a, FAULT_SPLIT) || suffers(a, FAULT_LASTING_CUT);
    return (parted || (!or_deaf && suffers(a, FAULT_NODE_PAUSED))) &&
           sim.now_us > a->from_us + SILENCE_US;
}

static void watch_peers(agent *a)
{
    const el_node *watched[EL_WATCH_LIMIT];
    size_t count = el_membership_watch_list(a->view, &a->self, watched);
    for (size_t i = 0; i < EL_WATCH_LIMIT; i++)
        a->verdicts[i].instance = a->verdicts[i].state = EL_PEER_UNKNOWN;
    for (size_t i = 0; i < count; i++) {
        const agent *peer = agent_at(&watched[i]->address);
        bool gone = suffers(peer, FAULT_NODE_KILLED) || peer->self.instance != watched[i]->instance;
        bool silent = peer != a && (is_silent(peer, false) || is_silent(a, true));
        a->verdicts[i].instance = watched[i]->instance;
        a->verdicts[i].created = watched[i]->created;
        a->verdicts[i].state = silent ? EL_PEER_SILENT : gone ? EL_PEER_GONE : EL_PEER_ALIVE;
    }
}

static void adopt(agent *a)
{
    const el_generation *generation = &a->view->generation;
    bool seated = el_generation_rank(generation, a->self.workers->worker) >= 0;
    a->self.seen_generation = EL_MAX(a->self.seen_generation, generation->number);
    a->self.version += seated && !a->self.holds_state;
    a->self.holds_state |= seated;
}

/* Planning is most of the cost, so a young node with nothing to say is often busy with a read. */
static bool can_write(const agent *a)
{
    if (sim.now_us < a->busy_until_us || a->view->changes < a->known_changes) return false;
    const el_node *own = el_membership_own_key(a->view, &a->self);
    bool eager = !own || own->version != a->self.version || own - a->view->nodes < EAGER_NODES;
    for (size_t i = 0; i < EL_WATCH_LIMIT; i++)
        eager |= a->verdicts[i].state == EL_PEER_GONE;
    return eager || sim_one_in(16);
}

static void step_agent(agent *a)
{
    static const el_ending no_ending;
    if (crowd.number == 0 || !sim_one_in(8)) a->view = crowd.copy;
    watch_peers(a);
    for (;;) {
        a->self.version +=
            el_membership_update_complaints(&a->membership, a->view, a->verdicts, &a->self);
        el_facts facts = {a->view, can_write(a), &a->self, a->verdicts, &no_ending, NULL, 0};
        el_action action = el_membership_step(&a->membership, &facts, sim.now_us / MS);
        if (action.kind == EL_ACT_NONE) return;
        if (action.kind == EL_ACT_ADOPT)
            adopt(a);
        else if (action.kind <= EL_ACT_PROPOSE)
            send_to_etcd(a, &action);
        else if (action.kind != EL_ACT_EVICTED)
            sim_fail("%s is told to stop", a->self.name);
    }
}

static void copy_etcd(void)
{
    if (crowd.copy && crowd.copy->changes == crowd.etcd.changes) return;
    el_view *copy = duplicate(&crowd.etcd, sizeof *copy);
    copy->nodes = duplicate(copy->nodes, copy->node_count * sizeof *copy->nodes);
    crowd.copy = copy;
}

static void play_round(void *subject, uint64_t detail)
{
    copy_etcd();
    for (agent *a = crowd.agents; a < crowd.agents + sim.node_count; a++)
        if (!suffers(a, FAULT_NODE_KILLED) && !suffers(a, FAULT_NODE_PAUSED)) step_agent(a);
    sim_after(ROUND_US, play_round, NULL, 0);
}

/* The oldest nodes are struck more often, since it is they who propose. */
static void strike(void *subject, uint64_t fault)
{
    agent *a = &crowd.agents[sim_below(sim_one_in(3) ? EAGER_NODES : sim.node_count)];
    if (sim.now_us < a->until_us) return;
    sim_landed((sim_fault)fault, fault == FAULT_ETCD_EMPTIED ? "all" : a->self.name);
    if (fault == FAULT_ETCD_EMPTIED) {
        crowd.etcd = (el_view){.nodes = crowd.etcd.nodes, .changes = crowd.etcd.changes + 1};
    } else if (fault == FAULT_LEASE_EXPIRED) {
        remove_key(a->self.name);
    } else {
        uint64_t duration_us = sim_between(SECOND, 3 * SECOND);
        a->fault = (sim_fault)fault;
        a->from_us = sim.now_us;
        a->until_us = fault == FAULT_LASTING_CUT ? NEVER : sim.now_us + duration_us;
        if (fault == FAULT_NODE_KILLED) sim_after(duration_us, start_agent, a, 0);
    }
}

/* Whether every node has taken on one generation, of as many as can train together. */
static bool has_settled(void)
{
    const el_generation *generation = &crowd.etcd.generation;
    size_t able = 0;
    for (const agent *a = crowd.agents; a < crowd.agents + sim.node_count; a++) {
        if (a->membership.adopted != generation->token) return false;
        able += !suffers(a, FAULT_LASTING_CUT);
    }
    for (const el_seat *seat = generation->seats; seat < generation->seats + generation->world;
         seat++) {
        const agent *a = agent_at(&seat->address);
        if (a->self.workers->worker != seat->worker || suffers(a, FAULT_LASTING_CUT)) return false;
    }
    return generation->world == EL_MIN(able, (size_t)sim.range.max);
}

static void settle(void)
{
    do {
        if (sim.now_us > sim.calm_us + PROGRESS_LIMIT_US)
            sim_fail("no progress: the membership does not settle");
        for (uint64_t until_us = sim.now_us + ROUND_US; sim.now_us < until_us;)
            EL_ASSERT(sim_advance());
    } while (sim.now_us < sim.calm_us || !has_settled());
    TRACE("%zu nodes have settled on generation %" PRId64, sim.node_count, crowd.number);
}

void sim_crowd_run(void)
{
    static const sim_fault kinds[] = {FAULT_NODE_KILLED, FAULT_NODE_PAUSED, FAULT_SPLIT,
                                      FAULT_LEASE_EXPIRED};
    int64_t count = (int64_t)sim.node_count;
    sim.range = (el_range){count / 2, count - (int64_t)sim_below(VICTIM_LIMIT)};
    memset(&crowd, 0, sizeof crowd);
    crowd.agents = sim_allocate(sim.node_count * sizeof *crowd.agents);
    crowd.etcd.nodes = sim_allocate(sim.node_count * sizeof *crowd.etcd.nodes);
    crowd.settings = sim_keep(json_object());
    copy_etcd();
    for (size_t i = 0; i < sim.node_count; i++)
        start_agent(&crowd.agents[i], 0);
    play_round(NULL, 0);
    settle();

    for (uint64_t i = sim_between(2, VICTIM_LIMIT); i > 0; i--)
        sim_after(sim_below(SECOND), strike, NULL, kinds[sim_below(EL_COUNT(kinds))]);
    if (sim_one_in(2)) sim_after(sim_below(SECOND), strike, NULL, FAULT_LASTING_CUT);
    if (sim_one_in(3)) sim_after(sim_below(SECOND), strike, NULL, FAULT_ETCD_EMPTIED);
    sim.calm_us = sim.now_us + 4 * SECOND;
    settle();
    sim.totals->crowds++;
}
