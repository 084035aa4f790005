#include "rendezvous/membership.h"

#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "rendezvous/blame.h"
#include "rendezvous/seating.h"

enum {
    TURN_MS = 150,    /* the oldest node proposes at once, and each next one this much later */
    SINGLE_TURNS = 8, /* after these, each turn is for twice as many nodes as the last */
    BREAK_REPORT_MS = 500,
    ANSWER_MS = 300, /* for all complaints about one cut, and the answers to them, to arrive */
    /* When etcd is emptied or every lease runs out, live nodes need this long to register again. */
    SETTLE_MS = 3000,
    /* A node that is evicted again and again waits ever longer, so that the rest get work done. */
    BACKOFF_MS = 250,
    BACKOFF_DOUBLINGS = 6,
    FORGIVEN_AFTER_MS = 60000,
    GATHER_LIMIT = 5, /* times `gather_ms`, however many keep coming */
};

static el_action act(el_action_kind kind, const el_node *node, const char *why)
{
    return (el_action){.kind = kind, .node = node, .why = why};
}

static el_action nothing(void)
{
    return act(EL_ACT_NONE, NULL, NULL);
}

const el_node *el_membership_own_key(const el_view *view, const el_node *self)
{
    const el_node *node = el_view_node(view, self->name);
    return node && node->instance == self->instance ? node : NULL;
}

static const el_node *objector(const el_view *view, const el_node *self)
{
    const el_node *authority = el_seating_authority(view);
    bool objects =
        authority && self->settings && !el_json_agree(authority->settings, self->settings);
    return objects ? authority : NULL;
}

static const el_node *find_instance(const el_view *view, el_token instance)
{
    for (size_t i = 0; i < view->node_count; i++)
        if (view->nodes[i].instance == instance) return &view->nodes[i];
    return NULL;
}

typedef struct {
    const el_node *own;
    const el_node **nodes;
    size_t count;
} watch_list;

static void watch(watch_list *list, const el_node *node)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->nodes[i] == node) return;
    if (node && node != list->own && list->count < EL_WATCH_LIMIT)
        list->nodes[list->count++] = node;
}

/* A link that is cut would otherwise stop the group with nobody to notice. */
static void watch_links(watch_list *list, const el_view *view)
{
    const el_generation *generation = &view->generation;
    for (size_t rank = 0; rank < generation->world; rank++) {
        if (!el_same(generation->seats[rank].node, list->own->name)) continue;
        watch(list, el_view_node(view, generation->seats[(rank + 1) % generation->world].node));
        if (rank > 0) watch(list, el_view_node(view, generation->seats[el_parent_rank(rank)].node));
    }
}

size_t el_membership_watch_list(const el_view *view, const el_node *self,
                                const el_node *out[EL_WATCH_LIMIT])
{
    const el_node *own = el_membership_own_key(view, self);
    watch_list list = {own, out, 0};
    watch(&list, own ? objector(view, self) : el_view_node(view, self->name));
    if (!own) return list.count;
    for (size_t i = 1; i <= EL_NEIGHBOURS; i++)
        watch(&list, &view->nodes[((size_t)(own - view->nodes) + i) % view->node_count]);
    for (size_t i = 0; i < self->unreachable_count; i++)
        watch(&list, find_instance(view, self->unreachable[i]));
    watch_links(&list, view);
    return list.count;
}

/* The registration that a verdict is about, if it is still there. */
static const el_node *subject_of(const el_view *view, const el_verdict *verdict)
{
    const el_node *node = find_instance(view, verdict->instance);
    return node && node->created == verdict->created ? node : NULL;
}

static bool is_shunned(const el_node *node, const el_node *self)
{
    for (size_t i = 0; i < EL_SHUN_LIMIT; i++)
        for (size_t w = 0; self->shunned[i] != 0 && w < node->worker_count; w++)
            if (node->workers[w].worker == self->shunned[i]) return true;
    return false;
}

/* Returns the new count. A node that is silent too comes twice, and is one complaint all the same.
 */
static size_t add_shunned(const el_view *view, const el_node *self, el_token *unreachable,
                          size_t count)
{
    el_token any = 0;
    for (size_t i = 0; i < EL_SHUN_LIMIT; i++)
        any |= self->shunned[i];
    for (size_t i = 0; any && i < view->node_count && count < EL_COMPLAINT_LIMIT; i++)
        if (view->nodes[i].instance != self->instance && is_shunned(&view->nodes[i], self))
            unreachable[count++] = view->nodes[i].instance;
    return count;
}

/* A node that freezes may leave its answer to an earlier complaint in its key. */
static void number_complaint(const el_view *view, el_node *self, el_token instance)
{
    if (el_blame_accuses(self, instance)) return;
    self->complaint = EL_MAX(self->complaint, find_instance(view, instance)->contests) + 1;
}

bool el_membership_update_complaints(const el_membership *m, const el_view *view,
                                     const el_verdict *verdicts, el_node *self)
{
    el_token unreachable[EL_COMPLAINT_LIMIT];
    size_t count = 0;
    for (size_t i = 0; i < EL_WATCH_LIMIT && count < EL_COMPLAINT_LIMIT; i++) {
        if (verdicts[i].state < EL_PEER_SILENT) continue;
        const el_node *node = subject_of(view, &verdicts[i]);
        if (node && (verdicts[i].state == EL_PEER_SILENT || node->survivor))
            unreachable[count++] = node->instance;
    }
    count = add_shunned(view, self, unreachable, count);
    for (size_t i = 0; i < count; i++)
        number_complaint(view, self, unreachable[i]);
    int64_t contests = el_blame_latest_complaint(view, self->instance);
    if (self->has_just_woken) contests = EL_MIN(contests, self->contests);
    bool changed = count != self->unreachable_count || contests != self->contests ||
                   m->survivor != self->survivor ||
                   memcmp(unreachable, self->unreachable, count * sizeof *unreachable) != 0;
    memcpy(self->unreachable, unreachable, count * sizeof *unreachable);
    self->unreachable_count = count;
    self->contests = contests;
    self->survivor = m->survivor;
    return changed;
}

static const el_verdict *verdict_on(const el_facts *facts, const el_node *node)
{
    static const el_verdict unknown = {.state = EL_PEER_UNKNOWN};
    for (size_t i = 0; i < EL_WATCH_LIMIT; i++)
        if (facts->verdicts[i].instance == node->instance &&
            facts->verdicts[i].created == node->created)
            return &facts->verdicts[i];
    return &unknown;
}

/* An ending from before we came is an earlier run's. A node that has no worker ready yet may have
 * come to train further than the run that just finished; its worker will ask the manifest. So will
 * one whose settings differ, or have not been compared, when the job ends. */
static bool notice_ending(el_membership *m, const el_facts *facts)
{
    const el_ending *ending = &facts->view->ending;
    bool is_new = m->started && ending->token != 0 && ending->token != m->known_ending;
    m->started = true;
    if (el_seating_authority(facts->view))
        m->agrees = facts->self->settings && !objector(facts->view, facts->self);
    m->known_ending = ending->token;
    if (!is_new || m->ended) return false;
    m->ended = ending->failed || (facts->self->settings && m->agrees);
    return m->ended;
}

static el_action notice_eviction(el_membership *m, const el_facts *facts, uint64_t now_ms)
{
    const el_departure *departure = el_view_departure(facts->view, facts->self->name);
    if (now_ms - m->evicted_ms > FORGIVEN_AFTER_MS) m->recent_evictions = 0;
    m->registered = false;
    m->recent_evictions += departure != NULL;
    m->survivor |= departure != NULL;
    m->evicted_ms = now_ms;
    return act(EL_ACT_EVICTED, NULL, departure ? departure->farewell.text : "lost its key in etcd");
}

static el_action enter(const el_membership *m, const el_facts *facts, uint64_t now_ms)
{
    const el_node *holder = el_view_node(facts->view, facts->self->name);
    if (holder) {
        const el_verdict *verdict = verdict_on(facts, holder);
        if (verdict->state == EL_PEER_ALIVE) return act(EL_ACT_NAME_TAKEN, holder, NULL);
        if (verdict->state != EL_PEER_UNKNOWN) return act(EL_ACT_REMOVE, holder, verdict->why);
        return nothing();
    }
    if (m->recent_evictions > 1) {
        uint64_t pause_ms = (uint64_t)BACKOFF_MS
                            << EL_MIN(m->recent_evictions - 2, BACKOFF_DOUBLINGS);
        if (now_ms < m->evicted_ms + pause_ms) return nothing();
    }
    return act(EL_ACT_PUBLISH, NULL, NULL);
}

/* Whether members may be missing only because etcd forgot them. A group keeps training through
 * that, so there is no hurry to drop anyone. */
static bool is_unsettled(const el_facts *facts)
{
    const el_view *view = facts->view;
    bool forgot = facts->self->seen_generation > 0;
    for (size_t i = 0; view->generation.token == 0 && i < view->node_count; i++)
        forgot |= view->nodes[i].seen_generation > 0;
    if (view->generation.token == 0) return forgot;
    if (!facts->self->holds_state) return false;
    for (size_t i = 0; i < view->generation.world; i++) {
        const char *name = view->generation.seats[i].node;
        if (!el_view_node(view, name) && !el_view_departure(view, name)) return true;
    }
    return false;
}

/* Nodes that are complained about may be frozen, so nobody waits for them. */
static uint64_t turn_of(const el_view *view, const el_node *own)
{
    uint64_t turn = 0;
    const el_node *older = view->nodes;
    for (; older < own && turn < SINGLE_TURNS; older++)
        turn += !el_blame_is_accused(view, older->instance);
    for (size_t beyond = (size_t)(own - older); beyond > 0; beyond /= 2)
        turn++;
    return turn;
}

bool el_membership_should_report_break(const el_membership *m, const el_view *view,
                                       const el_node *self, uint64_t waited_ms)
{
    const el_node *own = el_membership_own_key(view, self);
    if (!own || m->change_wanted || waited_ms < BREAK_REPORT_MS) return false;
    return waited_ms >= BREAK_REPORT_MS + turn_of(view, own) * TURN_MS;
}

static bool is_due(const el_membership *m, uint64_t now_ms)
{
    return m->change_wanted && now_ms >= m->change_wanted_ms + m->change_delay_ms;
}

/* Where each generation costs a restart, nodes that come close together should share one. */
static void gather(el_membership *m, const el_facts *facts, const el_generation *next,
                   uint64_t now_ms)
{
    if (facts->gather_ms == 0 || (int64_t)el_generation_nodes(next) >= m->nodes.max ||
        !el_seating_only_grows(facts->view, next))
        m->gather_delay_ms = 0;
    else if (next->world > m->change_world)
        m->gather_delay_ms = EL_MIN(now_ms - m->change_wanted_ms + facts->gather_ms,
                                    GATHER_LIMIT * facts->gather_ms);
    m->change_world = next->world;
}

static el_action propose(el_membership *m, const el_facts *facts, const el_node *own,
                         uint64_t now_ms)
{
    const el_view *view = facts->view;
    if (view->changes == m->planned_changes && !is_due(m, now_ms)) return nothing();
    el_action action = act(EL_ACT_PROPOSE, NULL, NULL);
    if (!el_seating_plan(view, m->nodes, &action.generation))
        return act(EL_ACT_OUT_OF_MEMORY, NULL, NULL);
    if (!m->change_wanted || m->change_from != view->generation.token) {
        m->change_wanted_ms = now_ms;
        m->change_world = 0;
    }
    gather(m, facts, &action.generation, now_ms);
    m->planned_changes = view->changes;
    m->change_wanted = action.generation.world > 0;
    m->change_from = view->generation.token;
    if (m->change_wanted)
        m->change_delay_ms = turn_of(view, own) * TURN_MS + (is_unsettled(facts) ? SETTLE_MS : 0) +
                             (el_seating_bars_a_member(view) ? ANSWER_MS : 0) + m->gather_delay_ms;
    if (!is_due(m, now_ms)) {
        el_generation_deinit(&action.generation);
        return nothing();
    }
    action.generation.number = EL_MAX(action.generation.number, facts->self->seen_generation + 1);
    action.generation.token = (el_token)(el_random(m->seed, m->proposals++) >> 11 | 1);
    return action;
}

static el_action take_part(el_membership *m, const el_facts *facts, const el_node *own,
                           uint64_t now_ms)
{
    const el_view *view = facts->view;
    if (own->version != facts->self->version) return act(EL_ACT_PUBLISH, own, NULL);
    for (const el_verdict *verdict = facts->verdicts; verdict < facts->verdicts + EL_WATCH_LIMIT;
         verdict++) {
        const el_node *node = verdict->state == EL_PEER_GONE ? subject_of(view, verdict) : NULL;
        if (node && !node->survivor) return act(EL_ACT_REMOVE, node, verdict->why);
    }
    /* The key of a dead run is no reason to refuse anybody. */
    const el_node *authority = objector(view, facts->self);
    if (authority && verdict_on(facts, authority)->state == EL_PEER_ALIVE)
        return act(EL_ACT_OTHER_SETTINGS, authority, NULL);
    return propose(m, facts, own, now_ms);
}

/* An agent that is going removes nobody else. */
el_farewell el_membership_farewell(const el_action *removal, const el_facts *facts)
{
    EL_ASSERT(removal->kind == EL_ACT_REMOVE);
    return facts->farewell ? *facts->farewell
                           : el_farewell_of(EL_DEPARTURE_LOST, "%s", removal->why);
}

el_action el_membership_step(el_membership *m, const el_facts *facts, uint64_t now_ms)
{
    const el_view *view = facts->view;
    const el_node *own = el_membership_own_key(view, facts->self);
    if (notice_ending(m, facts)) return act(EL_ACT_END, NULL, NULL);
    if (!m->ended && view->generation.token != 0 && view->generation.token != m->adopted) {
        m->adopted = view->generation.token;
        return act(EL_ACT_ADOPT, NULL, NULL);
    }
    if (!own && m->registered && !facts->farewell) return notice_eviction(m, facts, now_ms);
    m->registered = own != NULL;
    if (!facts->can_write) return nothing();

    /* The end is recorded first, or the others would take our going for a fault. */
    if (facts->ending->token != 0 && !m->ended && own) return act(EL_ACT_RECORD_END, NULL, NULL);
    if (facts->farewell) return act(own ? EL_ACT_REMOVE : EL_ACT_GONE, own, NULL);
    if (m->ended) return nothing();
    return own ? take_part(m, facts, own, now_ms) : enter(m, facts, now_ms);
}
