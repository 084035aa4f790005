/* Catch-ups. They last a few steps, so chance alone would put few faults into one: here a seed gets
 * a joiner, and faults that wait for its catch-up. */
#include <inttypes.h>

#include "sim.h"

REAL(el_catch_up_begin);
REAL(el_catch_up_end);
REAL(el_catch_up_hurry);

static bool is_of_a_device(sim_fault fault)
{
    return fault >= FAULT_NAN_DEVICE && fault <= FAULT_ERRATIC_DEVICE;
}

/* What a catch-up must end for. */
static sim_fault draw_interruption(sim_fault focus)
{
    static const sim_fault kinds[] = {
        FAULT_NAN_DEVICE,      FAULT_NAN_DEVICE,   FAULT_WRONG_DEVICE, FAULT_BIT_FLIPPED,
        FAULT_BIT_FLIPPED,     FAULT_JOB_STOPPED,  FAULT_JOB_STOPPED,  FAULT_CATCH_UP_FINISH,
        FAULT_CATCH_UP_FINISH, FAULT_NODE_DRAINED, FAULT_COUNT,        FAULT_COUNT};
    sim_fault kind = kinds[sim_below(EL_COUNT(kinds))];
    return is_of_a_device(kind) && is_of_a_device(focus) ? FAULT_COUNT : kind;
}

/* And what may break its group. */
static sim_fault draw_blow(void)
{
    if (sim_one_in(2)) return FAULT_COUNT;
    if (sim_one_in(5)) return (sim_fault)sim_between(FAULT_SPLIT, FAULT_LINK_CUT);
    return (sim_fault)sim_below(FAULT_NODE_PAUSED);
}

/* A worker that is merely restarted comes back within the step that it has made suspect, and gets
 * no catch-up. A second joiner comes at the same time, or while the first is learning. */
static void plan_joiners(void)
{
    size_t joiners = sim.node_count > 2 && sim_one_in(2) ? 2 : 1;
    size_t first = sim_below(sim.node_count);
    sim.range.max = (int64_t)sim.node_count;
    sim.range.min = EL_MIN(sim.range.min, (int64_t)(sim.node_count - joiners));
    uint64_t at_us = 200 * MS + sim_below(sim.epochs * sim.steps_per_epoch * sim.step_us / 2);
    for (size_t i = 0; i < joiners; i++, at_us += sim_below(3 * sim.step_us))
        sim.nodes[(first + i) % sim.node_count].late_us = at_us;
}

void sim_learners_plan(sim_fault focus)
{
    bool is_wanted = focus >= FAULT_REPLAYED && focus < FAULT_COUNT;
    sim.places = sim_one_in(2);
    sim.catches_up = is_wanted || (*sim.bucket_bytes && !sim_one_in(6));
    for (size_t i = 0; i < SIM_AIMS; i++)
        sim.aims[i] = FAULT_COUNT;
    if (!sim.catches_up) return;
    sim.aims[0] = draw_interruption(focus);
    for (size_t i = 1; i < SIM_AIMS; i++)
        sim.aims[i] = draw_blow();
    /* Most get steps enough in a row, with no save or evaluation between them. */
    if (!sim_one_in(3)) {
        sim.steps_per_epoch = EL_MAX(sim.epochs * sim.steps_per_epoch, 12);
        sim.epochs = 1;
        sim.save_every = sim_between(6, 12);
    }
    sim.step_us = EL_MAX(sim.step_us, 100 * MS);
    sim.piece_us = sim_below(sim.step_us / 3);
    plan_joiners();
    if (sim_one_in(6)) sim.nodes[sim_below(sim.node_count)].short_until_us = NEVER;
}

sim_fault sim_aimed_device_fault(void)
{
    return is_of_a_device(*sim.aims) ? *sim.aims : FAULT_COUNT;
}

static void set_off(sim_fault fault)
{
    static const el_point points[] = {EL_POINT_CATCHING_UP, EL_POINT_RECOVERY_COPYING,
                                      EL_POINT_REPLAYING, EL_POINT_VOTE_HALF_TOLD};
    sim_process *self = sim.self;
    /* Otherwise a stop begins with a save, and the catch-up ends for that. */
    sim.forces_stop |= fault == FAULT_JOB_STOPPED && !sim_one_in(4);
    if (fault == FAULT_CATCH_UP_FINISH)
        sim.finish_step = self->job->state.run.progress.step + 1;
    else if (fault == FAULT_BIT_FLIPPED)
        sim_flip_any_bit(self);
    else if (fault == FAULT_JOB_STOPPED)
        sim_strike(fault, NULL, 0);
    else if (is_of_a_device(fault))
        sim_spoil_device(fault, self->node);
    else if (fault >= FAULT_KILLED_AT_POINT && fault <= FAULT_RESET_AT_POINT)
        sim_arm(fault, points[sim_below(EL_COUNT(points))]);
    else
        sim_strike(fault, self->node, sim_below(sim_one_in(2) ? MS : 2 * sim.step_us));
}

/* An interruption comes early, or the catch-up would be over before it is noticed. */
static bool is_due(const sim_process *worker, size_t aim)
{
    sim_fault fault = sim.aims[aim];
    if (aim > 0) return fault != FAULT_COUNT && sim_one_in(2 * worker->job->group.links.world);
    if (fault == FAULT_BIT_FLIPPED && !sim_may_flip(worker)) return false;
    return fault != FAULT_COUNT && worker->job->state.held;
}

void sim_learners_pass(el_point point)
{
    if (point != EL_POINT_CATCHING_UP && point != EL_POINT_REPLAYING) return;
    for (size_t i = 0; i < SIM_AIMS; i++) {
        if (!is_due(sim.self, i)) continue;
        set_off(sim.aims[i]);
        sim.aims[i] = FAULT_COUNT;
    }
}

bool sim_is_replaying(const sim_process *worker)
{
    return worker->job && el_catch_up_is_replaying(&worker->job->catch_up);
}

bool sim_has_only_learners(const sim_process *worker)
{
    const el_catch_up *catch_up = &worker->job->catch_up;
    const el_links *links = &worker->job->group.links;
    if (catch_up->stage != EL_CATCH_UP_UNDER_WAY) return false;
    for (size_t rank = 0; rank < links->world; rank++)
        if (rank != links->rank && !catch_up->learners[rank]) return false;
    return true;
}

void sim_note_lost_in_catch_up(const sim_process *worker)
{
    const elastic_job *job = worker->job;
    if (el_catch_up_is_sending(&job->catch_up) || sim_is_replaying(worker))
        sim_landed(job->state.held ? FAULT_DONOR_LOST : FAULT_LEARNER_LOST, worker->node->name);
}

FAKE(el_status, el_catch_up_begin,
     (el_catch_up * catch_up, size_t source, bool needed, el_catch_up_terms terms, el_error *err))
{
    EL_TRY(real_el_catch_up_begin(catch_up, source, needed, terms, err));
    sim.self->catch_up_from = catch_up->state->run.progress.step;
    if (el_catch_up_is_learning(catch_up))
        sim_tell("learns from step %" PRIu64 ", for up to %zu", sim.self->catch_up_from,
                 catch_up->steps);
    return EL_OK;
}

static void note_on_learner(sim_fault fault, bool has_come)
{
    if (has_come && el_catch_up_is_learning(&sim.self->job->catch_up))
        sim_landed(fault, sim.self->node->name);
}

FAKE(void, el_catch_up_hurry, (el_catch_up * catch_up))
{
    note_on_learner(FAULT_CATCH_UP_NAN, true);
    real_el_catch_up_hurry(catch_up);
}

FAKE(el_status, el_catch_up_end, (el_catch_up * catch_up, el_error *err))
{
    const elastic_job *job = sim.self->job;
    const el_ballot *ballot = &job->ballot;
    const el_progress *at = &job->state.run.progress;
    note_on_learner(FAULT_CATCH_UP_FLIP, job->state.replicas == EL_REPLICAS_DIFFER);
    note_on_learner(FAULT_CATCH_UP_SAVE, ballot->save.due);
    note_on_learner(ballot->stopping ? FAULT_CATCH_UP_STOP : FAULT_CATCH_UP_DRAIN, ballot->leaving);
    note_on_learner(FAULT_CATCH_UP_FINISH, at->cut_short);
    note_on_learner(FAULT_CATCH_UP_JOIN, ballot->superseded);
    note_on_learner(FAULT_CATCH_UP_EPOCH, at->position == 0);
    return real_el_catch_up_end(catch_up, err);
}
