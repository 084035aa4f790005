#include "agent/event_log.h"

#include <inttypes.h>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"

void el_event_log_init(el_event_log *log)
{
    *log = (el_event_log){0};
}

el_status el_event_log_open(el_event_log *log, const char *work_dir, const char *node,
                            el_error *err)
{
    return el_events_open(&log->events, work_dir, node, err);
}

void el_event_log_deinit(el_event_log *log)
{
    el_events_close(&log->events);
    el_job_progress_deinit(&log->progress);
}

static void count_event(el_event_log *log, json_t *event)
{
    if (json_object_set_new(event, "time", json_real(el_unix_seconds())) == 0)
        (void)el_job_progress_add(&log->progress, "", event);
    json_decref(event);
}

static void write_event(el_event_log *log, json_t *event)
{
    el_events_write(&log->events, json_incref(event));
    count_event(log, event);
}

static void go_back(el_event_log *log, int64_t step)
{
    if (step >= log->step) return;
    log->step = step;
    log->evaluated_step = log->saved_step = 0;
}

/* Workers' reports are not read in the order in which they were made, so a repeat is anything that
 * is not ahead of what was logged. Only a new generation can set the count back. */
static bool is_repeat(el_event_log *log, const json_t *event)
{
    const char *kind = el_json_text(event, "event");
    int64_t step = el_json_integer(event, "step");
    int64_t generation = el_json_integer(event, "generation");
    bool restored = el_same(kind, "restored");
    if ((restored || el_same(kind, "step")) && generation > log->generation) {
        log->generation = generation;
        if (restored || step == 1) go_back(log, restored ? step : 0);
    }

    if (el_same(kind, "step")) {
        if (step <= log->step || generation < log->generation) return true;
        log->step = step;
        log->highest_step = EL_MAX(log->highest_step, step);
    } else if (el_same(kind, "evaluation")) {
        if (step <= log->evaluated_step) return true;
        log->evaluated_step = step;
    } else if (el_same(kind, "checkpoint")) {
        const char *path = el_json_text(event, "path");
        if (step < log->saved_step || el_same(path, log->saved_path.text)) return true;
        log->saved_step = step;
        el_copy(log->saved_path.text, sizeof log->saved_path.text, path);
    }
    return false;
}

void el_event_log_relay(el_event_log *log, json_t *event)
{
    const char *kind = el_json_text(event, "event");
    if (el_same(kind, "checkpoint") ||
        (el_same(kind, "restored") && el_same(el_json_text(event, "source"), "checkpoint")))
        log->durable_step = EL_MAX(log->durable_step, el_json_integer(event, "step"));
    if (*kind && !is_repeat(log, event)) write_event(log, json_incref(event));
}

static json_t *member_names(const el_generation *generation)
{
    json_t *names = json_array();
    for (size_t i = 0; i < generation->world; i++) {
        const char *name = generation->seats[i].node;
        if (i > 0 && el_same(name, generation->seats[i - 1].node)) continue;
        if (json_array_append_new(names, json_string(name)) != 0) {
            json_decref(names);
            return NULL;
        }
    }
    return names;
}

static json_t *generation_event(const el_generation *generation)
{
    return json_pack(
        "{s:s, s:I, s:I, s:I, s:o, s:o, s:o}", "event",
        generation->waiting ? "waiting" : "generation", "generation",
        (json_int_t)generation->number, "nodes", (json_int_t)el_generation_nodes(generation),
        "world", (json_int_t)generation->world, "reason", el_json_string(generation->reason),
        "changes", el_changes_to_json(&generation->changes), "members", member_names(generation));
}

void el_event_log_count_generation(el_event_log *log, const el_generation *generation)
{
    /* Before this node's first seat, the generation may be an earlier run's. */
    if (log->progress.changes) count_event(log, generation_event(generation));
}

void el_event_log_generation(el_event_log *log, const el_generation *generation, el_range nodes,
                             bool saves)
{
    size_t count = el_generation_nodes(generation);
    write_event(log, generation_event(generation));
    if (generation->waiting)
        el_log("down to %zu of at least %" PRId64 " nodes, so %s and waiting: %s", count, nodes.min,
               saves ? "saving" : "stopping", generation->reason);
    else
        el_log("generation %" PRId64 " has %zu node%s and %zu worker%s: %s", generation->number,
               count, el_plural(count), generation->world, el_plural(generation->world),
               generation->reason);
}

void el_event_log_save_failed_elsewhere(el_event_log *log, int64_t step)
{
    count_event(log,
                json_pack("{s:s, s:I, s:s}", "event", "checkpoint_failed", "step", (json_int_t)step,
                          "reason",
                          "another rank could not write its shard, and its node's log says why"));
}

void el_event_log_worker_started(el_event_log *log, pid_t pid, size_t local_rank)
{
    write_event(log, json_pack("{s:s, s:i, s:i}", "event", "worker_started", "pid", (int)pid,
                               "local_rank", (int)local_rank));
}

void el_event_log_worker_exited(el_event_log *log, pid_t pid, size_t local_rank, const char *how)
{
    write_event(log, json_pack("{s:s, s:i, s:i, s:o}", "event", "worker_exited", "pid", (int)pid,
                               "local_rank", (int)local_rank, "reason", el_json_string(how)));
}

void el_event_log_losses(el_event_log *log, uint64_t worker_log_lines)
{
    el_events_note_losses(&log->events);
    el_events_output_lost(&log->events, "logs", worker_log_lines);
}

void el_event_log_spare(el_event_log *log, const el_generation *generation)
{
    write_event(log, json_pack("{s:s, s:I}", "event", "spare", "generation",
                               (json_int_t)generation->number));
    el_log("the job has all the nodes that it may have; waiting as a spare");
}

void el_event_log_evicted(el_event_log *log, const char *why, const char *outlook)
{
    el_warn("this node %s; %s", why, outlook);
    write_event(log, json_pack("{s:s, s:o}", "event", "evicted", "reason", el_json_string(why)));
}

void el_event_log_quarantined(el_event_log *log, const char *node, const char *reason,
                              int64_t seconds)
{
    char length[40] = "";
    el_append_duration(length, sizeof length, (double)seconds);
    el_warn("node %s is quarantined for %s: it %s", node, length, reason);
    write_event(log, json_pack("{s:s, s:o, s:o, s:I}", "event", "quarantined", "node",
                               el_json_string(node), "reason", el_json_string(reason), "seconds",
                               (json_int_t)seconds));
}

void el_event_log_error(el_event_log *log, const el_error *err)
{
    write_event(log, json_pack("{s:s, s:i, s:o}", "event", "error", "exit_code",
                               el_exit_code(err->status), "message", el_json_string(err->message)));
    (void)el_report_error(err);
}

void el_event_log_finished(el_event_log *log, const char *work_dir, const el_ending *ending,
                           bool already)
{
    if (ending) {
        el_events_finished(&log->events, work_dir, ending->step, ending->detail, already);
        return;
    }
    write_event(log, json_pack("{s:s}", "event", "finished"));
    el_log("the job has finished");
}

void el_event_log_left(el_event_log *log, const char *work_dir, int64_t step, bool saved,
                       bool job_goes_on)
{
    el_events_left(&log->events, work_dir, step, saved, job_goes_on);
}

void el_event_log_stopped(el_event_log *log, int64_t step, bool saved)
{
    write_event(log, json_pack("{s:s, s:I, s:b}", "event", "stopped", "step", (json_int_t)step,
                               "saved", saved));
}
