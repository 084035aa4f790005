#include "rendezvous/blame.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

/* Indices into the view. */
typedef struct {
    size_t accuser, accused;
} complaint;

typedef struct {
    const el_view *view;
    el_standing *standings;
    complaint *complaints; /* a mutual one is there once */
    size_t count;
    size_t *tallies;  /* by node */
    bool *goes_first; /* by node; set on appeal */
} court;

bool el_blame_accuses(const el_node *node, el_token instance)
{
    for (size_t i = 0; i < node->unreachable_count; i++)
        if (node->unreachable[i] == instance) return true;
    return false;
}

bool el_blame_is_accused(const el_view *view, el_token instance)
{
    for (size_t i = 0; i < view->node_count; i++)
        if (el_blame_accuses(&view->nodes[i], instance)) return true;
    return false;
}

int64_t el_blame_latest_complaint(const el_view *view, el_token instance)
{
    int64_t latest = 0;
    for (size_t i = 0; i < view->node_count; i++)
        if (el_blame_accuses(&view->nodes[i], instance))
            latest = EL_MAX(latest, view->nodes[i].complaint);
    return latest;
}

static bool has_answered(const el_node *accused, const el_node *accuser)
{
    return accused->contests >= accuser->complaint;
}

static void collect(court *c, size_t accuser, size_t limit)
{
    const el_node *nodes = c->view->nodes;
    for (size_t accused = 0; accused < c->view->node_count && c->count < limit; accused++) {
        if (accused == accuser || !c->standings[accused].ready ||
            !el_blame_accuses(&nodes[accuser], nodes[accused].instance))
            continue;
        bool mutual = el_blame_accuses(&nodes[accused], nodes[accuser].instance);
        if (!has_answered(&nodes[accused], &nodes[accuser]) && !mutual)
            c->standings[accused].barred_by = &nodes[accuser];
        if (!mutual || accuser < accused) c->complaints[c->count++] = (complaint){accuser, accused};
    }
}

static bool is_open(const court *c, complaint about)
{
    return !c->standings[about.accuser].barred_by && !c->standings[about.accused].barred_by;
}

static bool goes_before(const court *c, size_t a, size_t b)
{
    const el_node *nodes = c->view->nodes;
    if (c->goes_first[a] != c->goes_first[b]) return c->goes_first[a];
    bool a_is_out = nodes[a].quarantine.id != 0 && !c->standings[a].member;
    bool b_is_out = nodes[b].quarantine.id != 0 && !c->standings[b].member;
    if (a_is_out != b_is_out) return a_is_out;
    if (nodes[a].holds_state != nodes[b].holds_state) return nodes[b].holds_state;
    if (c->tallies[a] != c->tallies[b]) return c->tallies[a] > c->tallies[b];
    if (c->standings[a].member != c->standings[b].member) return c->standings[b].member;
    return a > b;
}

/* Returns false if no complaint was open. */
static bool bar_one(court *c)
{
    const complaint *end = c->complaints + c->count;
    for (const complaint *about = c->complaints; about < end; about++)
        c->tallies[about->accuser] = c->tallies[about->accused] = 0;
    for (const complaint *about = c->complaints; about < end; about++) {
        c->tallies[about->accuser] += is_open(c, *about);
        c->tallies[about->accused] += is_open(c, *about);
    }
    size_t worst = SIZE_MAX;
    size_t other = 0;
    for (const complaint *about = c->complaints; about < end; about++) {
        size_t first =
            goes_before(c, about->accuser, about->accused) ? about->accuser : about->accused;
        if (!is_open(c, *about) || (worst != SIZE_MAX && !goes_before(c, first, worst))) continue;
        worst = first;
        other = about->accuser + about->accused - first;
    }
    if (worst != SIZE_MAX) c->standings[worst].barred_by = &c->view->nodes[other];
    return worst != SIZE_MAX;
}

/* A node may have been barred for the sake of one that was then barred too. */
static void pardon(court *c, size_t node)
{
    const el_node *cause = NULL;
    for (const complaint *about = c->complaints; about < c->complaints + c->count; about++) {
        if (about->accuser != node && about->accused != node) continue;
        size_t other = about->accuser + about->accused - node;
        if (!c->standings[other].barred_by) cause = &c->view->nodes[other];
    }
    const el_node *self = &c->view->nodes[node];
    bool answers = self->contests >= el_blame_latest_complaint(c->view, self->instance);
    if (cause || answers) c->standings[node].barred_by = cause;
}

/* Returns the worth of the nodes that remain: any holder of state, and then their number. */
static size_t judge(court *c)
{
    size_t count = c->view->node_count;
    while (bar_one(c)) {
    }
    for (size_t i = 0; i < count; i++)
        if (c->standings[i].barred_by) pardon(c, i);
    size_t remaining = 0;
    bool holder = false;
    for (size_t i = 0; i < count; i++) {
        if (!c->standings[i].ready || c->standings[i].barred_by) continue;
        remaining++;
        holder |= c->view->nodes[i].holds_state;
    }
    return holder * count + remaining;
}

/* Puts `root` and all that open complaints link it to into `queue`, on two sides such that the
 * complaints run between them. Returns their number. */
static size_t take_sides(court *c, size_t root, size_t *queue)
{
    size_t *is_queued = c->tallies;
    size_t count = 0;
    queue[count++] = root;
    is_queued[root] = true;
    c->goes_first[root] = false;
    for (size_t i = 0; i < count; i++) {
        for (const complaint *about = c->complaints; about < c->complaints + c->count; about++) {
            if (about->accuser != queue[i] && about->accused != queue[i]) continue;
            size_t other = about->accuser + about->accused - queue[i];
            if (is_queued[other] || !is_open(c, *about)) continue;
            queue[count++] = other;
            is_queued[other] = true;
            c->goes_first[other] = !c->goes_first[queue[i]];
        }
    }
    return count;
}

/* Every complaint that a partition causes crosses it, so the complaints show its sides. */
static void put_smaller_sides_first(court *c, size_t *queue)
{
    memset(c->tallies, 0, c->view->node_count * sizeof *c->tallies);
    for (const complaint *about = c->complaints; about < c->complaints + c->count; about++) {
        if (c->tallies[about->accuser] || !is_open(c, *about)) continue;
        size_t count = take_sides(c, about->accuser, queue);
        size_t going = 0;
        for (size_t i = 0; i < count; i++)
            going += c->goes_first[queue[i]];
        for (size_t i = 0; 2 * going > count && i < count; i++)
            c->goes_first[queue[i]] ^= true;
    }
}

/* Barring one by one can end on the smaller side of a partition, or on parts of both. So there are
 * two appeals: for those that it has barred, and for the larger side. */
static void judge_with_appeals(court *c, el_standing *copies, size_t *queue)
{
    size_t count = c->view->node_count;
    size_t bytes = count * sizeof *copies;
    el_standing *best = c->standings;
    const el_standing *unjudged = memcpy(copies, best, bytes);
    size_t best_worth = judge(c);
    for (size_t i = 0; i < count; i++)
        c->goes_first[i] = !best[i].barred_by;
    for (int appeal = 0; appeal < 2; appeal++) {
        c->standings = memcpy(copies + count, unjudged, bytes);
        if (appeal == 1) put_smaller_sides_first(c, queue);
        size_t worth = judge(c);
        if (worth > best_worth) memcpy(best, c->standings, bytes);
        best_worth = EL_MAX(best_worth, worth);
    }
}

bool el_blame_assign(const el_view *view, el_standing *standings)
{
    size_t limit = 0;
    for (size_t i = 0; i < view->node_count; i++)
        limit += view->nodes[i].unreachable_count;
    if (limit == 0) return true;
    court c = {.view = view,
               .standings = standings,
               .complaints = calloc(limit, sizeof(complaint)),
               .tallies = calloc(view->node_count, sizeof(size_t)),
               .goes_first = calloc(view->node_count, sizeof(bool))};
    el_standing *copies = calloc(2 * view->node_count, sizeof *copies);
    size_t *queue = calloc(view->node_count, sizeof *queue);
    bool enough = c.complaints && c.tallies && c.goes_first && copies && queue;
    for (size_t i = 0; enough && i < view->node_count; i++)
        if (standings[i].ready && view->nodes[i].unreachable_count > 0) collect(&c, i, limit);
    if (enough) judge_with_appeals(&c, copies, queue);
    free(c.complaints);
    free(c.tallies);
    free(c.goes_first);
    free(copies);
    free(queue);
    return enough;
}

el_change_kind el_blame_explain(const el_node *node, const el_node *barred_by, char *out,
                                size_t size)
{
    bool is_alive = (node->contests > 0 && has_answered(node, barred_by)) ||
                    el_blame_accuses(node, barred_by->instance);
    if (is_alive)
        el_format(out, size, "is cut off from node %s: check the network between %s and %s",
                  barred_by->name, node->address.host, barred_by->address.host);
    else
        el_format(out, size,
                  "was silent at %s, says node %s: it is frozen, down or off the network",
                  node->address.host, barred_by->name);
    return is_alive ? EL_CHANGE_CUT_OFF : EL_CHANGE_SILENT;
}
