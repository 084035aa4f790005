#include "trainer/core/control/report.h"

#include <inttypes.h>

#include "common/base/console.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"

void el_worker_reporter_init(el_worker_reporter *reporter, el_agent_line *agent,
                             const char *work_dir)
{
    *reporter = (el_worker_reporter){
        .agent = agent, .work_dir = work_dir, .lock = PTHREAD_MUTEX_INITIALIZER};
}

void el_worker_reporter_deinit(el_worker_reporter *reporter)
{
    el_events_close(&reporter->events);
}

static bool has_agent(const el_worker_reporter *reporter)
{
    return reporter->agent->fd >= 0;
}

el_status el_worker_reporter_open_file(el_worker_reporter *reporter, el_error *err)
{
    EL_ASSERT(!has_agent(reporter));
    return el_events_open(&reporter->events, reporter->work_dir, "local", err);
}

bool el_report_speaks_for_node(const el_worker_reporter *reporter)
{
    return reporter->agent->local_rank == 0;
}

/* So that a large job's logs are not all the same lines, only these two speak of a rank. */
static bool speaks_of(const el_group *group, size_t rank)
{
    return group->links.rank == 0 || group->links.rank == rank;
}

static void tell(el_worker_reporter *reporter, el_worker_message message)
{
    el_agent_line_send(reporter->agent, &message);
}

/* Releases `event`. */
static void emit(el_worker_reporter *reporter, json_t *event)
{
    if (has_agent(reporter)) {
        tell(reporter, (el_worker_message){EL_WORKER_EVENT, .event = event});
        json_decref(event);
        return;
    }
    pthread_mutex_lock(&reporter->lock);
    el_events_write(&reporter->events, event);
    pthread_mutex_unlock(&reporter->lock);
}

void el_report_communicator(el_worker_reporter *reporter, const el_group *group,
                            const el_comm_choice *choice)
{
    if (!choice->is_lasting) return;
    const char *obstacle = choice->obstacle;
    bool is_news = obstacle && obstacle != reporter->last_obstacle;
    reporter->last_obstacle = obstacle;
    if (group->options.device->memory == ELASTIC_HOST || !el_report_speaks_for_node(reporter))
        return;
    if (is_news) el_warn("gradients travel over TCP, which is slower than NCCL: %s", obstacle);
    emit(reporter, json_pack("{s:s, s:I, s:s, s:s*, s:f}", "event", "communicator", "generation",
                             (json_int_t)group->generation.number, "via", obstacle ? "tcp" : "nccl",
                             "reason", obstacle, "build_ms", choice->seconds * 1e3));
}

static el_token worker_at(const el_group *group, size_t rank)
{
    return rank < group->generation.world ? group->generation.seats[rank].worker : 0;
}

void el_report_broken(el_worker_reporter *reporter, const el_group *group, const char *why)
{
    const el_links *links = &group->links;
    const el_broken_message broken = {group->generation.token, why,
                                      links->call_failed ? worker_at(group, links->callee) : 0,
                                      links->out_of_step};
    tell(reporter, (el_worker_message){EL_WORKER_BROKEN, .broken = broken});
}

void el_report_waiting(el_worker_reporter *reporter, const el_group *group, const el_wait *wait)
{
    const el_waiting_message waiting = {group->generation.token, wait->what,
                                        worker_at(group, el_links_suspect(&group->links)),
                                        (int64_t)wait->silent_ms};
    tell(reporter, (el_worker_message){EL_WORKER_WAITING, .waiting = waiting});
}

void el_report_speeds(el_worker_reporter *reporter, const el_group *group,
                      const el_stragglers *stragglers, uint64_t samples)
{
    if (!has_agent(reporter) || !el_report_speaks_for_node(reporter)) return;
    json_t *speeds = json_array();
    bool listed = true;
    for (size_t rank = 0; listed && rank < stragglers->world; rank++) {
        double micro_us = (double)stragglers->timings[stragglers->world + rank];
        json_t *speed = micro_us > 0 ? json_real((double)samples * 1e6 / micro_us) : json_null();
        listed = json_array_append_new(speeds, speed) == 0;
    }
    if (listed)
        tell(reporter,
             (el_worker_message){EL_WORKER_SPEEDS, .speeds = {group->generation.token, speeds}});
    json_decref(speeds);
}

void el_report_stragglers(el_worker_reporter *reporter, const el_group *group,
                          const el_stragglers *stragglers, uint64_t step)
{
    for (size_t rank = 0; rank < stragglers->world; rank++) {
        bool lags = stragglers->costs[rank] != EL_NORMAL_COST;
        bool lagged = stragglers->scratch[rank] != EL_NORMAL_COST;
        if (lags == lagged || !speaks_of(group, rank)) continue;
        const char *node = group->generation.seats[rank].node;
        double slowness = (double)stragglers->costs[rank] / EL_NORMAL_COST;
        if (lags)
            el_warn(
                "rank %zu on node %s takes %.1f times as long as is usual, and now gets less work",
                rank, node, slowness);
        else
            el_log("rank %zu on node %s keeps up again", rank, node);
        emit(reporter, json_pack("{s:s, s:I, s:s, s:I, s:f}", "event",
                                 lags ? "straggler" : "caught_up", "step", (json_int_t)step, "node",
                                 node, "rank", (json_int_t)rank, "slowness", slowness));
    }
}

void el_report_holding(el_worker_reporter *reporter, const el_group *group, uint64_t step)
{
    tell(reporter, (el_worker_message){EL_WORKER_HOLDING,
                                       .holding = {(int64_t)step, group->generation.token}});
}

void el_report_disputed(el_worker_reporter *reporter)
{
    tell(reporter, (el_worker_message){.type = EL_WORKER_DISPUTED});
}

void el_report_saved(el_worker_reporter *reporter, uint64_t step)
{
    tell(reporter, (el_worker_message){EL_WORKER_SAVED, .saved_step = (int64_t)step});
}

void el_report_learning(el_worker_reporter *reporter, const el_group *group, const bool *learners,
                        uint64_t step, uint64_t behind)
{
    const el_seat *seats = group->generation.seats;
    const char *last_node = "";
    for (size_t rank = 0; rank < group->links.world; rank++) {
        if (!learners[rank] || el_same(seats[rank].node, last_node)) continue;
        last_node = seats[rank].node;
        bool is_told_by_rank_0 = group->links.rank > 0 && el_same(seats[0].node, last_node);
        if (speaks_of(group, rank) && !is_told_by_rank_0)
            emit(reporter,
                 json_pack("{s:s, s:s, s:I, s:I, s:I}", "event", "learning", "node", last_node,
                           "step", (json_int_t)step, "behind", (json_int_t)behind, "generation",
                           (json_int_t)group->generation.number));
    }
}

void el_report_restored(el_worker_reporter *reporter, const el_group *group, uint64_t step,
                        const char *source)
{
    emit(reporter,
         json_pack("{s:s, s:I, s:s, s:I, s:I}", "event", "restored", "step", (json_int_t)step,
                   "source", source, "generation", (json_int_t)group->generation.number,
                   "local_rank", (json_int_t)reporter->agent->local_rank));
}

/* `rank` is -1 if nobody is named, and `in_doubt_from` 0 if no step is. */
static void emit_corruption(el_worker_reporter *reporter, const el_group *group, const char *kind,
                            int64_t rank, uint64_t step, uint64_t in_doubt_from)
{
    const char *node = rank < 0 ? NULL : group->generation.seats[rank].node;
    emit(reporter,
         json_pack("{s:s, s:s, s:I, s:s?, s:o, s:o}", "event", "corruption", "kind", kind, "step",
                   (json_int_t)step, "node", node, "rank", node ? json_integer(rank) : json_null(),
                   "in_doubt_from",
                   in_doubt_from > 0 ? json_integer((json_int_t)in_doubt_from) : json_null()));
}

void el_report_corruption(el_worker_reporter *reporter, const el_group *group, int64_t rank,
                          uint64_t step)
{
    if (!(rank < 0 ? el_report_speaks_for_node(reporter) : speaks_of(group, (size_t)rank))) return;
    const char *node = rank < 0 ? NULL : group->generation.seats[rank].node;
    if (node)
        el_warn("the state of rank %" PRId64 " on node %s changed by itself after step %" PRIu64
                ", and is replaced by the majority's. Have that machine's memory and GPU checked.",
                rank, node, step);
    else
        el_warn("the replicas differ after step %" PRIu64
                " and none has a majority, so all go back to a checkpoint",
                step);
    emit_corruption(reporter, group, "state", rank, step, 0);
}

void el_report_device_fault(el_worker_reporter *reporter, const el_group *group,
                            const el_device_fault *fault)
{
    char what[128], doubt[128] = "";
    el_format(what, sizeof what, "gave %s in step %" PRIu64,
              fault->is_nan ? "a NaN or an infinity that did not recur" : "a wrong result",
              fault->step);
    if (fault->in_doubt_from > 0)
        el_format(doubt, sizeof doubt,
                  " THE RUN IS IN DOUBT FROM STEP %" PRIu64
                  ", the first since that rank was checked.",
                  fault->in_doubt_from);
    bool is_ours = fault->put_out && fault->rank == group->links.rank;
    /* A rank that is put out speaks for its node, since it is ended as soon as its agent hears. */
    bool is_ours_to_tell =
        fault->put_out && el_same(group->generation.seats[fault->rank].node,
                                  group->generation.seats[group->links.rank].node)
            ? is_ours
            : el_report_speaks_for_node(reporter);
    if (is_ours_to_tell) {
        el_warn("rank %zu on node %s %s, %s. Have that machine's memory and GPU checked.%s",
                fault->rank, group->generation.seats[fault->rank].node, what,
                fault->put_out ? "and is put out" : "so the step is computed again", doubt);
        emit_corruption(reporter, group, fault->is_nan ? "not_finite" : "gradient",
                        (int64_t)fault->rank, fault->step, fault->in_doubt_from);
    }
    if (is_ours) tell(reporter, (el_worker_message){EL_WORKER_FAULTY, .text = what});
}

void el_report_unsettled(el_worker_reporter *reporter, const el_group *group, const size_t ranks[2],
                         uint64_t step, uint64_t in_doubt_from)
{
    if (!el_report_speaks_for_node(reporter)) return;
    const el_seat *seats = group->generation.seats;
    el_warn("rank %zu on node %s and rank %zu on node %s get different results for the same "
            "micro-batch of step %" PRIu64 ", and no third rank shows which is wrong. Either a "
            "device is faulty, or the program or its data differs between them. THE RUN IS IN "
            "DOUBT FROM STEP %" PRIu64 ".",
            ranks[0], seats[ranks[0]].node, ranks[1], seats[ranks[1]].node, step, in_doubt_from);
    emit_corruption(reporter, group, "gradient", -1, step, in_doubt_from);
}

void el_report_nondeterministic(el_worker_reporter *reporter, uint64_t step)
{
    if (!el_report_speaks_for_node(reporter)) return;
    el_warn("this program is not deterministic: a micro-batch of step %" PRIu64
            " has no one result. The replicas still agree, but the run cannot be replayed bit for "
            "bit, and devices are no longer checked against each other.",
            step);
    emit(reporter, json_pack("{s:s, s:I}", "event", "nondeterministic", "step", (json_int_t)step));
}

void el_report_computing(el_worker_reporter *reporter, const char *what)
{
    tell(reporter, (el_worker_message){EL_WORKER_COMPUTING, .text = what});
}

void el_report_mixed_numerics(el_worker_reporter *reporter, uint64_t step, const char *numerics)
{
    el_warn("workers with different numerics have taken part in this run (here: %s). The replicas "
            "still agree, but the run can no longer be replayed bit for bit.",
            numerics);
    emit(reporter, json_pack("{s:s, s:I, s:o}", "event", "mixed_numerics", "step", (json_int_t)step,
                             "numerics", el_json_string(numerics)));
}

static json_t *step_event(const el_group *group, const el_task_report *task)
{
    return json_pack("{s:s, s:I, s:I, s:I, s:I, s:I, s:b, s:I}", "event", "step", "step",
                     (json_int_t)task->progress.step, "epoch", (json_int_t)task->batch->epoch + 1,
                     "generation", (json_int_t)group->generation.number, "world",
                     (json_int_t)group->generation.world, "total_steps",
                     (json_int_t)task->total_steps, "epoch_end", task->progress.position == 0,
                     "samples", (json_int_t)task->batch->samples);
}

static json_t *evaluation_event(const el_task_report *task)
{
    return json_pack("{s:s, s:I, s:I, s:I}", "event", "evaluation", "step",
                     (json_int_t)task->progress.step, "epoch", (json_int_t)task->progress.epoch,
                     "samples", (json_int_t)task->batch->samples);
}

el_status el_report_task(el_worker_reporter *reporter, const el_group *group,
                         const el_task_report *task, el_error *err)
{
    json_t *event = task->batch->training ? step_event(group, task) : evaluation_event(task);
    if ((task->skipped && json_object_set_new(event, "skipped", json_true()) != 0) ||
        json_object_update_missing(event, task->metrics) != 0) {
        json_decref(event);
        return el_fail_nomem(err, "reporting a task");
    }
    /* The log adds this field, and a metric must not take its place. */
    (void)json_object_del(event, "time");
    emit(reporter, event);
    return EL_OK;
}

void el_report_checkpoint(el_worker_reporter *reporter, uint64_t step, const char *path,
                          double stall_ms, double seconds)
{
    emit(reporter,
         json_pack("{s:s, s:I, s:o, s:f, s:f}", "event", "checkpoint", "step", (json_int_t)step,
                   "path", el_json_string(path), "stall_ms", stall_ms, "seconds", seconds));
}

void el_report_checkpoint_failed(el_worker_reporter *reporter, uint64_t step, const char *reason)
{
    el_warn("THE CHECKPOINT OF STEP %" PRIu64 " WAS NOT SAVED: %s", step, reason);
    emit(reporter, json_pack("{s:s, s:I, s:o}", "event", "checkpoint_failed", "step",
                             (json_int_t)step, "reason", el_json_string(reason)));
}

void el_report_peer_save_failed(el_worker_reporter *reporter, uint64_t step)
{
    tell(reporter, (el_worker_message){EL_WORKER_SAVE_FAILED, .failed_save_step = (int64_t)step});
}

void el_report_finished(el_worker_reporter *reporter, const el_finished_message *finished)
{
    if (has_agent(reporter)) {
        tell(reporter, (el_worker_message){EL_WORKER_FINISHED, .finished = *finished});
        return;
    }
    pthread_mutex_lock(&reporter->lock);
    el_events_finished(&reporter->events, reporter->work_dir, finished->step, finished->digest,
                       finished->already);
    pthread_mutex_unlock(&reporter->lock);
}

void el_report_left(el_worker_reporter *reporter, uint64_t step, bool last, bool failed)
{
    if (has_agent(reporter)) {
        const el_left_message left = {(int64_t)step, last, reporter->agent->stopping, failed,
                                      reporter->agent->out_of_time};
        tell(reporter, (el_worker_message){EL_WORKER_LEFT, .left = left});
        return;
    }
    if (failed) return;
    pthread_mutex_lock(&reporter->lock);
    el_events_left(&reporter->events, reporter->work_dir, (int64_t)step, last, false);
    pthread_mutex_unlock(&reporter->lock);
}

int el_report_fatal(const el_error *error)
{
    int code = el_exit_code(error->status);
    /* A restart after a failed last save would train the same steps again, for ever. */
    bool final = code != EL_EXIT_GAVE_UP || error->status == EL_UNSAVED;
    const el_worker_message message = {EL_WORKER_ERROR, .error = {error->message, code, final}};
    if (!el_agent_line_send_last(&message)) (void)el_report_error(error);
    el_console_drain(EL_CONSOLE_PATIENCE_MS); /* the caller may end with _exit */
    return code;
}
