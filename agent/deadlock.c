#include "agent/deadlock.h"

#include <inttypes.h>

#include "common/base/log.h"
#include "common/base/text.h"

enum {
    LIMIT_MS = 60000,
    FRESH_MS = 1500,         /* a worker that still waits has said so again by then */
    SILENCE_LIMIT_MS = 5000, /* for the generation that a silent member should bring about */
    DEADLOCK_LIMIT = 3,
    REFUSAL_LIMIT = 3,
    SHUN_DOUBLINGS = 6,
};

/* How long a step takes does not matter, as no rank is computing. A cut that the heartbeats can see
 * is left to them. */
void el_deadlock_init(el_deadlock_watch *watch, const el_agent_options *options)
{
    uint64_t hang_ms = (uint64_t)(options->hang_timeout_s * 1000);
    uint64_t limit_ms = hang_ms > 0 ? EL_MIN(hang_ms, LIMIT_MS) : LIMIT_MS;
    *watch = (el_deadlock_watch){
        .limit_ms = EL_MAX(limit_ms, (uint64_t)(options->heartbeat_timeout_s * 4000)),
        .hurried_ms = EL_MIN(FRESH_MS, (uint64_t)(options->grace_s * 100))};
}

/* Nothing shows when the link works again but another try, and each stops the whole group. */
static void shun(el_deadlock_watch *watch, el_token worker, uint64_t now_ms)
{
    el_shun *entry = watch->shuns;
    for (el_shun *other = entry + 1; other < watch->shuns + EL_SHUN_LIMIT; other++)
        if (entry->worker != worker &&
            (other->worker == worker || other->until_ms < entry->until_ms))
            entry = other;
    if (entry->worker != worker) *entry = (el_shun){.worker = worker};
    if (now_ms < entry->until_ms) return;
    entry->times++;
    entry->until_ms = now_ms + (watch->limit_ms << EL_MIN(entry->times, SHUN_DOUBLINGS));
}

static void hear_broken(el_deadlock_watch *watch, const el_broken_message *broken, uint64_t now_ms)
{
    if (broken->out_of_step && watch->out_of_step != broken->generation) {
        watch->out_of_step = broken->generation;
        watch->deadlocks++;
        el_copy(watch->why, sizeof watch->why, broken->why);
        el_warn("%s", watch->why);
    }
    if (broken->suspect == 0 || watch->refused_in == broken->generation) return;
    watch->refusals = broken->suspect == watch->refused_by ? watch->refusals + 1 : 1;
    watch->refused_by = broken->suspect;
    watch->refused_in = broken->generation;
    if (watch->refusals >= REFUSAL_LIMIT) shun(watch, broken->suspect, now_ms);
}

void el_deadlock_hear(el_deadlock_watch *watch, size_t local_rank, el_token worker,
                      const el_worker_message *message, uint64_t now_ms)
{
    el_worker_wait *wait = &watch->waits[local_rank];
    if (message->type == EL_WORKER_WAITING) {
        const el_waiting_message *said = &message->waiting;
        *wait = (el_worker_wait){worker, said->generation, said->suspect, (uint64_t)said->silent_ms,
                                 .heard_ms = now_ms};
        el_copy(wait->what, sizeof wait->what, said->what);
    } else if (message->type == EL_WORKER_BROKEN) {
        wait->heard_ms = 0;
        hear_broken(watch, &message->broken, now_ms);
    }
}

static bool has_waited(const el_worker_wait *wait, uint64_t least_ms, uint64_t now_ms)
{
    return wait->heard_ms != 0 && now_ms - wait->heard_ms <= FRESH_MS &&
           wait->silent_ms >= least_ms;
}

static void forget_after_change(el_deadlock_watch *watch, const el_deadlock_facts *facts)
{
    const el_generation *generation = &facts->view->generation;
    uint64_t members = watch->members;
    if (generation->token != watch->generation) {
        members = watch->all_wait_ms = watch->silence_ms = 0;
        for (size_t i = 0; i < generation->world; i++)
            members += (uint64_t)generation->seats[i].worker;
    }
    /* The last verdict stands, although the first node to act on it changes the members. */
    if ((members != watch->members || facts->step != watch->step) &&
        watch->deadlocks < DEADLOCK_LIMIT)
        watch->deadlocks = watch->refusals = 0;
    watch->generation = generation->token;
    watch->members = members;
    watch->step = facts->step;
}

/* One of the waits, if all of this node's seated workers are in a long one; else NULL. */
static const el_worker_wait *common_wait(const el_deadlock_watch *watch, const el_view *view,
                                         const el_node *self, uint64_t now_ms)
{
    const el_worker_wait *found = NULL;
    size_t waiting = 0;
    for (const el_worker_wait *wait = watch->waits; wait < watch->waits + EL_WORKER_LIMIT; wait++) {
        if (!has_waited(wait, watch->limit_ms / 2, now_ms) ||
            el_generation_rank(&view->generation, wait->worker) < 0)
            continue;
        waiting++;
        if (!found || wait->generation != view->generation.token) found = wait;
    }
    size_t seated = 0;
    for (size_t i = 0; found && i < view->generation.world; i++)
        seated += el_same(view->generation.seats[i].node, self->name);
    return waiting == seated ? found : NULL;
}

static void update_key(const el_deadlock_watch *watch, const el_view *view, el_local_node *node,
                       uint64_t now_ms)
{
    el_node *key = &node->key;
    for (size_t i = 0; i < EL_SHUN_LIMIT; i++)
        key->shunned[i] = now_ms < watch->shuns[i].until_ms ? watch->shuns[i].worker : 0;
    const el_worker_wait *wait = common_wait(watch, view, key, now_ms);
    el_token stuck = wait ? wait->generation : 0;
    if (stuck == key->stuck) return;
    key->stuck = stuck;
    key->version++;
    if (!wait) return;
    char news[sizeof key->news];
    el_format(news, sizeof news, "waits for %s", wait->what);
    el_local_node_set_news(node, EL_CHANGE_LOST_CONNECTION, news);
}

/* Those that wait in `generation`, or with 0 in any. */
static size_t count_stuck(const el_view *view, el_token generation)
{
    size_t count = 0;
    for (const el_node *node = view->nodes; node < view->nodes + view->node_count; node++)
        count += node->stuck != 0 && (generation == 0 || node->stuck == generation);
    return count;
}

/* Names the first node for each thing that is waited for, so that the odd one out shows. */
static void describe(const el_view *view, char *out, size_t size)
{
    const el_node *end = view->nodes + view->node_count;
    *out = '\0';
    for (const el_node *node = view->nodes; node < end; node++) {
        size_t alike = 0;
        bool is_first = node->stuck != 0;
        for (const el_node *other = view->nodes; is_first && other < end; other++) {
            if (other->stuck == 0 || !el_same(other->news, node->news)) continue;
            is_first = other >= node;
            alike++;
        }
        if (!is_first) continue;
        el_append(out, size, "%snode %s %s", *out ? "; " : "", node->name, node->news);
        if (alike > 1) el_append(out, size, " (and %zu more)", alike - 1);
    }
}

static void judge(el_deadlock_watch *watch, const el_view *view, uint64_t now_ms)
{
    const el_generation *generation = &view->generation;
    watch->abort_ms = now_ms + watch->limit_ms / 4;
    watch->deadlocks++;
    describe(view, watch->why, sizeof watch->why);
    el_warn("all ranks are waiting, and nothing moves between them: %s", watch->why);
    /* A rank that is still in an earlier generation answers no call. */
    if (count_stuck(view, generation->token) != el_generation_nodes(generation)) return;
    for (const el_worker_wait *wait = watch->waits; wait < watch->waits + EL_WORKER_LIMIT; wait++)
        if (has_waited(wait, 0, now_ms) && wait->suspect != 0) shun(watch, wait->suspect, now_ms);
}

/* Half of the limit passes before a key says so, and a quarter before the verdict, which rules out
 * stale keys. In the last quarter every agent reaches that verdict, before any ends the wait. */
static void watch_keys(el_deadlock_watch *watch, const el_deadlock_facts *facts,
                       const el_node *self, el_turn turn)
{
    const el_view *view = facts->view;
    if (self->stuck == 0 || facts->etcd_away ||
        el_pause_resets_timeout(turn, watch->limit_ms / 2) ||
        count_stuck(view, 0) != el_generation_nodes(&view->generation))
        watch->all_wait_ms = 0;
    else if (watch->all_wait_ms == 0)
        watch->all_wait_ms = turn.now_ms;
    else if (turn.now_ms - watch->all_wait_ms >= watch->limit_ms / 4 && watch->abort_ms == 0)
        judge(watch, view, turn.now_ms);
}

static const el_node *silent_member(const el_deadlock_facts *facts)
{
    const el_view *view = facts->view;
    for (const el_verdict *v = facts->verdicts; v < facts->verdicts + EL_WATCH_LIMIT; v++) {
        for (size_t i = 0; v->state >= EL_PEER_SILENT && i < view->node_count; i++) {
            const el_node *node = &view->nodes[i];
            for (size_t w = 0; node->instance == v->instance && w < node->worker_count; w++)
                if (el_generation_rank(&view->generation, node->workers[w].worker) >= 0)
                    return node;
        }
    }
    return NULL;
}

/* A member that has been silent for long, with no generation to leave it out; or NULL. */
static const el_node *lost_member(el_deadlock_watch *watch, const el_deadlock_facts *facts,
                                  uint64_t now_ms)
{
    const el_node *node = silent_member(facts);
    if (!node || watch->silence_ms == 0) watch->silence_ms = node ? now_ms : 0;
    return node && now_ms - watch->silence_ms >= SILENCE_LIMIT_MS ? node : NULL;
}

el_status el_deadlock_service(el_deadlock_watch *watch, const el_deadlock_facts *facts,
                              el_local_node *node, el_turn turn, el_token aborts[EL_WORKER_LIMIT],
                              el_error *err)
{
    uint64_t now_ms = turn.now_ms;
    forget_after_change(watch, facts);
    update_key(watch, facts->view, node, now_ms);
    watch_keys(watch, facts, &node->key, turn);
    bool is_due = watch->abort_ms != 0 && now_ms >= watch->abort_ms;
    if (is_due) watch->abort_ms = 0;
    const el_node *lost = lost_member(watch, facts, now_ms);
    for (size_t i = 0; i < EL_WORKER_LIMIT; i++) {
        el_worker_wait *wait = &watch->waits[i];
        bool out_of_time = facts->out_of_time || (facts->hung_out_of_time >> i & 1);
        bool ends = (is_due && has_waited(wait, watch->limit_ms / 2, now_ms)) ||
                    (lost && has_waited(wait, SILENCE_LIMIT_MS, now_ms)) ||
                    (out_of_time && has_waited(wait, watch->hurried_ms, now_ms));
        aborts[i] = ends ? wait->generation : 0;
        if (!ends) continue;
        wait->heard_ms = 0;
        if (lost)
            el_warn("node %s is silent and no new group has formed, so worker %zu stops waiting "
                    "for %s",
                    lost->name, i, wait->what);
    }
    if (watch->deadlocks < DEADLOCK_LIMIT || watch->abort_ms != 0) return EL_OK;
    watch->deadlocks = 0;
    return el_fail(err, EL_IO, "the same ranks have deadlocked %d times after step %" PRId64 ": %s",
                   DEADLOCK_LIMIT, facts->step, watch->why);
}
