/* What must hold of the verdicts on devices and data, as docs/faulty-devices.md gives them. */
#include <inttypes.h>

#include "sim.h"

REAL(el_state_run_to_json);
REAL(el_settings_follow_run);
REAL(el_checker_plan);
REAL(el_checker_put_off);
REAL(el_report_device_fault);
REAL(el_report_unsettled);
REAL(el_report_nondeterministic);

static sim_process *find_member(const el_group *group, size_t rank)
{
    sim_process *p = sim.processes;
    while (p->token != group->generation.seats[rank].worker)
        p = p->next;
    return p;
}

/* Wrong values are kept out of the simulated weights, so the steps that had one travel beside a
 * state, to peers and through checkpoints. */
FAKE(json_t *, el_state_run_to_json, (const el_state *state))
{
    json_t *run = real_el_state_run_to_json(state);
    json_int_t spoilt = (json_int_t)sim.self->spoilt_steps;
    if (run && spoilt) EL_ASSERT(json_object_set_new(run, "spoilt", json_integer(spoilt)) == 0);
    return run;
}

/* Each way of taking on a run passes through here. */
FAKE(void, el_settings_follow_run, (el_settings * settings, const json_t *run))
{
    real_el_settings_follow_run(settings, run);
    sim.self->spoilt_steps = (uint64_t)json_integer_value(json_object_get(run, "spoilt"));
}

/* Whichever worker it was that the device had then. */
static void check_doubt(const sim_process *worker, uint64_t step, uint64_t in_doubt_from)
{
    const sim_device *device = &sim.device;
    if (device->node != worker->node || device->local_rank != worker->local_rank) return;
    for (uint64_t sound = 1; sound < (in_doubt_from > 0 ? in_doubt_from : step); sound++)
        if (sim.self->spoilt_steps >> sound & 1)
            sim_fail("the device of worker %d has spoilt step %" PRIu64
                     ", which is not declared to be in doubt",
                     worker->pid, sound);
}

FAKE(void, el_report_device_fault,
     (el_worker_reporter * reporter, const el_group *group, const el_device_fault *fault))
{
    sim_process *blamed = find_member(group, fault->rank);
    if (!blamed->has_erred)
        sim_fail("worker %d on %s is sound, and is blamed", blamed->pid, blamed->node->name);
    if (!fault->is_nan) check_doubt(blamed, fault->step, fault->in_doubt_from);
    blamed->struck |= fault->put_out;
    if (blamed == sim.self)
        sim_tell("is %s in step %" PRIu64, fault->put_out ? "put out" : "named", fault->step);
    real_el_report_device_fault(reporter, group, fault);
}

FAKE(void, el_report_unsettled,
     (el_worker_reporter * reporter, const el_group *group, const size_t ranks[2], uint64_t step,
      uint64_t in_doubt_from))
{
    size_t nodes = el_generation_nodes(&group->generation);
    if (group->links.world > 2 && nodes != 2) sim_fail("an impartial third rank settles nothing");
    sim_process *pair[] = {find_member(group, ranks[0]), find_member(group, ranks[1])};
    if (!pair[0]->has_erred && !pair[1]->has_erred) sim_fail("two sound workers differ");
    for (size_t i = 0; i < EL_COUNT(pair); i++) {
        check_doubt(pair[i], step, in_doubt_from);
        pair[i]->in_doubt = true;
    }
    real_el_report_unsettled(reporter, group, ranks, step, in_doubt_from);
}

FAKE(void, el_report_nondeterministic, (el_worker_reporter * reporter, uint64_t step))
{
    if (!sim.nondeterministic) sim_fail("a deterministic program is called nondeterministic");
    real_el_report_nondeterministic(reporter, step);
}

static bool is_check_due(const sim_process *worker, uint64_t step)
{
    return step % sim.cross_check_every == 0 || worker->owed_steps >> step & 1;
}

/* Only a catch-up may put a check off, and then only to the next step. */
FAKE(void, el_checker_put_off, (el_checker * checker, uint64_t step))
{
    sim_process *self = sim.self;
    const el_catch_up *catch_up = &self->job->catch_up;
    if (catch_up->stage == EL_CATCH_UP_NONE || step > self->catch_up_from + EL_BACKLOG_LIMIT + 1)
        sim_fail("the cross-checks of step %" PRIu64 " are put off for no catch-up", step);
    self->put_off_steps |= UINT64_C(1) << step;
    self->owed_steps |= (uint64_t)is_check_due(self, step) << (step + 1);
    real_el_checker_put_off(checker, step);
}

FAKE(void, el_checker_plan,
     (el_checker * checker, el_assignment *assignment, size_t rank, uint64_t step))
{
    /* What comes later is void, if the worker has gone back. */
    sim.self->put_off_steps &= (UINT64_C(1) << step) - 1;
    sim.self->owed_steps &= (UINT64_C(2) << step) - 1;
    real_el_checker_plan(checker, assignment, rank, step);
}

/* A device that has been wrong all along cannot pass a check, and these are the steps with one. */
static bool must_have_been_seen(const sim_process *worker, const elastic_task *task)
{
    if (task->world == 1 || worker->in_doubt || !sim_is_device_faulty(worker)) return false;
    if (sim.self->put_off_steps >> task->step & 1) return false;
    return sim.device.from_us <= worker->started_us ||
           (is_check_due(worker, task->step) && worker->wholly_wrong_steps >> task->step & 1);
}

void sim_check_wrong_commit(const elastic_task *task)
{
    if (sim.nondeterministic) return;
    const el_group *group = &sim.self->job->group;
    for (size_t rank = 0; rank < task->world && sim.device.fault != FAULT_NAN_DEVICE; rank++) {
        sim_process *member = find_member(group, rank);
        if (!(member->wrong_steps >> task->step & 1)) continue;
        if (must_have_been_seen(member, task))
            sim_fail("step %" PRIu64 " commits a wrong value that a cross-check should have found",
                     task->step);
        sim.self->spoilt_steps |= (uint64_t)(task->kind == ELASTIC_TRAIN) << task->step;
        return;
    }
    sim_fail("a commit differs from the reference at step %" PRIu64 ", by no member's fault",
             task->step);
}

static bool may_skip(uint64_t step)
{
    return step - sim.bad_data.step < sim.skip_nonfinite;
}

void sim_check_skip(uint64_t step, bool skipped)
{
    if (skipped != sim_has_bad_data(step) || (skipped && !may_skip(step)))
        sim_fail("step %" PRIu64 " is wrongly %s", step, skipped ? "skipped" : "committed");
}

void sim_check_diverged(const sim_process *worker)
{
    uint64_t step = worker->job->state.run.progress.step;
    if (!sim_has_bad_data(step + 1) || may_skip(step + 1))
        sim_fail("the job fails over the data of step %" PRIu64 ", and should not", step + 1);
    if (step > 0 && !sim.store_troubled && !sim_can_restore(step))
        sim_fail("the job fails over its data, and step %" PRIu64 " is not saved", step);
    sim.diverged = true;
}
