/* Invariant 8: a sound state is saved before its last holder goes, whenever that can still act. */
#include <inttypes.h>

#include "sim.h"
#include "trainer/core/open.h"

REAL(el_close_job);

static uint64_t step_of(const sim_process *worker)
{
    return worker->job->state.run.progress.step;
}

/* The others may be counting on it until they are in their next group. */
void sim_note_killed(const sim_process *worker)
{
    if (worker->generation) worker->generation->bereaved = true;
    for (const sim_process *p = sim.processes; p; p = p->next)
        if (!p->dead && p->generation) p->generation->bereaved = true;
}

static bool is_last_holder(const sim_process *worker)
{
    if (!sim_is_holder(worker) || step_of(worker) == 0) return false;
    for (const sim_process *p = sim.processes; p; p = p->next) {
        /* The result of a vote reaches one member before another. */
        uint64_t on_its_way = p->generation == worker->generation;
        if (p != worker && sim_is_holder(p) && step_of(p) + on_its_way >= step_of(worker))
            return false;
    }
    return true;
}

/* A pause may have used up the time that it was given. */
static bool can_act(const sim_process *worker)
{
    uint64_t paused_until_us = worker->paused_until_us;
    return !worker->stuck && (paused_until_us == 0 || sim.now_us > paused_until_us + SIM_GRACE_US);
}

static bool has_excuse(const sim_process *worker)
{
    const elastic_job *job = worker->job;
    if (sim.store_troubled || sim.flipped) return true;
    /* One that leaves knows better, unless a vote has told it that another stays, or it hangs and
     * its agent decides. */
    bool counts_on_others = !job->agent.leaving || worker->flapped_us > 0 ||
                            (job->notes.voted_to_leave && job->ballot.staying);
    return worker->generation->bereaved && counts_on_others;
}

void sim_check_going(sim_process *worker)
{
    if (worker->dead || !worker->job) return;
    if (worker->flapped_us > 0) sim_note_flapped(worker);
    if (!can_act(worker))
        sim_note_killed(worker);
    else if (is_last_holder(worker) && !sim_can_restore(step_of(worker)) && !has_excuse(worker))
        sim_fail("step %" PRIu64 " is not saved, and its last holder, worker %d on %s, goes",
                 step_of(worker), worker->pid, worker->node->name);
    worker->job = NULL;
}

/* Nothing protects a step's first try. After it, the witnesses and the node's later workers know.
 */
void sim_check_poisoned(sim_process *worker)
{
    bool was_warned =
        worker->inherits_warning || (worker->warned_in && worker->warned_in != worker->generation);
    for (sim_process *p = sim.processes; p; p = p->next)
        if (!p->dead && p->job && p->generation == worker->generation && !p->warned_in)
            p->warned_in = p->generation;
    worker->node->agent->saw_poison = true;
    if (was_warned) sim_check_going(worker);
}

FAKE(void, el_close_job, (elastic_job * job))
{
    sim_check_going(sim.self);
    real_el_close_job(job);
}
