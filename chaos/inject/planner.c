#include "chaos/inject/planner.h"

#include "common/base/random.h"

static size_t draw_below(el_planner *planner, size_t bound)
{
    return el_random(planner->seed, planner->draws++) % bound;
}

static bool stays_in_range(const el_planner *planner, el_fault_kind kind, size_t nodes)
{
    if (nodes < el_fault_least_nodes(kind, planner->nodes.min)) return false;
    if (el_fault_removes_node(kind)) return nodes > (size_t)planner->nodes.min;
    if (kind == EL_JOIN_NODE) return nodes < (size_t)planner->nodes.max;
    return true;
}

static bool precedes_survivor(const el_planner *planner, el_fault_kind kind)
{
    return planner->spares_a_node && el_fault_is(kind, EL_AT_ALL | EL_LETHAL);
}

/* Takes a random kind out of the round; false if none of those left stays in range. */
static bool take_from_round(el_planner *planner, size_t nodes, el_fault_kind *out)
{
    el_fault_kind choices[EL_FAULT_KINDS];
    size_t count = 0;
    for (el_fault_kind kind = 0; (size_t)kind < EL_FAULT_KINDS; kind++)
        if (planner->pending.has[kind] && stays_in_range(planner, kind, nodes))
            choices[count++] = kind;
    if (count == 0) return false;
    *out = choices[draw_below(planner, count)];
    for (size_t i = 0; i < count; i++)
        if (precedes_survivor(planner, choices[i])) *out = choices[i];
    planner->pending.has[*out] = false;
    return true;
}

static bool is_on_offer(const el_planner *planner, el_fault_kind kind, size_t nodes)
{
    return planner->asked.has[kind] && stays_in_range(planner, kind, nodes);
}

/* False if the round is over. */
static bool continue_round(el_planner *planner, size_t nodes, el_fault_kind *out)
{
    if (take_from_round(planner, nodes, out)) return true;
    /* What is left needs more nodes, or is a join at the maximum. A join and a removal make room
     * for each other. Without that help, a removal goes ahead with a replacement and a join is
     * dropped. */
    bool *pending = planner->pending.has;
    for (el_fault_kind kind = 0; (size_t)kind < EL_FAULT_KINDS; kind++) {
        if (!pending[kind] || kind == EL_JOIN_NODE) continue;
        bool too_few = nodes < el_fault_least_nodes(kind, planner->nodes.min);
        *out = too_few || is_on_offer(planner, EL_JOIN_NODE, nodes) ? EL_JOIN_NODE : kind;
        pending[*out] = false;
        return true;
    }
    *out = EL_KILL_NODE;
    return pending[EL_JOIN_NODE] && is_on_offer(planner, EL_KILL_NODE, nodes);
}

/* Passes over the rounds that hold nothing, because all kinds are rare. */
static void start_round(el_planner *planner)
{
    int64_t next = INT64_MAX;
    int64_t due[EL_FAULT_KINDS];
    for (el_fault_kind kind = 0; (size_t)kind < EL_FAULT_KINDS; kind++) {
        int64_t rarity = EL_MAX(planner->asked.rarity[kind], 1);
        bool barred =
            !planner->asked.has[kind] || (planner->round > 0 && precedes_survivor(planner, kind));
        due[kind] = barred ? -1 : (planner->round + rarity - 1) / rarity * rarity;
        if (!barred) next = EL_MIN(next, due[kind]);
    }
    for (size_t kind = 0; kind < EL_FAULT_KINDS; kind++)
        planner->pending.has[kind] = due[kind] == next;
    planner->ended = next == INT64_MAX;
    if (!planner->ended) planner->round = 1 + next;
}

static el_fault_kind choose_kind(el_planner *planner, size_t nodes)
{
    el_fault_kind kind;
    if (continue_round(planner, nodes, &kind)) return kind;
    start_round(planner);
    /* If even a new round is empty, it held only a join and the group is full. */
    return continue_round(planner, nodes, &kind) ? kind : EL_KILL_NODE;
}

static size_t another_size(el_planner *planner, size_t nodes)
{
    size_t others = (size_t)(planner->nodes.max - planner->nodes.min);
    if (others == 0) return nodes;
    size_t size = (size_t)planner->nodes.min + draw_below(planner, others);
    return size < nodes ? size : size + 1;
}

static size_t count_new_nodes(el_planner *planner, el_fault_kind kind, size_t nodes)
{
    if (el_fault_removes_node(kind)) return is_on_offer(planner, kind, nodes) ? 0 : 1;
    if (el_fault_is(kind, EL_AT_ALL | EL_LETHAL)) return another_size(planner, nodes);
    return kind == EL_JOIN_NODE;
}

el_point el_choose_point(el_fault_kind kind, uint64_t random)
{
    el_point points[EL_POINT_COUNT] = {EL_POINT_STEP_BEGUN};
    size_t count = 0;
    for (el_point point = 0; point < EL_POINT_COUNT; point++)
        if (el_fault_has_point(kind, point)) points[count++] = point;
    return points[random % EL_MAX(count, 1)];
}

el_fault_plan el_planner_next(el_planner *planner, size_t live_nodes)
{
    el_fault_plan plan = {.kind = choose_kind(planner, live_nodes)};
    plan.new_nodes = count_new_nodes(planner, plan.kind, live_nodes);
    plan.delay_steps = el_random_unit(planner->seed, planner->draws++);
    plan.names_point = planner->asked.has_point[plan.kind];
    if (plan.names_point)
        plan.point = planner->asked.point[plan.kind];
    else if (el_fault_class_of(plan.kind)->point_prefix)
        plan.point = el_choose_point(plan.kind, el_random(planner->seed, planner->draws++));
    /* Rank 0 is the likeliest to be special by mistake, so it is each kind's first victim. */
    if (planner->planned.has[plan.kind]) {
        plan.seat = draw_below(planner, live_nodes);
        plan.local_rank = draw_below(planner, planner->workers_per_node);
    }
    planner->planned.has[plan.kind] = true;
    return plan;
}
