#include "chaos/inject/scenario.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "chaos/trace/trace.h"
#include "common/base/json.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "trainer/job/document.h"

enum { FAULT_LIMIT = 10000, SHOWN_BYTES = 80 };
static const double STEP_LIMIT = 1e12;
static const double SECONDS_LIMIT = 86400;

/* The nodes that are alive, by the numbers in their names, in rising order. */
typedef struct {
    const el_scenario_limits *limits;
    size_t numbers[EL_TRACE_NODE_LIMIT];
    size_t count, started;
} cast;

static void start_nodes(cast *nodes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        nodes->numbers[nodes->count++] = ++nodes->started;
}

static void remove_node(cast *nodes, size_t number)
{
    size_t kept = 0;
    for (size_t i = 0; i < nodes->count; i++)
        if (nodes->numbers[i] != number) nodes->numbers[kept++] = nodes->numbers[i];
    nodes->count = kept;
}

static bool takes_key(el_fault_kind kind, const char *key)
{
    if (el_same(key, "node")) return kind != EL_JOIN_NODE && el_fault_strikes_one_node(kind);
    if (el_same(key, "peer")) return el_fault_is(kind, EL_AT_TWO);
    if (el_same(key, "worker")) return el_fault_is(kind, EL_AT_WORKER);
    if (el_same(key, "point")) return el_fault_class_of(kind)->point_prefix != NULL;
    if (el_same(key, "seconds")) return el_fault_is(kind, EL_LASTS);
    if (el_same(key, "nodes")) return el_fault_is(kind, EL_AT_ALL | EL_LETHAL);
    return true;
}

static el_status check_key(const char *key, el_error *err)
{
    static const char *const keys[] = {"fault", "step",   "after_steps", "after_seconds", "node",
                                       "peer",  "worker", "point",       "seconds",       "nodes"};
    el_suggestion suggestion = {.typed = key};
    for (size_t i = 0; i < EL_COUNT(keys); i++) {
        if (el_same(key, keys[i])) return EL_OK;
        el_suggestion_offer(&suggestion, keys[i]);
    }
    return el_fail(err, EL_INVALID, "unknown key \"%s\"; did you mean \"%s\"?", key,
                   suggestion.best);
}

static el_status refuse(const json_t *entry, const char *key, const char *wanted, el_error *err)
{
    char shown[SHOWN_BYTES];
    el_json_show(shown, sizeof shown, json_object_get(entry, key));
    return el_fail(err, EL_INVALID, "\"%s\" must be %s, not %s", key, wanted, shown);
}

/* Leaves *out as it is if the key is absent. */
static el_status read_number(const json_t *entry, const char *key, bool whole, double min,
                             double max, double *out, el_error *err)
{
    const json_t *value = json_object_get(entry, key);
    if (!value) return EL_OK;
    double number = json_number_value(value);
    if (json_is_number(value) && number >= min && number <= max &&
        (!whole || number == floor(number))) {
        *out = number;
        return EL_OK;
    }
    char wanted[SHOWN_BYTES];
    el_format(wanted, sizeof wanted, "a %snumber from %g to %g", whole ? "whole " : "", min, max);
    return refuse(entry, key, wanted, err);
}

static el_status read_kind(json_t *entry, el_fault_kind *out, el_error *err)
{
    const char *key;
    const json_t *value;
    void *next;
    json_object_foreach_safe (entry, next, key, value) {
        EL_TRY(check_key(key, err));
        /* As in a job file, null stands for the default. */
        if (json_is_null(value)) (void)json_object_del(entry, key);
    }
    const char *name = json_string_value(json_object_get(entry, "fault"));
    if (!name) return refuse(entry, "fault", "the name of a fault", err);
    EL_TRY(el_fault_kind_parse(name, out, err));
    json_object_foreach (entry, key, value) {
        if (!takes_key(*out, key)) return el_fail(err, EL_INVALID, "%s takes no \"%s\"", name, key);
    }
    return EL_OK;
}

static el_status read_times(const json_t *entry, el_fault_plan *plan, el_error *err)
{
    if (!!json_object_get(entry, "step") + !!json_object_get(entry, "after_steps") +
            !!json_object_get(entry, "after_seconds") >
        1)
        return el_fail(err, EL_INVALID,
                       "give only one of \"step\", \"after_steps\" and \"after_seconds\"");
    double step = 0;
    double steps = 0;
    EL_TRY(read_number(entry, "step", true, 1, STEP_LIMIT, &step, err));
    EL_TRY(read_number(entry, "after_steps", true, 0, STEP_LIMIT, &steps, err));
    plan->at_step = (int64_t)step;
    plan->after_steps = (size_t)steps;
    EL_TRY(read_number(entry, "after_seconds", false, 0, SECONDS_LIMIT, &plan->after_seconds, err));
    return read_number(entry, "seconds", false, 0.001, SECONDS_LIMIT, &plan->seconds, err);
}

/* Leaves *out as it is if the key is absent. */
static el_status read_node(const json_t *entry, const char *key, const cast *nodes, size_t taken,
                           size_t *out, el_error *err)
{
    if (!json_object_get(entry, key)) return EL_OK;
    char wanted[256] = "one of the nodes that it can be by then (";
    const char *separator = "";
    for (size_t i = 0; i < nodes->count; i++) {
        if (nodes->numbers[i] == taken) continue;
        char name[EL_NODE_NAME_BYTES];
        el_format(name, sizeof name, "node-%zu", nodes->numbers[i]);
        if (el_same(name, el_json_text(entry, key))) {
            *out = nodes->numbers[i];
            return EL_OK;
        }
        el_append(wanted, sizeof wanted, "%s\"%s\"", separator, name);
        separator = ", ";
    }
    el_append(wanted, sizeof wanted, ")");
    return refuse(entry, key, wanted, err);
}

static el_status read_target(const json_t *entry, const cast *nodes, el_fault_plan *plan,
                             el_error *err)
{
    const char *name = el_fault_name(plan->kind);
    size_t least = el_fault_least_nodes(plan->kind, nodes->limits->nodes.min);
    if (nodes->count < least)
        return el_fail(err, EL_INVALID, "%s needs %zu nodes, and the job has %zu by then", name,
                       least, nodes->count);
    /* Which rank publishes or prunes is known only at the time. */
    if (plan->kind != EL_CRASH_SAVE) plan->node_number = nodes->numbers[0];
    EL_TRY(read_node(entry, "node", nodes, 0, &plan->node_number, err));
    EL_TRY(read_node(entry, "peer", nodes, plan->node_number, &plan->peer_number, err));
    double worker = 0;
    EL_TRY(read_number(entry, "worker", true, 0, (double)nodes->limits->workers_per_node - 1,
                       &worker, err));
    plan->local_rank = (size_t)worker;
    const json_t *point = json_object_get(entry, "point");
    if (!point) return EL_OK;
    if (!json_is_string(point)) return refuse(entry, "point", "the name of a fault point", err);
    plan->names_point = true;
    return el_fault_point_parse(plan->kind, json_string_value(point), &plan->point, err);
}

static el_status change_cast(const json_t *entry, cast *nodes, el_fault_plan *plan, el_error *err)
{
    el_range range = nodes->limits->nodes;
    if (plan->kind == EL_JOIN_NODE && nodes->count == (size_t)range.max)
        return el_fail(err, EL_INVALID,
                       "the job is full by then, so nobody can join; raise --nodes");
    if (plan->kind == EL_JOIN_NODE) plan->new_nodes = 1;
    if (el_fault_removes_node(plan->kind)) {
        remove_node(nodes, plan->node_number);
        plan->new_nodes = nodes->count < (size_t)range.min;
    }
    if (el_fault_is(plan->kind, EL_AT_ALL | EL_LETHAL)) {
        double count = (double)nodes->count;
        EL_TRY(
            read_number(entry, "nodes", true, (double)range.min, (double)range.max, &count, err));
        plan->new_nodes = (size_t)count;
        nodes->count = 0;
    }
    start_nodes(nodes, plan->new_nodes);
    return EL_OK;
}

static el_status read_plan(json_t *entry, size_t index, cast *nodes, el_fault_plan *plan,
                           el_error *err)
{
    if (!json_is_object(entry))
        return el_fail(err, EL_INVALID, "expected an object, such as {\"fault\": \"kill-node\"}");
    EL_TRY(read_kind(entry, &plan->kind, err));
    plan->delay_steps = el_random_unit(nodes->limits->seed, 2 * index);
    plan->point = el_choose_point(plan->kind, el_random(nodes->limits->seed, 2 * index + 1));
    EL_TRY(read_times(entry, plan, err));
    EL_TRY(read_target(entry, nodes, plan, err));
    return change_cast(entry, nodes, plan, err);
}

static el_status read_plans(const json_t *list, const el_scenario_limits *limits, el_scenario *out,
                            el_error *err)
{
    size_t count = json_array_size(list);
    if (count == 0 || count > FAULT_LIMIT)
        return el_fail(err, EL_INVALID,
                       "expected a list of 1 to %d faults, such as [{\"fault\": \"kill-node\"}]",
                       FAULT_LIMIT);
    el_fault_plan *plans = calloc(count, sizeof *plans);
    if (!plans) return el_fail_nomem(err, "reading a scenario");
    cast nodes = {.limits = limits};
    start_nodes(&nodes, limits->start_nodes);
    for (size_t i = 0; i < count; i++) {
        if (read_plan(json_array_get(list, i), i, &nodes, &plans[i], err) == EL_OK) continue;
        free(plans);
        el_error_prefix(err, "fault %zu", i + 1);
        return EL_INVALID;
    }
    *out = (el_scenario){plans, count};
    return EL_OK;
}

el_status el_scenario_load(const char *path, const el_scenario_limits *limits, el_scenario *out,
                           el_error *err)
{
    json_t *list = NULL;
    el_status status = el_document_read(path, NULL, &list, err);
    if (status == EL_OK) {
        status = read_plans(list, limits, out, err);
        if (status != EL_OK) el_error_prefix(err, "%s", path);
    }
    json_decref(list);
    if (status != EL_OK) el_make_printable(err->message);
    return status;
}

void el_scenario_deinit(el_scenario *scenario)
{
    free(scenario->plans);
    *scenario = (el_scenario){0};
}
