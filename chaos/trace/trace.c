#include "chaos/trace/trace.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/process.h"
#include "common/base/text.h"

void el_trace_deinit(el_trace *trace)
{
    free(trace->nodes);
    free(trace->records);
    free(trace->commits);
    free(trace->faults);
    free(trace->notices);
    free(trace->samples);
    *trace = (el_trace){0};
}

/* The array with room for one more item, or NULL. It doubles whenever `count` is a power of two. */
static void *with_room(void *items, size_t count, size_t item_bytes)
{
    if (count & (count - 1)) return items;
    return reallocarray(items, EL_MAX(2 * count, 1), item_bytes);
}

el_status el_trace_add_node(el_trace *trace, const char *name, el_error *err)
{
    el_trace_node *nodes = with_room(trace->nodes, trace->node_count, sizeof *nodes);
    if (!nodes) return el_fail_nomem(err, "recording a node");
    trace->nodes = nodes;
    el_trace_node *node = &nodes[trace->node_count++];
    *node = (el_trace_node){0};
    EL_ASSERT(el_copy(node->name, sizeof node->name, name));
    return EL_OK;
}

el_status el_trace_add_fault(el_trace *trace, const el_fault *fault, el_error *err)
{
    el_fault *faults = with_room(trace->faults, trace->fault_count, sizeof *faults);
    if (!faults) return el_fail_nomem(err, "recording a fault");
    trace->faults = faults;
    faults[trace->fault_count] = *fault;
    faults[trace->fault_count++].first_notice = trace->notice_count;
    return EL_OK;
}

el_status el_trace_add_sample(el_trace *trace, const el_usage_sample *sample, el_error *err)
{
    el_usage_sample *samples = with_room(trace->samples, trace->sample_count, sizeof *samples);
    if (!samples) return el_fail_nomem(err, "recording a sample");
    trace->samples = samples;
    samples[trace->sample_count++] = *sample;
    return EL_OK;
}

static EL_PRINTF(6) el_status
    add_notice(el_trace *trace, el_notice_kind kind, const json_t *event, const char *subject,
               el_error *err, const char *format, ...)
{
    el_notice *notices = with_room(trace->notices, trace->notice_count, sizeof *notices);
    if (!notices) return el_fail_nomem(err, "recording an event");
    trace->notices = notices;
    el_notice *notice = &notices[trace->notice_count++];
    *notice = (el_notice){.kind = kind,
                          .time = el_json_real(event, "time"),
                          .step = el_json_integer(event, "step"),
                          .generation = el_json_integer(event, "generation")};
    el_copy(notice->subject, sizeof notice->subject, subject);
    va_list args;
    va_start(args, format);
    el_vformat(notice->text, sizeof notice->text, format, args);
    va_end(args);
    return EL_OK;
}

static el_notice *find_generation(const el_trace *trace, int64_t number)
{
    for (size_t i = trace->notice_count; number <= trace->newest_generation && i-- > 0;)
        if (trace->notices[i].kind == EL_NOTICE_GENERATION &&
            trace->notices[i].generation == number)
            return &trace->notices[i];
    return NULL;
}

static el_status add_generation(el_trace *trace, const json_t *event, el_error *err)
{
    int64_t number = el_json_integer(event, "generation");
    if (find_generation(trace, number)) return EL_OK;
    trace->newest_generation = EL_MAX(trace->newest_generation, number);
    EL_TRY(add_notice(trace, EL_NOTICE_GENERATION, event, "", err, "%s",
                      el_json_text(event, "reason")));
    trace->notices[trace->notice_count - 1].changes =
        el_changes_from_json(json_object_get(event, "changes"));
    return EL_OK;
}

static el_status add_checkpoint(el_trace *trace, const json_t *event, el_error *err)
{
    int64_t step = el_json_integer(event, "step");
    if (trace->save_count > 0 && step == trace->saved_step) return EL_OK;
    trace->save_count++;
    trace->saved_step = step;
    return add_notice(trace, EL_NOTICE_CHECKPOINT, event, "", err, "a checkpoint");
}

static bool find_node(const el_trace *trace, const char *name, size_t *out)
{
    for (size_t node = 0; name && node < trace->node_count; node++) {
        if (el_same(trace->nodes[node].name, name)) {
            *out = node;
            return true;
        }
    }
    return false;
}

static el_status add_quarantine(el_trace *trace, const json_t *event, el_error *err)
{
    const char *about = el_json_text(event, "node");
    size_t node;
    if (!find_node(trace, about, &node) || trace->nodes[node].quarantined) return EL_OK;
    trace->nodes[node].quarantined = true;
    return add_notice(trace, EL_NOTICE_QUARANTINED, event, about, err,
                      "node %s is quarantined: it %s", about, el_json_text(event, "reason"));
}

static const char *describe_corruption(const char *kind)
{
    if (el_same(kind, "not_finite")) return "a gradient is not finite";
    return el_same(kind, "gradient") ? "a gradient is wrong" : "the state is corrupt";
}

static el_status add_any_notice(el_trace *trace, size_t node, const json_t *event, el_error *err)
{
    const char *name = el_json_text(event, "event");
    const char *about = el_json_text(event, "node");
    if (el_same(name, "generation") || el_same(name, "waiting"))
        return add_generation(trace, event, err);
    if (el_same(name, "checkpoint")) return add_checkpoint(trace, event, err);
    if (el_same(name, "quarantined")) return add_quarantine(trace, event, err);
    if (el_same(name, "checkpoint_failed"))
        return add_notice(trace, EL_NOTICE_SAVE_FAILED, event, trace->nodes[node].name, err,
                          "a save failed: %s", el_json_text(event, "reason"));
    if (el_same(name, "straggler"))
        return add_notice(trace, EL_NOTICE_STRAGGLER, event, about, err, "node %s is a straggler",
                          about);
    if (el_same(name, "caught_up"))
        return add_notice(trace, EL_NOTICE_CAUGHT_UP, event, about, err, "node %s has caught up",
                          about);
    if (el_same(name, "corruption"))
        return add_notice(trace, EL_NOTICE_CORRUPTION, event, about, err, "%s %s%s",
                          describe_corruption(el_json_text(event, "kind")),
                          *about ? "on node " : "with no majority", about);
    return EL_OK;
}

static el_status add_record(el_trace *trace, el_trace_record_kind kind, size_t node,
                            const json_t *event, el_error *err)
{
    el_trace_record *records = with_room(trace->records, trace->record_count, sizeof *records);
    if (!records) return el_fail_nomem(err, "recording an event");
    trace->records = records;
    records[trace->record_count++] = (el_trace_record){
        .kind = kind,
        .node = node,
        .time = el_json_real(event, "time"),
        .step = el_json_integer(event, "step"),
        .generation = el_json_integer(event, "generation"),
        .loss = el_json_real(event, "loss"),
        .pid = (pid_t)el_json_integer(event, "pid"),
        .earlier_step = trace->nodes[node].last_step,
    };
    return EL_OK;
}

static el_status add_commit(el_trace *trace, const el_trace_commit *commit, el_error *err)
{
    size_t index = el_trace_find_commit(trace, commit->generation, commit->step);
    if (index < trace->commit_count) {
        el_trace_commit *known = &trace->commits[index];
        if (known->generation == commit->generation && known->step == commit->step) {
            known->time = EL_MIN(known->time, commit->time);
            known->witnesses++;
            return EL_OK;
        }
    }
    el_trace_commit *commits = with_room(trace->commits, trace->commit_count, sizeof *commits);
    if (!commits) return el_fail_nomem(err, "recording a step");
    trace->commits = commits;
    memmove(commits + index + 1, commits + index, (trace->commit_count - index) * sizeof *commit);
    commits[index] = *commit;
    trace->commit_count++;
    return EL_OK;
}

static el_status add_step(el_trace *trace, size_t node, const json_t *event, el_error *err)
{
    EL_TRY(add_record(trace, EL_RECORD_STEP, node, event, err));
    trace->nodes[node].last_step = trace->record_count;
    trace->total_steps = el_json_integer(event, "total_steps");
    trace->has_losses |= json_is_number(json_object_get(event, "loss"));
    el_trace_commit commit = {
        .generation = el_json_integer(event, "generation"),
        .step = el_json_integer(event, "step"),
        .time = el_json_real(event, "time"),
        .loss = el_json_real(event, "loss"),
        .epoch_end = el_json_flag(event, "epoch_end"),
        .witnesses = 1,
    };
    return add_commit(trace, &commit, err);
}

static el_status add_worker(el_trace *trace, size_t node, const json_t *event, el_error *err)
{
    size_t local_rank = (size_t)el_json_integer(event, "local_rank");
    trace->nodes[node].workers_started++;
    if (local_rank < EL_TRACE_WORKER_LIMIT)
        trace->nodes[node].workers[local_rank] = (pid_t)el_json_integer(event, "pid");
    return add_record(trace, EL_RECORD_WORKER_STARTED, node, event, err);
}

static void note_generation(el_trace *trace, size_t node, const json_t *event)
{
    el_trace_group seating = {.generation = el_json_integer(event, "generation"),
                              .world = el_json_integer(event, "world")};
    if (trace->nodes[node].first_generation == 0)
        trace->nodes[node].first_generation = seating.generation;
    if (seating.generation <= trace->seating.generation) return;

    const json_t *members = json_object_get(event, "members");
    for (size_t i = 0; i < EL_MIN(json_array_size(members), EL_TRACE_NODE_LIMIT); i++) {
        const char *name = json_string_value(json_array_get(members, i));
        if (find_node(trace, name, &seating.members[seating.member_count])) seating.member_count++;
    }
    trace->seating = seating;
}

static void note_evaluation(el_trace *trace, const json_t *event)
{
    int64_t step = el_json_integer(event, "step");
    if (step < trace->evaluated_step) return;
    trace->evaluated_step = step;
    trace->top1 = el_json_real(event, "top1");
}

static void note_learning(el_trace *trace, const json_t *event)
{
    el_notice *generation = find_generation(trace, el_json_integer(event, "generation"));
    size_t behind = (size_t)el_json_integer(event, "behind");
    if (generation) generation->catch_up_steps = EL_MAX(generation->catch_up_steps, behind);
}

el_status el_trace_add_event(el_trace *trace, size_t node, const json_t *event, el_error *err)
{
    EL_ASSERT(node < trace->node_count);
    el_trace_node *source = &trace->nodes[node];
    source->last_time = el_json_real(event, "time");
    if (source->first_time == 0) source->first_time = source->last_time;
    const char *name = el_json_text(event, "event");
    if (el_same(name, "step")) return add_step(trace, node, event, err);
    if (el_same(name, "worker_started")) return add_worker(trace, node, event, err);
    if (el_same(name, "worker_exited"))
        return add_record(trace, EL_RECORD_WORKER_EXITED, node, event, err);
    if (el_same(name, "restored") && el_same(el_json_text(event, "source"), "checkpoint"))
        return add_record(trace, EL_RECORD_CHECKPOINT_READ, node, event, err);

    if (el_same(name, "generation")) note_generation(trace, node, event);
    if (el_same(name, "evaluation")) note_evaluation(trace, event);
    if (el_same(name, "learning")) note_learning(trace, event);
    if (el_same(name, "finished"))
        el_copy(trace->nodes[node].digest, EL_DIGEST_TEXT_BYTES, el_json_text(event, "digest"));
    return add_any_notice(trace, node, event, err);
}

bool el_trace_node_is_live(const el_trace_node *node)
{
    return !node->killed && !node->exited;
}

bool el_trace_node_has_failed(const el_trace_node *node)
{
    if (!node->exited || node->wait_status == 0) return false;
    return node->drained ? el_exit_code_of(node->wait_status) != EL_EXIT_LEFT : !node->killed;
}

bool el_trace_has_leavers(const el_trace *trace)
{
    for (size_t i = 0; i < trace->node_count; i++) {
        const el_trace_node *node = &trace->nodes[i];
        if (!node->exited && (node->drained || (node->quarantined && !node->killed))) return true;
    }
    return false;
}

size_t el_trace_live_nodes(const el_trace *trace)
{
    size_t count = 0;
    for (size_t node = 0; node < trace->node_count; node++)
        count += el_trace_node_is_live(&trace->nodes[node]);
    return count;
}

bool el_trace_ended_by(const el_trace *trace, double time)
{
    if (trace->commit_count == 0) return false;
    const el_trace_commit *last = &trace->commits[trace->commit_count - 1];
    return last->step == trace->total_steps && time >= last->time;
}

bool el_trace_is_straggling(const el_trace *trace, const char *name)
{
    /* Two nodes log each of these, so the last one read need not be the newest. */
    const el_notice *newest = NULL;
    for (size_t i = trace->notice_count;
         i-- > 0 && trace->notices[i].kind != EL_NOTICE_GENERATION;) {
        const el_notice *notice = &trace->notices[i];
        bool of_pace = notice->kind == EL_NOTICE_STRAGGLER || notice->kind == EL_NOTICE_CAUGHT_UP;
        if (of_pace && el_same(notice->subject, name) && (!newest || notice->step > newest->step))
            newest = notice;
    }
    return newest && newest->kind == EL_NOTICE_STRAGGLER;
}

size_t el_trace_catch_up_steps(const el_trace *trace, int64_t generation)
{
    const el_notice *notice = find_generation(trace, generation);
    return notice ? notice->catch_up_steps : 0;
}

const char *el_trace_victim(const el_trace *trace, const el_fault *fault)
{
    if (el_fault_is(fault->kind, EL_AT_ALL)) return "all";
    if (el_fault_is(fault->kind, EL_AT_STORE)) return "store";
    return el_fault_is(fault->kind, EL_AT_ETCD) ? "etcd" : trace->nodes[fault->node].name;
}

pid_t el_trace_worker(const el_trace *trace, size_t node, size_t local_rank)
{
    return trace->nodes[node].workers[local_rank];
}

bool el_trace_find_worker(const el_trace *trace, pid_t worker, size_t *out_node)
{
    for (size_t i = trace->record_count; i-- > 0;) {
        const el_trace_record *record = &trace->records[i];
        if (record->kind == EL_RECORD_WORKER_STARTED && record->pid == worker &&
            el_trace_node_is_live(&trace->nodes[record->node])) {
            *out_node = record->node;
            return true;
        }
    }
    return false;
}

size_t el_trace_find_commit(const el_trace *trace, int64_t generation, int64_t step)
{
    size_t low = 0;
    size_t high = trace->commit_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const el_trace_commit *commit = &trace->commits[middle];
        if (commit->generation < generation ||
            (commit->generation == generation && commit->step < step))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const el_trace_commit *el_reference_step(const el_trace *reference, int64_t step)
{
    if (step < 1 || (size_t)step > reference->commit_count) return NULL;
    const el_trace_commit *commit = &reference->commits[step - 1];
    return commit->step == step ? commit : NULL;
}
