#include "rendezvous/seating.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/sort.h"
#include "common/base/text.h"
#include "rendezvous/blame.h"

static bool is_seated(const el_generation *generation, const el_node *node)
{
    for (size_t i = 0; i < node->worker_count; i++)
        if (el_generation_rank(generation, node->workers[i].worker) >= 0) return true;
    return false;
}

bool el_seating_any_overrules(const el_view *view)
{
    for (size_t i = 0; i < view->node_count; i++)
        if (view->nodes[i].overrules) return true;
    return false;
}

bool el_seating_any_provisional(const el_view *view)
{
    for (size_t i = 0; i < view->node_count; i++)
        if (view->nodes[i].provisional) return true;
    return false;
}

const el_node *el_seating_authority(const el_view *view)
{
    const el_node *oldest = NULL;
    bool overruled = el_seating_any_overrules(view);
    for (size_t i = 0; i < view->node_count; i++) {
        const el_node *node = &view->nodes[i];
        if (!node->settings || (overruled && node->provisional)) continue;
        if (is_seated(&view->generation, node)) return node;
        if (!oldest || node->holds_state > oldest->holds_state) oldest = node;
    }
    return oldest;
}

static bool is_ready(const el_node *node, const el_node *authority)
{
    return authority && node->worker_count > 0 &&
           el_json_agree(node->settings, authority->settings);
}

/* A generation's workers, sorted, so that planning stays quick for thousands of them. */
typedef struct {
    uint64_t workers[EL_MAX_WORLD];
    size_t count;
} roll;

static void call_roll(roll *r, const el_generation *generation)
{
    r->count = generation->world;
    for (size_t i = 0; i < r->count; i++)
        r->workers[i] = (uint64_t)generation->seats[i].worker;
    el_sort_u64(r->workers, r->count);
}

static bool is_on(const roll *r, const el_seat *seat)
{
    return el_sorted_has(r->workers, r->count, (uint64_t)seat->worker);
}

/* One for each node; NULL if out of memory. Free the result. */
static el_standing *assess(const el_view *view)
{
    roll members;
    call_roll(&members, &view->generation);
    const el_node *authority = el_seating_authority(view);
    el_standing *standings = calloc(view->node_count + 1, sizeof *standings);
    for (size_t i = 0; standings && i < view->node_count; i++) {
        const el_node *node = &view->nodes[i];
        standings[i].ready = is_ready(node, authority);
        for (size_t w = 0; w < node->worker_count; w++)
            standings[i].member |= is_on(&members, &node->workers[w]);
    }
    if (standings && el_blame_assign(view, standings)) return standings;
    free(standings);
    return NULL;
}

size_t el_seating_ready_nodes(const el_view *view)
{
    el_standing *standings = assess(view);
    size_t count = 0;
    for (size_t i = 0; standings && i < view->node_count; i++)
        count += standings[i].ready && !standings[i].barred_by;
    free(standings);
    return count;
}

bool el_seating_bars(const el_view *view, const el_node *node, char why[EL_REASON_BYTES / 2])
{
    el_standing *standings = assess(view);
    const el_node *barred_by = standings ? standings[node - view->nodes].barred_by : NULL;
    free(standings);
    if (barred_by) el_blame_explain(node, barred_by, why, EL_REASON_BYTES / 2);
    return barred_by != NULL;
}

bool el_seating_bars_a_member(const el_view *view)
{
    el_standing *standings = assess(view);
    bool bars = false;
    for (size_t i = 0; standings && i < view->node_count; i++)
        bars |= standings[i].member && standings[i].barred_by;
    free(standings);
    return bars;
}

bool el_seating_outdated(const el_view *view, int64_t step)
{
    for (size_t i = 0; i < view->node_count; i++) {
        const el_node *node = &view->nodes[i];
        if (node->idle_step > step && is_ready(node, el_seating_authority(view))) return true;
    }
    return false;
}

/* The state is safe without a holder only once another has a seat: one that has none may be
 * behind. Of those that can make up the minimum, members come first, so the group stays as it is.
 */
static void apply_quarantine(const el_view *view, el_standing *standings, el_range nodes)
{
    int64_t count = 0;
    bool state_is_safe = false;
    for (size_t i = 0; i < view->node_count; i++) {
        if (!standings[i].ready || standings[i].barred_by) continue;
        standings[i].kept_out = view->nodes[i].quarantine.id != 0;
        if (standings[i].kept_out) continue;
        count++;
        state_is_safe |= view->nodes[i].holds_state && standings[i].member;
    }
    for (int claim = 2; claim >= 0; claim--) {
        for (size_t i = 0; i < view->node_count; i++) {
            bool has_state = view->nodes[i].holds_state || view->nodes[i].keeps_shards;
            bool is_needed = claim == 2 ? has_state && !state_is_safe
                                        : standings[i].member == claim && count < nodes.min;
            if (!standings[i].kept_out || !is_needed) continue;
            standings[i].kept_out = false;
            count++;
        }
    }
}

/* Behind all whose place is not later. */
static void line_up(const el_node **line, size_t length, const el_node *node)
{
    for (; length > 0 && line[length - 1]->place > node->place; length--)
        line[length] = line[length - 1];
    line[length] = node;
}

/* Returns whether any of the seated nodes holds state or was a member. */
static bool fill_seats(const el_view *view, const el_standing *standings, el_range nodes,
                       el_generation *next)
{
    const el_node *line[EL_MAX_WORLD];
    bool involved = false;
    int64_t seated = 0;
    size_t world = 0;
    for (int claim = 3; claim >= 0; claim--) {
        for (size_t i = 0; i < view->node_count && seated < nodes.max; i++) {
            const el_node *node = &view->nodes[i];
            if (2 * node->holds_state + standings[i].member != claim || !standings[i].ready ||
                standings[i].barred_by || standings[i].kept_out ||
                world + node->worker_count > EL_MAX_WORLD)
                continue;
            line_up(line, (size_t)seated++, node);
            world += node->worker_count;
            involved |= claim > 0;
        }
    }
    for (int64_t i = 0; i < seated; next->world += line[i++]->worker_count)
        memcpy(next->seats + next->world, line[i]->workers,
               line[i]->worker_count * sizeof(el_seat));
    next->waiting = seated < nodes.min;
    return involved;
}

static void add_change(el_generation *next, size_t *changes, const char *node, el_change_kind kind,
                       const char *what)
{
    el_changes_add(&next->changes, node, kind);
    if (++*changes <= EL_CHANGES_NAMED)
        el_append(next->reason, sizeof next->reason, "%snode %s %s", *changes > 1 ? "; " : "", node,
                  what);
}

static el_change_kind explain(char why[EL_REASON_BYTES / 2], el_change_kind kind, const char *text)
{
    el_copy(why, EL_REASON_BYTES / 2, text);
    return kind;
}

static el_change_kind explain_loss(const el_view *view, const el_standing *standings,
                                   const el_seat *seat, char why[EL_REASON_BYTES / 2])
{
    const el_node *node = el_view_node(view, seat->node);
    const el_departure *departure = el_view_departure(view, seat->node);
    if (!node && departure)
        return explain(why, el_farewell_change(&departure->farewell), departure->farewell.text);
    if (!node)
        return explain(why, EL_CHANGE_LEASE_EXPIRED,
                       "let its lease run out: it is down, or cannot reach etcd");
    const el_node *barred_by = standings[node - view->nodes].barred_by;
    if (barred_by) return el_blame_explain(node, barred_by, why, EL_REASON_BYTES / 2);
    for (size_t i = 0; i < node->worker_count; i++) {
        if (node->workers[i].worker != seat->worker) continue;
        if (!standings[node - view->nodes].kept_out)
            return explain(why, EL_CHANGE_DISPLACED, "gave its seat to a holder of state");
        el_format(why, EL_REASON_BYTES / 2, "is quarantined: it %s", node->quarantine.reason);
        return EL_CHANGE_QUARANTINED;
    }
    return *node->news ? explain(why, node->news_kind, node->news)
                       : explain(why, EL_CHANGE_RESTARTED, "was restarted");
}

static bool has_node(const el_generation *generation, const char *name)
{
    for (size_t i = 0; i < generation->world; i++)
        if (el_same(generation->seats[i].node, name)) return true;
    return false;
}

static bool has_broken(const el_node *node, const el_generation *generation)
{
    return node->broken != 0 && node->broken == generation->token;
}

/* Writes the reason, naming each node once for its losses and once for its gains. */
static size_t explain_changes(const el_view *view, const el_standing *standings,
                              el_generation *next)
{
    const el_generation *last = &view->generation;
    size_t changes = 0;
    /* When a run is started again, the fate of its earlier nodes is no news. */
    bool continues = false;
    for (size_t i = 0; i < view->node_count; i++)
        continues |= view->nodes[i].holds_state || standings[i].member;
    roll others;
    call_roll(&others, next);
    const char *named = "";
    for (size_t i = 0; continues && i < last->world; i++) {
        const el_seat *seat = &last->seats[i];
        char why[EL_REASON_BYTES / 2] = "";
        if (is_on(&others, seat) || el_same(seat->node, named)) continue;
        el_change_kind kind =
            changes < EL_CHANGES_NAMED ? explain_loss(view, standings, seat, why) : EL_CHANGE_NONE;
        add_change(next, &changes, named = seat->node, kind, why);
    }
    /* Where seats are fixed, the loss of a worker shows only as a break. */
    for (size_t i = 0; i < view->node_count && changes == 0; i++)
        if (view->nodes[i].fixed_seats && has_broken(&view->nodes[i], last))
            add_change(next, &changes, view->nodes[i].name, view->nodes[i].news_kind,
                       view->nodes[i].news);
    call_roll(&others, last);
    named = "";
    for (const el_seat *seat = next->seats; seat < next->seats + next->world; seat++) {
        if (is_on(&others, seat) || el_same(seat->node, named)) continue;
        bool known = continues && changes < EL_CHANGES_NAMED && has_node(last, seat->node);
        add_change(next, &changes, named = seat->node,
                   known ? EL_CHANGE_NEW_WORKER : EL_CHANGE_JOINED,
                   known ? "has a new worker" : "joined");
    }
    for (size_t i = 0; i < view->node_count && changes == 0; i++)
        if (has_broken(&view->nodes[i], last))
            add_change(next, &changes, view->nodes[i].name, view->nodes[i].news_kind,
                       view->nodes[i].news);
    if (changes > EL_CHANGES_NAMED)
        el_append(next->reason, sizeof next->reason, "; and %zu more", changes - EL_CHANGES_NAMED);
    return changes;
}

bool el_seating_only_grows(const el_view *view, const el_generation *next)
{
    const el_generation *last = &view->generation;
    bool continues = false;
    for (size_t i = 0; i < view->node_count; i++) {
        if (has_broken(&view->nodes[i], last)) return false;
        continues = continues || is_seated(last, &view->nodes[i]);
    }
    return !continues || el_generation_keeps(next, last);
}

/* A generation that is about to finish is not replaced for a newcomer. */
static bool comes_too_late(const el_view *view, const el_generation *next)
{
    const el_generation *last = &view->generation;
    bool is_finishing = false;
    for (const el_node *node = view->nodes; node < view->nodes + view->node_count; node++)
        is_finishing |= node->finished == last->token && is_seated(last, node);
    return is_finishing && el_seating_only_grows(view, next);
}

bool el_seating_plan(const el_view *view, el_range nodes, el_generation *out)
{
    el_generation next = {.number = view->generation.number + 1};
    size_t workers = 0;
    for (size_t i = 0; i < view->node_count; i++) {
        workers += view->nodes[i].worker_count;
        next.number = EL_MAX(next.number, view->nodes[i].seen_generation + 1);
    }
    next.seats = calloc(workers + 1, sizeof *next.seats);
    el_standing *standings = next.seats ? assess(view) : NULL;
    if (!standings) {
        free(next.seats);
        return false;
    }
    apply_quarantine(view, standings, nodes);
    bool involved = fill_seats(view, standings, nodes, &next);
    /* Below the minimum a generation serves only to save what its members hold, and to release them
     * from the last one. */
    if ((next.waiting && !involved) || explain_changes(view, standings, &next) == 0 ||
        comes_too_late(view, &next))
        el_generation_deinit(&next);
    free(standings);
    *out = next;
    return true;
}
