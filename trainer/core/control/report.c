/* What a worker tells the world. With an agent, events and last words go to it, so that a node with
 * several workers says each thing once. */
#include <inttypes.h>

#include "common/base/json.h"
#include "common/base/log.h"
#include "trainer/core/job.h"

void el_report_event(elastic_job *job, json_t *event)
{
    if (job->agent.fd >= 0) {
        el_agent_line_send(&job->agent, json_pack("{s:s, s:o}", "type", "event", "event", event));
        return;
    }
    /* The saver's thread reports too. */
    pthread_mutex_lock(&job->agent.send_lock);
    el_events_write(&job->events, event);
    pthread_mutex_unlock(&job->agent.send_lock);
}

void el_report_restored(elastic_job *job, const char *source)
{
    el_report_event(job, json_pack("{s:s, s:I, s:s, s:I, s:I}", "event", "restored", "step",
                                   (json_int_t)job->run.progress.step, "source", source,
                                   "generation", (json_int_t)job->group.generation.number,
                                   "local_rank", (json_int_t)job->agent.local_rank));
}

void el_report_communicator(elastic_job *job, const char *obstacle, double seconds)
{
    bool is_news = obstacle && obstacle != job->fallback.reported;
    job->fallback.reported = obstacle;
    if (job->device->memory == ELASTIC_HOST || job->agent.local_rank != 0) return;
    if (is_news) el_warn("gradients travel over TCP, which is slower than NCCL: %s", obstacle);
    el_report_event(job, json_pack("{s:s, s:I, s:s, s:s*, s:f}", "event", "communicator",
                                   "generation", (json_int_t)job->group.generation.number, "via",
                                   obstacle ? "tcp" : "nccl", "reason", obstacle, "build_ms",
                                   seconds * 1e3));
}

/* So that a large job's logs are not all the same lines, only these two speak of a rank. */
static bool speaks_of(const elastic_job *job, size_t rank)
{
    return job->group.links.rank == 0 || job->group.links.rank == rank;
}

void el_report_speeds(elastic_job *job)
{
    if (job->agent.fd < 0 || job->agent.local_rank != 0) return;
    const el_stragglers *pace = &job->group.pace;
    double samples = (double)el_batch_micro_samples(&job->task.batch, 0);
    json_t *speeds = json_array();
    for (size_t rank = 0; rank < pace->world; rank++) {
        uint64_t micro_us = pace->timings[pace->world + rank];
        json_t *speed = micro_us > 0 ? json_real(samples * 1e6 / (double)micro_us) : json_null();
        if (json_array_append_new(speeds, speed) == 0) continue;
        json_decref(speeds);
        return;
    }
    el_agent_line_send(&job->agent,
                       json_pack("{s:s, s:I, s:o}", "type", "speeds", "generation",
                                 (json_int_t)job->group.generation.token, "speeds", speeds));
}

void el_report_stragglers(elastic_job *job)
{
    const el_stragglers *pace = &job->group.pace;
    for (size_t rank = 0; rank < pace->world; rank++) {
        bool lags = pace->costs[rank] != EL_NORMAL_COST;
        if (lags == (pace->scratch[rank] != EL_NORMAL_COST) || !speaks_of(job, rank)) continue;
        const char *node = job->group.generation.seats[rank].node;
        double slowness = (double)pace->costs[rank] / EL_NORMAL_COST;
        if (lags)
            el_warn(
                "rank %zu on node %s takes %.1f times as long as is usual, and now gets less work",
                rank, node, slowness);
        else
            el_log("rank %zu on node %s keeps up again", rank, node);
        el_report_event(job, json_pack("{s:s, s:I, s:s, s:I, s:f}", "event",
                                       lags ? "straggler" : "caught_up", "step",
                                       (json_int_t)job->run.progress.step, "node", node, "rank",
                                       (json_int_t)rank, "slowness", slowness));
    }
}

void el_report_corruption(elastic_job *job, int64_t rank, uint64_t step)
{
    if (rank < 0 ? job->agent.local_rank != 0 : !speaks_of(job, (size_t)rank)) return;
    const char *node = rank < 0 ? NULL : job->group.generation.seats[rank].node;
    if (node)
        el_warn("the state of rank %" PRId64 " on node %s changed by itself after step %" PRIu64
                ", and is replaced by the majority's. Have that machine's memory and GPU checked.",
                rank, node, step);
    else
        el_warn("the replicas differ after step %" PRIu64
                " and none has a majority, so all go back to a checkpoint",
                step);
    el_report_event(job, json_pack("{s:s, s:I, s:s?, s:o}", "event", "corruption", "step",
                                   (json_int_t)step, "node", node, "rank",
                                   node ? json_integer(rank) : json_null()));
}

static json_t *step_event(const elastic_job *job)
{
    const el_progress *progress = &job->run.progress;
    uint64_t total_steps = progress->step + el_plan_steps_left(&job->plan, progress);
    return json_pack("{s:s, s:I, s:I, s:I, s:I, s:I, s:b, s:I}", "event", "step", "step",
                     (json_int_t)progress->step, "epoch", (json_int_t)job->task.batch.epoch + 1,
                     "generation", (json_int_t)job->group.generation.number, "world",
                     (json_int_t)job->group.generation.world, "total_steps",
                     (json_int_t)total_steps, "epoch_end", progress->position == 0, "samples",
                     (json_int_t)job->task.batch.samples);
}

/* Keeps the evaluation in the state, and returns its event. */
static json_t *record_evaluation(elastic_job *job)
{
    el_run *run = &job->run;
    void *score = el_best_reported_score(job);
    json_t *record =
        json_pack("{s:I, s:I, s:I}", "step", (json_int_t)run->progress.step, "epoch",
                  (json_int_t)run->progress.epoch, "samples", (json_int_t)job->task.batch.samples);
    json_t *event = json_pack("{s:s}", "event", "evaluation");
    if (json_object_update(event, record) != 0 ||
        json_object_update_missing(record, job->task.metrics) != 0 ||
        (score && json_object_update_new(
                      record, json_pack("{s:O, s:s, s:b}", "score", json_object_iter_value(score),
                                        "score_metric", json_object_iter_key(score),
                                        "score_is_lowest", job->best_is_lowest)) != 0)) {
        json_decref(record);
        json_decref(event);
        return NULL;
    }
    json_decref(run->evaluation);
    run->evaluation = record;
    if (el_best_is_beaten(job)) {
        json_decref(run->best);
        run->best = json_incref(record);
    }
    return event;
}

el_status el_report_committed_task(elastic_job *job, el_error *err)
{
    if (!job->task.batch.training && job->best_metric && !el_best_reported_score(job))
        return el_fail(err, EL_INVALID,
                       "the best evaluation is to be picked by \"%s\", but none of this one's "
                       "metrics has that name",
                       job->best_metric);
    json_t *event = job->task.batch.training ? step_event(job) : record_evaluation(job);
    if (json_object_update_missing(event, job->task.metrics) != 0 ||
        json_object_clear(job->task.metrics) != 0) {
        json_decref(event);
        return el_fail_nomem(err, "reporting a task");
    }
    el_report_event(job, event);
    return EL_OK;
}

el_status el_report_finished(elastic_job *job, bool already, el_error *err)
{
    el_digest digest;
    EL_TRY(el_state_digest(job, &digest, err));
    uint64_t step = job->run.progress.step;
    if (job->agent.fd >= 0) {
        el_agent_line_send(&job->agent,
                           json_pack("{s:s, s:I, s:s, s:b}", "type", "finished", "step",
                                     (json_int_t)step, "digest", digest.text, "already", already));
        return EL_OK;
    }
    el_events_finished(&job->events, job->work_dir.text, (int64_t)step, digest.text, already);
    return EL_OK;
}

void el_report_left(elastic_job *job, bool last)
{
    uint64_t step = job->holds_state ? job->run.progress.step : 0;
    if (job->agent.fd >= 0)
        el_agent_line_send(&job->agent, json_pack("{s:s, s:I, s:b, s:b}", "type", "left", "step",
                                                  (json_int_t)step, "last", last, "stopped",
                                                  (bool)job->agent.stopping));
    else
        el_events_left(&job->events, job->work_dir.text, (int64_t)step, last, false);
}
