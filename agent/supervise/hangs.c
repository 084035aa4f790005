#include "agent/supervise/hangs.h"

enum {
    SHORTEST_TIMEOUT_MS = 1000, /* that can be given; pauses are measured against this one */
    SHORTEST_DEFAULT_MS = 60000,
    STEPS_IN_LIMIT = 10,
    LENIENCE = 10,
};

void el_hangs_note_step(el_hang_rules *rules, int64_t generation, uint64_t now_ms)
{
    /* A gap across generations is a fault's doing. A long step is forgotten slowly. */
    if (generation == rules->generation)
        rules->long_step_ms =
            EL_MAX(now_ms - rules->step_ms + 1, rules->long_step_ms - rules->long_step_ms / 64);
    rules->generation = generation;
    rules->step_ms = now_ms;
}

uint64_t el_hangs_limit_ms(const el_hang_rules *rules)
{
    if (rules->timeout_s > 0) return (uint64_t)(rules->timeout_s * 1000);
    uint64_t least_ms =
        rules->long_step_ms > 0 ? SHORTEST_DEFAULT_MS : LENIENCE * SHORTEST_DEFAULT_MS;
    if (rules->is_script) least_ms = EL_MAX(least_ms, EL_SCRIPT_HANG_LIMIT_MS);
    return EL_MAX(least_ms, STEPS_IN_LIMIT * rules->long_step_ms);
}

bool el_hangs_discount_pauses(el_hang_watch *watch, el_turn turn)
{
    if (el_pause_resets_timeout(turn, SHORTEST_TIMEOUT_MS) || watch->busy_ms != 0)
        watch->active_ms = turn.now_ms;
    if (watch->busy_ms == 0 || turn.now_ms - watch->busy_ms < EL_SCRIPT_HANG_LIMIT_MS) return false;
    watch->busy_ms = turn.now_ms;
    return true;
}

bool el_hangs_is_stalled(const el_hang_rules *rules, const el_hang_watch *watch, uint64_t now_ms)
{
    return now_ms - watch->active_ms > el_hangs_limit_ms(rules) / 2;
}

static bool is_member(const el_generation *generation, const el_node *node)
{
    return node->worker_count > 0 && el_generation_rank(generation, node->workers[0].worker) >= 0;
}

/* If all holders are stuck at once, the cause is likelier a stalled data set than a hang, and to
 * kill them would lose steps. For a lone worker, the user's own timeout applies all the same. */
bool el_hangs_may_lose_a_holder(const el_hang_rules *rules, const el_view *view,
                                const el_node *self)
{
    if (!view) return false;
    if (!self->stalled || (view->generation.world == 1 && rules->timeout_s > 0)) return true;
    bool is_current = false;
    bool another_gets_on = false;
    for (const el_node *node = view->nodes; node < view->nodes + view->node_count; node++) {
        /* A view without this node's stall may lack the others' too. A spare's state may be old. */
        if (node->instance == self->instance)
            is_current = node->stalled;
        else if (node->holds_state && !node->stalled)
            another_gets_on |= is_member(&view->generation, node);
    }
    return is_current && another_gets_on;
}

/* With no holder it may be taking on a checkpoint, and holds up nobody who could train. */
bool el_hangs_may_lose_a_joiner(const el_view *view)
{
    return view && el_view_has_holder(view, 0);
}

el_hang_verdict el_hangs_judge(const el_hang_rules *rules, el_hang_watch *watch, bool holds_state,
                               bool may_lose, uint64_t now_ms)
{
    el_hang_verdict verdict = {EL_HANG_NONE, now_ms - watch->active_ms, el_hangs_limit_ms(rules)};
    watch->spared &= verdict.idle_ms > verdict.limit_ms;
    if (verdict.idle_ms <= verdict.limit_ms) return verdict;
    bool lenient = !may_lose;
    if (lenient) watch->lenient_ms = now_ms;
    /* A stall that ends does not end for all ranks in the same instant. */
    if (!lenient && watch->spared && now_ms - watch->lenient_ms <= verdict.limit_ms) return verdict;
    /* Before any step the default is lenient already. */
    if (lenient && (rules->timeout_s > 0 || rules->long_step_ms > 0)) verdict.limit_ms *= LENIENCE;
    if (verdict.idle_ms > verdict.limit_ms) {
        verdict.kind = EL_HANG_KILL;
        return verdict;
    }
    if (!watch->spared && holds_state) verdict.kind = EL_HANG_SPARED;
    watch->spared = true;
    return verdict;
}

el_hang_verdict el_hangs_judge_start(el_hang_rules *rules, el_hang_watch *watch, uint64_t now_ms)
{
    if (watch->started_ms == 0) watch->started_ms = watch->active_ms = now_ms;
    uint64_t least_ms = EL_MAX(EL_SCRIPT_HANG_LIMIT_MS, (uint64_t)(rules->timeout_s * 1000));
    el_hang_verdict verdict = {EL_HANG_NONE, now_ms - watch->started_ms,
                               EL_MAX(least_ms, LENIENCE * rules->long_start_ms)};
    if (rules->long_start_ms > 0 && now_ms - watch->active_ms > verdict.limit_ms) {
        verdict.kind = EL_HANG_KILL;
        rules->long_start_ms = 2 * verdict.limit_ms / LENIENCE;
    } else if (verdict.idle_ms - watch->remarked_ms >=
               EL_MIN(EL_MAX(watch->remarked_ms, SHORTEST_DEFAULT_MS), EL_SCRIPT_HANG_LIMIT_MS)) {
        verdict.kind = EL_HANG_SPARED;
        watch->remarked_ms = verdict.idle_ms;
    }
    return verdict;
}

void el_hangs_note_ready(el_hang_rules *rules, el_hang_watch *watch, uint64_t now_ms)
{
    if (watch->started_ms != 0)
        rules->long_start_ms = EL_MAX(rules->long_start_ms, now_ms - watch->started_ms + 1);
    watch->active_ms = now_ms;
}

bool el_hangs_output_has_stalled(el_output_watch *watch, uint64_t bytes, double timeout_s,
                                 el_turn turn)
{
    if (bytes != watch->bytes || el_pause_resets_timeout(turn, SHORTEST_TIMEOUT_MS))
        watch->changed_ms = turn.now_ms;
    watch->bytes = bytes;
    return (double)(turn.now_ms - watch->changed_ms) > timeout_s * 1000;
}
