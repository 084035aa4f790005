#include "story.h"

#include <inttypes.h>

#include "common/base/json.h"
#include "common/base/text.h"

static void add_event(el_trace *trace, size_t node, double time, const char *name,
                      const char *fields)
{
    char text[1024];
    assert_true(
        el_format(text, sizeof text, "{'time': %.6f, 'event': '%s', %s}", time, name, fields));
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *event = json_loads(text, 0, NULL);
    assert_non_null(event);
    el_error err;
    assert_ok(el_trace_add_event(trace, node, event, &err));
    json_decref(event);
}

static void add_step(el_trace *trace, size_t node, double time, int64_t generation, int64_t step)
{
    char fields[256];
    el_format(fields, sizeof fields,
              "'step': %" PRId64 ", 'generation': %" PRId64
              ", 'loss': %.9g, 'total_steps': %d, 'epoch_end': %s",
              step, generation, 1.0 / (double)step, TOTAL_STEPS,
              step % EPOCH_STEPS ? "false" : "true");
    add_event(trace, node, time, "step", fields);
}

static void add_ending(el_trace *trace, size_t node, double time)
{
    add_event(trace, node, time, "evaluation", "'step': 100, 'top1': 88.5");
    add_event(trace, node, time, "finished", "'step': 100, 'digest': 'abc123'");
}

void story_log(story *tale, size_t node, const char *event, const char *fields, ...)
{
    char text[512];
    va_list args;
    va_start(args, fields);
    assert_true(el_vformat(text, sizeof text, fields, args));
    va_end(args);
    add_event(&tale->evidence.run, node, tale->now, event, text);
}

void story_log_step(story *tale, size_t node, int64_t step)
{
    add_step(&tale->evidence.run, node, tale->now, tale->generation, step);
}

void story_start_worker(story *tale, size_t node)
{
    story_log(tale, node, "worker_started", "'pid': %d, 'local_rank': 0", ++tale->last_pid);
}

size_t story_start_node(story *tale)
{
    size_t node = tale->evidence.run.node_count;
    char name[EL_NODE_NAME_BYTES];
    el_format(name, sizeof name, "node-%zu", node);
    el_error err;
    assert_ok(el_trace_add_node(&tale->evidence.run, name, &err));
    story_start_worker(tale, node);
    return node;
}

void story_seat(story *tale)
{
    const el_trace *run = &tale->evidence.run;
    char members[256] = "";
    for (size_t node = 0; node < run->node_count; node++)
        if (el_trace_node_is_live(&run->nodes[node]))
            el_append(members, sizeof members, "%s'%s'", *members ? ", " : "",
                      run->nodes[node].name);
    char reason[128] = "";
    for (size_t i = 0; i < tale->changes.count; i++)
        el_append(reason, sizeof reason, "%snode %s %s", i > 0 ? "; " : "",
                  tale->changes.items[i].node, el_change_name(tale->changes.items[i].kind));
    char changes[256];
    json_t *list = el_changes_to_json(&tale->changes);
    el_json_show(changes, sizeof changes, list);
    json_decref(list);
    tale->generation++;
    for (size_t node = 0; node < run->node_count; node++)
        if (el_trace_node_is_live(&run->nodes[node]))
            story_log(tale, node, "generation",
                      "'generation': %" PRId64
                      ", 'world': %zu, 'members': [%s], 'reason': '%s', 'changes': %s",
                      tale->generation, el_trace_live_nodes(run), members, reason, changes);
    tale->changes = (el_changes){0};
}

void story_train_to(story *tale, int64_t step)
{
    const el_trace_group *seating = &tale->evidence.run.seating;
    while (tale->step < step) {
        tale->now += STEP_SECONDS;
        tale->step++;
        for (size_t seat = 0; seat < seating->member_count; seat++)
            story_log_step(tale, seating->members[seat], tale->step);
    }
}

size_t story_inject(story *tale, el_fault_kind kind, size_t node)
{
    el_trace *run = &tale->evidence.run;
    tale->now += STEP_SECONDS / 2;
    el_fault fault = {.kind = kind,
                      .time = tale->now,
                      .step = tale->step,
                      .generation = tale->generation,
                      .world = run->seating.world,
                      .node = kind == EL_JOIN_NODE ? story_start_node(tale) : node,
                      .nodes_before = run->seating.member_count};
    tale->now += STEP_SECONDS / 2;
    el_change_kind blame = kind == EL_JOIN_NODE ? EL_CHANGE_JOINED : el_fault_class_of(kind)->blame;
    if (blame != EL_CHANGE_NONE) el_changes_add(&tale->changes, run->nodes[fault.node].name, blame);
    if (el_fault_is(kind, EL_AT_WORKER | EL_LETHAL)) {
        fault.worker = el_trace_worker(run, node, 0);
        story_log(tale, node, "worker_exited", "'pid': %d, 'local_rank': 0", fault.worker);
        story_start_worker(tale, node);
    }
    for (size_t i = 0; i < run->node_count; i++)
        if (kind == EL_KILL_ALL || (kind == EL_KILL_NODE && i == node)) run->nodes[i].killed = true;
    fault.nodes_after = el_trace_live_nodes(run);
    el_error err;
    assert_ok(el_trace_add_fault(run, &fault, &err));
    return run->fault_count - 1;
}

void story_finish(story *tale)
{
    el_trace *run = &tale->evidence.run;
    story_train_to(tale, TOTAL_STEPS);
    for (size_t node = 0; node < run->node_count; node++) {
        if (!el_trace_node_is_live(&run->nodes[node])) continue;
        add_ending(run, node, tale->now);
        story_log(tale, node, "worker_exited", "'pid': %d", el_trace_worker(run, node, 0));
        run->nodes[node].exited = true;
    }
}

int story_open(void **state)
{
    story *tale = calloc(1, sizeof *tale);
    if (!tale) return -1;
    *state = tale;
    tale->evidence.workers_per_node = 1;
    tale->last_pid = 1000;

    el_trace *reference = &tale->evidence.reference;
    el_error err;
    assert_ok(el_trace_add_node(reference, "local", &err));
    for (int64_t step = 1; step <= TOTAL_STEPS; step++)
        add_step(reference, 0, (double)step, 1, step);
    add_ending(reference, 0, TOTAL_STEPS);

    for (int i = 0; i < 3; i++)
        story_start_node(tale);
    story_seat(tale);
    return 0;
}

int story_close(void **state)
{
    story *tale = *state;
    el_trace_deinit(&tale->evidence.reference);
    el_trace_deinit(&tale->evidence.run);
    free(tale);
    return 0;
}
