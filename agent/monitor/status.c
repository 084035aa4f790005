#include "agent/monitor/status.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "rendezvous/blame.h"
#include "rendezvous/orders.h"
#include "rendezvous/seating.h"

static json_t *ranks_of(const el_view *view, const el_node *node, const json_t *speeds)
{
    json_t *ranks = json_array();
    for (size_t i = 0; i < node->worker_count; i++) {
        int64_t rank = el_generation_rank(&view->generation, node->workers[i].worker);
        if (rank >= 0)
            (void)json_array_append_new(ranks, json_pack("{s:I, s:O?}", "rank", (json_int_t)rank,
                                                         "samples_per_second",
                                                         json_array_get(speeds, (size_t)rank)));
    }
    return ranks;
}

/* The generation may be an earlier run's. */
static int64_t count_members(const el_view *view)
{
    int64_t count = 0;
    for (const el_node *node = view->nodes; node < view->nodes + view->node_count; node++)
        count += node->worker_count > 0 &&
                 el_generation_rank(&view->generation, node->workers[0].worker) >= 0;
    return count;
}

static const char *role_of(const el_view *view, const el_node *node, bool seated)
{
    if (seated) return "member";
    if (node->quarantine.id != 0) return "quarantined";
    if (el_blame_is_accused(view, node->instance) || node->unreachable_count > 0) return "cut off";
    if (node->worker_count == 0) return "starting";
    const el_node *authority = el_seating_authority(view);
    const char *colon =
        authority ? strchr(el_json_text(authority->settings, "--nodes"), ':') : NULL;
    bool is_full = colon && count_members(view) >= strtoll(colon + 1, NULL, 10);
    return is_full ? "spare" : "ready";
}

/* One that has no effect, as the job needs the whole node, is not shown. */
static json_t *quarantine_of(const el_node *node, bool seated)
{
    const el_quarantine_claim *claim = &node->quarantine;
    if (claim->id == 0 || (seated && !claim->withholds)) return json_null();
    return json_pack("{s:o, s:I, s:f}", "reason", el_json_string(claim->reason), "seconds",
                     (json_int_t)claim->seconds, "until", (double)claim->until);
}

static json_t *nodes_to_json(const el_view *view, const json_t *progress, size_t *seated)
{
    const json_t *timed = json_object_get(progress, "speeds");
    bool current = el_json_integer(timed, "generation") == view->generation.token;
    json_t *nodes = json_array();
    for (const el_node *node = view->nodes; node && node < view->nodes + view->node_count; node++) {
        json_t *ranks = ranks_of(view, node, current ? json_object_get(timed, "speeds") : NULL);
        bool is_seated = json_array_size(ranks) > 0;
        *seated += is_seated;
        (void)json_array_append_new(
            nodes, json_pack("{s:o, s:o, s:s, s:b, s:o, s:o}", "name", el_json_string(node->name),
                             "address", el_json_string(node->address.host), "role",
                             role_of(view, node, is_seated), "holds_state", node->holds_state,
                             "ranks", ranks, "quarantine", quarantine_of(node, is_seated)));
    }
    return nodes;
}

static const char *state_of(const el_view *view, size_t seated)
{
    if (el_orders_say_stop(view)) return view->node_count > 0 ? "stopping" : "stopped";
    if (seated > 0) return view->generation.waiting ? "waiting" : "training";
    if (view->node_count > 0) return "waiting";
    if (view->ending.token == 0 || view->ending_revision < view->generation_revision)
        return "not running";
    return view->ending.failed ? "failed" : "finished";
}

/* Releases `base`. Whatever `progress` lacks is null, so every status has the same fields. */
static json_t *with_progress(json_t *base, json_t *progress)
{
    json_t *blank = el_job_progress_to_json(&(el_job_progress){0}, 0);
    bool whole = base && blank;
    const char *key;
    const json_t *value;
    json_object_foreach (blank, key, value) {
        json_t *known = json_object_get(progress, key);
        whole = whole && json_object_set(base, key, known ? known : json_null()) == 0;
    }
    json_decref(blank);
    if (whole) return base;
    json_decref(base);
    return NULL;
}

static json_t *frame(const char *job, const char *state, double now, json_t *nodes,
                     const el_generation *generation, const json_t *progress)
{
    return json_pack("{s:o, s:s, s:f, s:I, s:I, s:O?, s:O?, s:O?, s:o}", "job", el_json_string(job),
                     "state", state, "time", now, "generation", (json_int_t)generation->number,
                     "world", (json_int_t)generation->world, "min_nodes",
                     json_object_get(progress, "min_nodes"), "max_nodes",
                     json_object_get(progress, "max_nodes"), "micro_batches",
                     json_object_get(progress, "micro_batches"), "nodes", nodes);
}

json_t *el_status_of_job(const char *job_id, const el_view *view, json_t *progress, double now)
{
    static const el_generation none;
    size_t seated = 0;
    json_t *nodes = view ? nodes_to_json(view, progress, &seated) : json_array();
    return with_progress(frame(job_id, view ? state_of(view, seated) : "waiting", now, nodes,
                               seated > 0 ? &view->generation : &none, progress),
                         progress);
}

json_t *el_status_of_folder(const char *name, const el_job_progress *progress, double now)
{
    json_t *fields = el_job_progress_to_json(progress, 0);
    json_t *status = fields ? frame(name, progress->outcome ? progress->outcome : "unfinished", now,
                                    json_array(), &(el_generation){0}, NULL)
                            : NULL;
    status = with_progress(status, fields);
    json_decref(fields);
    return status;
}
