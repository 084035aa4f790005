#include "trainer/core/task.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/fault_point.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/core/state/replica_check.h"
#include "trainer/core/sum/grids.h"

/* An evaluation can be long, so it stops this often for a vote: a drain or a join need not wait
 * for its end. What has been added stays in the accumulators. */
enum { EVALUATION_ROUND_MS = 1000 };
/* The group agrees on the order of its sums once it has seen a step, and now and then again. */
enum { REORDER_EVERY_STEPS = 64 };
enum { TRANSIENT_LIMIT = 3, MICRO_BATCHES_NAMED = 2 };

static bool may_follow(el_task_phase from, el_task_phase to)
{
    switch (to) {
    case EL_TASK_NONE: return from != EL_TASK_NONE && from != EL_TASK_RUNNING;
    case EL_TASK_PAUSED: return from == EL_TASK_NONE || from == EL_TASK_RUNNING;
    case EL_TASK_RUNNING:
    case EL_TASK_COMMITTED:
    case EL_TASK_SKIPPED: return from == EL_TASK_PAUSED;
    }
    return false;
}

static void enter(el_task *task, el_task_phase phase)
{
    EL_ASSERT(may_follow(task->phase, phase));
    task->phase = phase;
}

el_status el_task_init(el_task *task, const el_device *device, const elastic_config *config,
                       const el_settings *settings, el_catch_up *catch_up, el_error *err)
{
    *task = (el_task){.catch_up = catch_up};
    EL_TRY(el_sums_init(&task->train_sums, device, config->train_sums, config->train_sum_count,
                        config->results, err));
    EL_TRY(el_sums_check_names(&task->train_sums, err));
    EL_TRY(el_arrivals_init(&task->arrivals, &task->train_sums, err));
    EL_TRY(el_sums_init(&task->test_sums, device, config->test_sums, config->test_sum_count,
                        config->results, err));
    el_sums_only_record(&task->test_sums);
    uint64_t largest = EL_MAX(config->global_batch, config->test_samples);
    EL_TRY(el_assignment_init(&task->assignment, largest / config->micro_batch + 1, err));
    EL_TRY(el_checker_init(&task->checker, device, config->global_batch / config->micro_batch + 1,
                           settings->cross_check_every, settings->numerics, err));
    task->peaks =
        calloc(EL_MAX(config->train_sum_count, config->test_sum_count), sizeof *task->peaks);
    task->metrics = json_object();
    return task->peaks && task->metrics ? EL_OK : el_fail_nomem(err, "opening the job");
}

void el_task_deinit(el_task *task)
{
    el_assignment_deinit(&task->assignment);
    el_checker_deinit(&task->checker);
    el_stragglers_deinit(&task->stragglers);
    el_arrivals_deinit(&task->arrivals);
    el_sums_deinit(&task->train_sums);
    el_sums_deinit(&task->test_sums);
    free(task->peaks);
    json_decref(task->metrics);
}

el_status el_task_regroup(el_task *task, size_t world, el_error *err)
{
    EL_ASSERT(task->phase == EL_TASK_NONE || task->phase == EL_TASK_PAUSED);
    task->dealt = false;
    task->steps_begun = 0;
    el_arrivals_list_turns(&task->arrivals, false);
    el_arrivals_order_sums(&task->arrivals);
    el_stragglers_deinit(&task->stragglers);
    return el_stragglers_init(&task->stragglers, world, err);
}

static void start_empty(el_task *task)
{
    el_sums_clear(task->sums);
    task->retracted = false;
    el_assignment_reset(&task->assignment, task->batch.micro_count);
}

static void choose_batch(el_task *task, const el_state *state)
{
    const el_settings *settings = state->settings;
    task->batch = settings->evaluate_only
                      ? el_plan_test_batch(&settings->plan)
                      : el_plan_next_batch(&settings->plan, &state->run.progress);
    task->adoptions = state->adoptions;
    task->transients = 0;
    task->sums = task->batch.training ? &task->train_sums : &task->test_sums;
    /* Every evaluation starts from the same grids, so they need not be part of the state. */
    if (!task->batch.training) el_grids_set(task->sums, NULL);
    start_empty(task);
    enter(task, EL_TASK_PAUSED);
}

/* In a new generation, learns which micro-batches the survivors still hold. */
static el_status gather_held(el_task *task, el_run *run, el_group *group, uint64_t local_rank,
                             el_error *err)
{
    uint64_t step = run->progress.step + 1;
    el_assignment *assignment = &task->assignment;
    /* What is held is not dealt again, and so could not be checked. */
    bool unchecked = task->batch.training && el_checker_is_due(&task->checker, step);
    /* Newcomers know only the committed grids. Going back to them leads to the same retry. */
    if (el_grids_forget_trial(task->sums) || el_checker_has_doubts(&task->checker) || unchecked ||
        task->retracted)
        start_empty(task);
    task->transients = 0;
    EL_TRY(el_checker_regroup(&task->checker, group, local_rank, &run->unchecked, err));
    el_assignment_list_held(assignment);
    EL_TRY(el_group_reduce(group, EL_TREE_SUM, assignment->holders, assignment->micro_count,
                           "the other ranks to list their micro-batches", err));
    if (!el_assignment_disjoint(assignment)) start_empty(task);
    return EL_OK;
}

static el_status find_stragglers(el_task *task, el_group *group, el_worker_reporter *reporter,
                                 uint64_t step, el_error *err)
{
    el_stragglers *stragglers = &task->stragglers;
    EL_TRY(el_group_reduce(group, EL_TREE_MAX, stragglers->timings, 2 * stragglers->world,
                           "the other ranks' timings", err));
    el_report_speeds(reporter, group, stragglers, el_batch_micro_samples(&task->batch, 0));
    el_stragglers_judge(stragglers);
    el_report_stragglers(reporter, group, stragglers, step);
    return EL_OK;
}

static void deal(el_task *task, const el_group *group, uint64_t step)
{
    el_assignment_deal(&task->assignment, group->links.rank, group->links.world,
                       el_stragglers_costs(&task->stragglers), task->catch_up->learners);
    if (!task->batch.training) return;
    if (task->catch_up->learners)
        el_checker_put_off(&task->checker, step);
    else
        el_checker_plan(&task->checker, &task->assignment, group->links.rank, step);
}

static el_status reorder_sums(el_task *task, el_group *group, el_error *err)
{
    /* It would have the group wait for the learners before it computes. */
    if (task->catch_up->stage == EL_CATCH_UP_REPLAYING) return EL_OK;
    if (task->steps_begun++ % REORDER_EVERY_STEPS != 1 || !el_group_can_overlap(group, task->sums))
        return EL_OK;
    el_arrivals_list_turns(&task->arrivals, true);
    EL_TRY(el_group_reduce(group, EL_TREE_MAX, task->arrivals.turns, task->sums->count,
                           "the other ranks to order their sums", err));
    el_arrivals_order_sums(&task->arrivals);
    return EL_OK;
}

static void begin_exchange(el_task *task, el_group *group)
{
    task->overlaps = false;
    if (group->links.world == 1) return;
    el_grids_choose_widths(task->sums);
    /* Repeats count too, as the caller may compute them in the memory of the results. */
    el_arrivals_open(&task->arrivals, task->assignment.queued - task->assignment.taken);
    el_group_begin_exchange(group, task->sums, &task->batch,
                            el_catch_up_begin_round(task->catch_up),
                            task->batch.training ? &task->arrivals : NULL);
    task->overlaps = el_overlap_is_running(&group->overlap);
}

el_status el_task_begin(el_task *task, el_state *state, el_group *group,
                        el_worker_reporter *reporter, el_error *err)
{
    EL_ASSERT(el_group_is_open(group) && state->replicas != EL_REPLICAS_DIFFER);
    uint64_t step = state->run.progress.step;
    if (task->phase == EL_TASK_PAUSED && task->adoptions != state->adoptions) el_task_end(task);
    bool is_new = task->phase == EL_TASK_NONE;
    if (is_new) choose_batch(task, state);
    if (el_stragglers_due(&task->stragglers))
        EL_TRY(find_stragglers(task, group, reporter, step, err));
    if (!task->dealt)
        EL_TRY(gather_held(task, &state->run, group, reporter->agent->local_rank, err));
    if (is_new || !task->dealt) {
        deal(task, group, step + 1);
        if (task->batch.training) el_injected_begin_step(&task->injected, &task->checker, step + 1);
    }
    task->dealt_whole = is_new && task->dealt;
    task->dealt = true;
    if (task->batch.training) EL_TRY(reorder_sums(task, group, err));
    if (task->batch.training) el_fault_gate(step + 1);
    el_fault_action fault = el_fault_point(EL_POINT_STEP_BEGUN);
    if (fault == EL_FLIP_BIT && state->held) EL_TRY(el_replica_flip_bit(state, err));
    if (fault == EL_STRAY)
        EL_TRY(el_group_reduce(group, EL_TREE_MAX, &(uint64_t){0}, 1, "a stray collective", err));
    begin_exchange(task, group);
    task->began_seconds = el_now_seconds();
    task->taken_before = task->assignment.taken;
    task->pause_ms = task->batch.training ? EL_NEVER : el_now_ms() + EVALUATION_ROUND_MS;
    enter(task, EL_TASK_RUNNING);
    return EL_OK;
}

/* At the pace of this round so far. */
static bool would_end_after(const el_task *task, uint64_t deadline_ms)
{
    size_t taken = task->assignment.taken;
    double pace_s =
        (el_now_seconds() - task->began_seconds) / (double)EL_MAX(taken - task->taken_before, 1);
    double rest_ms = pace_s * 1e3 * (double)(task->assignment.queued - taken);
    return el_now_ms() + (uint64_t)rest_ms > deadline_ms;
}

bool el_task_take(el_task *task, const el_plan *plan, uint64_t leave_by_ms, elastic_micro *out)
{
    size_t index;
    if (task->phase != EL_TASK_RUNNING || el_now_ms() >= task->pause_ms ||
        (leave_by_ms > 0 && task->batch.training && would_end_after(task, leave_by_ms)) ||
        !el_assignment_take(&task->assignment, &index))
        return false;
    *out = el_plan_micro(plan, &task->batch, index);
    task->assignment.micros[index].weight = (el_weight){.whole = out->samples};
    return true;
}

void el_task_weigh(el_task *task, const elastic_micro *micro, double weight)
{
    if (task->phase == EL_TASK_RUNNING && micro->index < task->batch.micro_count &&
        el_weight_is_valid(weight) && !el_assignment_is_begun(&task->assignment, micro->index))
        task->assignment.micros[micro->index].weight = el_weight_of(weight);
    else
        task->misweighed = true;
}

static void add(el_task *task, const elastic_micro *micro, elastic_addend addend,
                el_additions *pending)
{
    el_use use = task->assignment.micros[micro->index].use;
    const el_sum *item = &task->sums->items[addend.sum];
    const el_device *device = task->sums->device;
    el_share share = {micro->samples,
                      el_weight_value(task->assignment.micros[micro->index].weight)};
    if (!addend.values || el_sum_weight(item, share) == 0) return;
    float *spoilt = !item->is_metric && task->batch.training
                        ? el_injected_spoil(&task->injected, device, addend.values, item->count)
                        : NULL;
    const float *values = spoilt ? spoilt : addend.values;
    if (use != EL_USE_REPEAT)
        el_sums_add(task->sums, addend.sum, &task->batch, share, values, pending);
    /* A metric decides nothing, and may well be a time. */
    if (use != EL_USE_SUM && !item->is_metric)
        el_probe_add(&task->checker.probe, micro->index, addend.sum, values, item->count);
    if (!spoilt) return;
    el_additions_flush(pending);
    device->release(device, spoilt);
}

void el_task_add(el_task *task, const elastic_micro *micro, const elastic_addend *addends,
                 size_t count)
{
    bool fits = task->phase == EL_TASK_RUNNING && micro->index < task->batch.micro_count;
    for (size_t i = 0; fits && i < count; i++)
        fits = addends[i].sum < task->sums->count;
    if (!fits) {
        task->misused = true;
        return;
    }
    el_additions pending = {.device = task->sums->device};
    for (size_t i = 0; i < count; i++)
        add(task, micro, addends[i], &pending);
    el_additions_flush(&pending);
    for (size_t i = 0; i < count; i++) {
        el_assignment_count_add(&task->assignment, micro->index, addends[i].sum);
        if (task->overlaps) el_arrivals_note_add(&task->arrivals, addends[i].sum);
    }
}

void el_task_retract(el_task *task, size_t sum, float *out)
{
    if (task->phase != EL_TASK_RUNNING || (out && sum >= task->sums->count)) {
        task->misused = true;
        return;
    }
    task->retracted = true;
    el_share share = {.weight = el_weight_value(el_assignment_weight(&task->assignment))};
    for (size_t i = 0; i < task->batch.micro_count; i++)
        if (el_assignment_holds(&task->assignment, i))
            share.samples += el_batch_micro_samples(&task->batch, i);
    if (out) el_sums_read_own(task->sums, sum, &task->batch, share, out);
}

void el_task_name_pending(const el_task *task, const el_state *state, char *out, size_t size)
{
    const el_assignment *assignment = &task->assignment;
    *out = '\0';
    size_t pending = 0;
    for (size_t i = 0, taken = assignment->taken; i < taken; i++) {
        size_t index = assignment->queue[i];
        if (el_assignment_is_added(assignment, index, task->sums->count) ||
            ++pending > MICRO_BATCHES_NAMED)
            continue;
        if (pending > 1) el_append(out, size, ", ");
        el_plan_name_micro(out, size, &state->settings->plan, &task->batch, index);
    }
    if (pending > MICRO_BATCHES_NAMED)
        el_append(out, size, " and %zu more", pending - MICRO_BATCHES_NAMED);
    if (pending > 0)
        el_append(out, size, " of %s %" PRIu64,
                  task->batch.training ? "step" : "the evaluation after step",
                  state->run.progress.step + task->batch.training);
}

el_status el_task_check_adds(const el_task *task, el_error *err)
{
    EL_ASSERT(task->phase == EL_TASK_RUNNING);
    if (task->misweighed)
        return el_fail(
            err, EL_INVALID,
            "elastic_weigh needs a weight from 0 to 2^32, before the micro-batch's first add");
    if (!task->misused && el_assignment_consistent(&task->assignment, task->sums->count))
        return EL_OK;
    return el_fail(err, EL_INVALID,
                   "each micro-batch needs exactly one elastic_add for each of the %zu sums",
                   task->sums->count);
}

el_status el_task_pause(el_task *task, el_error *err)
{
    EL_ASSERT(task->phase == EL_TASK_RUNNING);
    enter(task, EL_TASK_PAUSED);
    EL_TRY(el_sums_read_peaks(task->sums, &task->batch, task->peaks, err));
    el_arrivals_close(&task->arrivals);
    if (el_fault_point(EL_POINT_STEP_COMPUTED) == EL_SLOW_DOWN)
        el_sleep_seconds(2 * (el_now_seconds() - task->began_seconds));
    task->busy_us = (uint64_t)((el_now_seconds() - task->began_seconds) * 1e6);
    /* A commit lets the caller change the state, which a save may still be copying. */
    return task->sums->device->await_fetches(task->sums->device, err);
}

/* It has to come after the last micro-batch: a bit that flips before that spoils the sums. */
static el_status check_replica(el_task *task, const el_state *state, size_t world,
                               el_ballot *ballot, el_error *err)
{
    uint64_t checksum = 0;
    /* A lone rank needs one only to undo the commit, which is not worth a pass in every step. */
    bool ends_evaluation = !task->batch.training && !state->settings->evaluate_only &&
                           el_assignment_all_taken(&task->assignment);
    if (world > 1 || ends_evaluation) EL_TRY(el_replica_hash(state, &checksum, err));
    task->undo = el_undo_note(state, checksum);
    /* A rank with another grid adds at another scale, and all would get the same wrong sum. */
    ballot->checksum = el_comparison_of(checksum + el_grids_hash(task->sums, true));
    return EL_OK;
}

el_status el_task_exchange(el_task *task, const el_state *state, el_group *group, el_ballot *ballot,
                           el_error *err)
{
    EL_ASSERT(task->phase == EL_TASK_PAUSED);
    /* The last buckets are on their way meanwhile. */
    if (!el_catch_up_is_learning(task->catch_up))
        EL_TRY(check_replica(task, state, group->links.world, ballot, err));
    ballot->unfinished |= !el_assignment_all_taken(&task->assignment);
    ballot->retracted = task->retracted;
    ballot->weight = el_assignment_weight(&task->assignment);
    if (group->links.world == 1)
        el_sums_finish_alone(task->sums, &task->batch);
    else
        EL_TRY(el_group_finish_exchange(group, err));
    EL_TRY(el_checker_compare(&task->checker, group, err));
    (void)el_fault_point(EL_POINT_STEP_SUMMED);
    return EL_OK;
}

/* The vote's peaks show which narrow sums may have wrapped. Each rank still has all bits of its
 * part. */
static el_status resend_overflowed(el_task *task, el_group *group, el_error *err)
{
    if (group->links.world == 1 ||
        !el_grids_choose_overflowed(task->sums, &task->batch, task->peaks))
        return EL_OK;
    el_group_begin_exchange(group, task->sums, &task->batch, (el_cargo){0}, NULL);
    EL_TRY(el_group_finish_exchange(group, err));
    (void)el_fault_point(EL_POINT_SUMS_RESENT);
    return el_group_reduce(group, EL_TREE_MAX, &(uint64_t){0}, 1,
                           "the other ranks' votes on a second exchange", err);
}

void el_task_begin_again(el_task *task, const el_state *state, const el_group *group)
{
    EL_ASSERT(task->phase == EL_TASK_PAUSED);
    start_empty(task);
    deal(task, group, state->run.progress.step + 1);
}

static el_status commit(el_task *task, el_state *state, const el_group *group,
                        const el_ballot *ballot, el_error *err)
{
    uint64_t step = state->run.progress.step + 1;
    if (!el_grids_judge(task->sums, &task->batch, task->peaks)) {
        if (task->batch.training) el_checker_discard_round(&task->checker, group->links.rank);
        el_task_begin_again(task, state, group);
        return EL_OK;
    }
    EL_TRY(el_sums_mark_not_finite(task->sums, task->peaks, err));
    EL_TRY(el_grids_commit(task->sums, &task->batch, task->peaks, step, err));
    EL_TRY(
        el_sums_divide_by_weight(task->sums, &task->batch, el_weight_value(ballot->weight), err));
    const el_assignment *assignment = &task->assignment;
    if (task->batch.training) {
        bool is_usual = task->dealt_whole && assignment->queued == assignment->share;
        el_stragglers_record(&task->stragglers, group->links.rank, task->busy_us,
                             is_usual ? assignment->share : 0);
        el_unchecked_note_commit(&state->run.unchecked, &task->checker.inquiry, step);
        task->step_us = (uint64_t)((el_now_seconds() - task->began_seconds) * 1e6) + 1;
    }
    el_catch_up_note_commit(task->catch_up, &task->batch);
    el_state_commit(state, &task->batch, ballot->time_us);
    enter(task, EL_TASK_COMMITTED);
    return EL_OK;
}

/* With NaNs that keep coming and going, any of the micro-batches that were repeated may be bad. */
static void explain_nan(const el_task *task, const el_state *state, bool recurs, el_error *err)
{
    const el_inquiry *inquiry = &task->checker.inquiry;
    el_error_set(err, EL_DIVERGED, "step %" PRIu64 " gave a NaN or an infinity for %s, %s",
                 state->run.progress.step + 1, el_sums_find_diverged(task->sums, task->peaks)->name,
                 recurs ? "also when computed again, in" : "time and again, in one of");
    size_t bad = 0;
    for (size_t i = 0; i < inquiry->count; i++) {
        if ((recurs && !el_inquiry_is_bad_data(inquiry, i)) || ++bad > MICRO_BATCHES_NAMED)
            continue;
        el_append(err->message, sizeof err->message, bad > 1 ? ", " : " ");
        el_plan_name_micro(err->message, sizeof err->message, &state->settings->plan, &task->batch,
                           inquiry->checks[i].micro);
    }
    if (bad > MICRO_BATCHES_NAMED)
        el_append(err->message, sizeof err->message, " and %zu more", bad - MICRO_BATCHES_NAMED);
}

static el_status skip_or_fail(el_task *task, el_state *state, const el_worker_reporter *reporter,
                              bool recurs, uint64_t unix_us, el_error *err)
{
    explain_nan(task, state, recurs, err);
    uint64_t allowed = state->settings->skip_nonfinite;
    if (state->run.skipped >= allowed) {
        if (allowed > 0)
            el_error_prefix(err, "after %" PRIu64 " skipped step%s (skip_nonfinite)",
                            state->run.skipped, el_plural(state->run.skipped));
        return EL_DIVERGED;
    }
    if (el_report_speaks_for_node(reporter)) el_warn("%s; it is skipped", err->message);
    (void)el_grids_forget_trial(task->sums);
    el_catch_up_note_commit(task->catch_up, &task->batch);
    el_state_skip(state, &task->batch, unix_us);
    enter(task, EL_TASK_SKIPPED);
    return EL_OK;
}

static el_status trace_nan(el_task *task, const el_state *state, el_group *group, el_error *err)
{
    if (!el_catch_up_is_sending(task->catch_up))
        return el_checker_trace_nan(&task->checker, &task->assignment, group,
                                    el_sums_diverged_here(task->sums), err);
    /* A learner can repeat no micro-batch, and is nobody to leave the state with. */
    el_catch_up_hurry(task->catch_up);
    el_task_begin_again(task, state, group);
    return EL_OK;
}

el_status el_task_settle(el_task *task, el_state *state, el_group *group,
                         el_worker_reporter *reporter, const el_ballot *ballot, el_error *err)
{
    EL_ASSERT(task->phase == EL_TASK_PAUSED && task->adoptions == state->adoptions);
    el_checker *checker = &task->checker;
    uint64_t step = state->run.progress.step + 1;
    if (checker->inquiry.stage != EL_INQUIRY_NOT_FINITE &&
        el_sums_find_diverged(task->sums, task->peaks))
        return trace_nan(task, state, group, err);
    EL_TRY(resend_overflowed(task, group, err));
    el_inquiry_verdict verdict =
        el_checker_judge(checker, &task->assignment, group, reporter, step);
    if (verdict == EL_VERDICT_FAULTY || verdict == EL_VERDICT_UNSETTLED) {
        uint64_t from = el_checker_in_doubt_from(checker, verdict, step);
        el_doubt_add(&state->run.doubt, (el_doubt){from, verdict == EL_VERDICT_FAULTY ? from : 0});
    }
    switch (verdict) {
    case EL_VERDICT_OPEN: return EL_OK;
    case EL_VERDICT_FAULTY:
        if (!checker->inquiry.records[group->links.rank].faulty)
            return el_fail(err, EL_PEER_LOST, "a rank with a faulty device was put out");
        return el_fail(err, EL_DEVICE_LOST, "this device computed step %" PRIu64 " wrongly", step);
    case EL_VERDICT_BAD_DATA:
        return skip_or_fail(task, state, reporter, true, ballot->time_us, err);
    case EL_VERDICT_TRANSIENT:
        if (++task->transients == TRANSIENT_LIMIT)
            return skip_or_fail(task, state, reporter, false, ballot->time_us, err);
        /* fall through */
    case EL_VERDICT_WARMING_UP: el_task_begin_again(task, state, group); return EL_OK;
    case EL_VERDICT_PASSED:
    case EL_VERDICT_UNSETTLED:
    case EL_VERDICT_NONDETERMINISTIC: break;
    }
    return commit(task, state, group, ballot, err);
}

void el_task_end(el_task *task)
{
    enter(task, EL_TASK_NONE);
    EL_ASSERT(json_object_clear(task->metrics) == 0);
}
