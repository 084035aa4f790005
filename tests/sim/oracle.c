/* What must hold, checked at each event that could break it. */
#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"
#include "sim.h"
#include "trainer/core/state/census.h"

REAL(el_census_take);
REAL(el_group_stand_alone);
REAL(el_report_checkpoint);
REAL(el_report_checkpoint_failed);
REAL(el_report_restored);
REAL(el_saver_note_restored);

/* After the last fault, more than these are a membership that does not settle. */
enum { GENERATIONS_TO_SETTLE = 20, GENERATIONS_FOR_A_NODE = 4 };

/* A suspect step and a save without a copy may each hold a group up for 10 s. */
#define STORE_PATIENCE_US (22 * SECOND)

static struct {
    sim_weights reference[SIM_STEP_LIMIT + 2]; /* by step */
    sim_generation *generations;
    uint64_t saved_step; /* the highest that a worker has reported */
    bool unwitnessed;    /* a spoilt replica was a group's only one of the newest state */
} oracle;

void sim_oracle_reset(void)
{
    memset(&oracle, 0, sizeof oracle);
    for (uint64_t step = 1; step < EL_COUNT(oracle.reference); step++)
        oracle.reference[step] = sim_has_bad_data(step)
                                     ? oracle.reference[step - 1]
                                     : sim_trainee_reference(oracle.reference[step - 1], step);
}

sim_weights sim_reference(uint64_t step)
{
    EL_ASSERT(step < EL_COUNT(oracle.reference));
    return oracle.reference[step];
}

static bool is_reference(const sim_weights *weights, uint64_t step)
{
    return step < EL_COUNT(oracle.reference) &&
           memcmp(weights, &oracle.reference[step], sizeof *weights) == 0;
}

static bool is_sound(const sim_process *worker)
{
    return is_reference(&worker->weights, worker->job->state.run.progress.step);
}

/* No protocol can notice a change to the only copy. Such a seed ends where that change shows. */
void sim_check_weights(const sim_weights *weights, uint64_t step, const char *what)
{
    if (is_reference(weights, step)) return;
    if (!oracle.unwitnessed) sim_fail("%s differs from the reference at step %" PRIu64, what, step);
    TRACE("%s is spoilt by a flipped bit that no second holder could show", what);
    sim.totals->excused++;
    sim.over = true;
    sim_fiber_end(sim_fiber_self());
    sim_block(NEVER);
}

bool sim_is_holder(const sim_process *p)
{
    return !p->dead && p->job && p->job->state.held && !p->job->state.dispute.open && is_sound(p);
}

bool sim_is_state_aside(void)
{
    uint64_t held[2] = {0};
    for (const sim_process *p = sim.processes; p; p = p->next)
        if (!p->dead && p->job && p->job->state.held && !p->job->state.dispute.open)
            held[p->node->aside] =
                EL_MAX(held[p->node->aside], p->job->state.run.progress.step + 1);
    return held[true] > held[false];
}

FAKE(el_census, el_census_take, (const el_holding *ranks, size_t world))
{
    sim_process *self = sim.self;
    el_holding ours = ranks[self->job->group.links.rank];
    size_t others = 0;
    bool behind = false;
    for (size_t i = 0; i < world; i++) {
        behind |= ranks[i].held > ours.held;
        others += ranks[i].held == ours.held && !el_holding_equal(ranks[i], ours);
    }
    if (ours.held > 0 && !behind && !is_sound(self)) {
        /* One that has set its own state aside over this very difference could still show it. */
        for (const sim_process *p = sim.processes; p; p = p->next)
            others += p != self && !p->dead && p->job && p->generation == self->generation &&
                      p->job->state.dispute.open && is_sound(p) &&
                      p->job->state.run.progress.step == self->job->state.run.progress.step;
        oracle.unwitnessed |= others == 0;
        self->may_go_back = true;
    }
    el_census census = real_el_census_take(ranks, world);
    for (sim_process *p = sim.processes; p && census.disputed; p = p->next)
        p->may_go_back |= p->generation == self->generation;
    if (census.disputed && !sim.flipped) sim_fail("replicas differ, though no bit was flipped");
    return census;
}

/* A worker that saves with no group has nobody to compare its replica with. */
FAKE(el_group, el_group_stand_alone, (el_group * group, const el_generation *alone))
{
    oracle.unwitnessed |= !is_sound(sim.self);
    return real_el_group_stand_alone(group, alone);
}

static sim_generation *find_generation(el_token token)
{
    sim_generation *g = oracle.generations;
    while (g && g->record.token != token)
        g = g->next;
    return g;
}

static bool has_same_seats(const el_generation *a, const el_generation *b)
{
    bool same = a->number == b->number && a->world == b->world;
    for (size_t i = 0; same && i < a->world; i++)
        same = a->seats[i].worker == b->seats[i].worker;
    return same;
}

static sim_generation *note_generation(const el_generation *record)
{
    sim_generation *g = find_generation(record->token);
    if (g && !has_same_seats(&g->record, record)) sim_fail("one token names two memberships");
    if (g) return g;
    g = sim_allocate(sizeof *g);
    *g = (sim_generation){.next = oracle.generations, .record = *record, .quit_at = UINT64_MAX};
    g->record.seats = sim_allocate(record->world * sizeof(el_seat));
    memcpy(g->record.seats, record->seats, record->world * sizeof(el_seat));
    return oracle.generations = g;
}

void sim_check_swap(const json_t *value, int64_t last_number)
{
    el_generation record;
    if (!el_generation_from_json(value, &record)) sim_fail("a generation cannot be decoded");
    TRACE("etcd has generation %" PRId64 " of %zu%s: %s", record.number, record.world,
          record.waiting ? ", waiting" : "", record.reason);
    if (record.number <= last_number)
        sim_fail("generation %" PRId64 " follows generation %" PRId64, record.number, last_number);
    note_generation(&record);
    el_generation_deinit(&record);
    sim.totals->generations++;
    if (sim.now_us > sim.calm_us &&
        ++sim.calm_generations > GENERATIONS_TO_SETTLE + GENERATIONS_FOR_A_NODE * sim.node_count)
        sim_fail("the membership does not settle");
}

void sim_check_connected(sim_process *worker)
{
    const el_generation *record = &worker->job->group.generation;
    const sim_generation *last = worker->generation;
    bool is_alone = !find_generation(record->token) && worker->job->agent.leaving;
    if (!is_alone && !find_generation(record->token)) sim_fail("a generation is not from etcd");
    if (!is_alone && last && record->number <= last->record.number)
        sim_fail("a worker goes from generation %" PRId64 " to %" PRId64, last->record.number,
                 record->number);
    worker->generation = note_generation(record);
    worker->collectives = 0;
    sim_check_admitted(worker);
    worker->idle_from_us = worker->job->state.held ? sim.now_us : 0;
}

void sim_note_quit(const sim_process *worker)
{
    sim_generation *g = worker->generation;
    if (g) g->quit_at = EL_MIN(g->quit_at, worker->collectives);
}

/* A live holder of `step` or later that the caller's group should have had the state from. */
static const sim_process *find_holder(uint64_t step, bool also_members)
{
    const sim_generation *ours = sim.self->generation;
    for (const sim_process *p = sim.processes; p; p = p->next) {
        if (p == sim.self || !sim_is_holder(p) || p->job->state.run.progress.step < step ||
            p->may_go_back || !p->generation)
            continue;
        if (p->generation == ours
                ? also_members
                : !p->struck && !p->node->disturbed && !sim.etcd_was_away &&
                      !p->node->agent->struck && p->generation->record.number < ours->record.number)
            return p;
    }
    return NULL;
}

FAKE(void, el_saver_note_restored, (el_saver * saver))
{
    real_el_saver_note_restored(saver);
    uint64_t step = sim.self->job->state.run.progress.step;
    sim_tell("restores step %" PRIu64, step);
    /* One outside the group may have read the same checkpoint a moment ago. */
    const sim_process *holder = find_holder(step, true);
    if (holder && holder->generation != sim.self->generation) holder = find_holder(step + 1, true);
    if (holder && !sim.self->may_go_back)
        sim_fail("a checkpoint of step %" PRIu64 " is read while worker %d on %s holds the state",
                 step, holder->pid, holder->node->name);
}

FAKE(void, el_report_checkpoint,
     (el_worker_reporter * reporter, uint64_t step, const char *path, double stall_ms,
      double seconds))
{
    TRACE("reports that step %" PRIu64 " is saved", step);
    if (!sim_can_restore(step)) sim_fail("step %" PRIu64 " is reported as saved, but is not", step);
    oracle.saved_step = EL_MAX(oracle.saved_step, step);
    real_el_report_checkpoint(reporter, step, path, stall_ms, seconds);
}

FAKE(void, el_report_checkpoint_failed,
     (el_worker_reporter * reporter, uint64_t step, const char *reason))
{
    sim_tell("fails to save step %" PRIu64 ": %s", step, reason);
    real_el_report_checkpoint_failed(reporter, step, reason);
}

FAKE(void, el_report_restored,
     (el_worker_reporter * reporter, const el_group *group, uint64_t step, const char *source))
{
    if (el_same(source, "peer")) sim_tell("takes step %" PRIu64 " from a peer", step);
    real_el_report_restored(reporter, group, step, source);
}

void sim_check_pruned(void)
{
    if (oracle.saved_step > 0 && !sim_can_restore(oracle.saved_step))
        sim_fail("step %" PRIu64 " was saved, and pruning has lost it", oracle.saved_step);
}

/* One that is drained hands its state over, and one with a part of the finished job has none. */
void sim_check_left(const sim_process *worker)
{
    const elastic_job *job = worker->job;
    uint64_t step = job->state.run.progress.step;
    if (worker->node->agent->struck || (sim.finished && sim.replicas > 0 && !job->state.held))
        return;
    if (worker->node->may_fail) return; /* an agent that gives up dismisses its workers */
    if (!job->agent.stopping) sim_fail("a worker left unasked");
    if (sim_is_holder(worker) && step > 0 && !sim_can_restore(step))
        sim_fail("a stop loses step %" PRIu64, step);
}

void sim_check_task(sim_process *worker)
{
    uint64_t step = worker->job->state.run.progress.step;
    if (step < worker->step && !worker->may_go_back)
        sim_fail("a committed step is lost: back from %" PRIu64 " to %" PRIu64, worker->step, step);
    if (worker->idle_from_us > 0 && sim.now_us > worker->idle_from_us + STORE_PATIENCE_US &&
        step == worker->step && !sim.held_up && !sim.flipped &&
        !el_state_is_best_to_keep(&worker->job->state))
        sim_fail("training has waited for the store after step %" PRIu64, step);
    worker->idle_from_us = 0;
    if (step != worker->step || worker->step_began_us == 0) worker->step_began_us = sim.now_us;
    worker->step = step;
    if (el_state_is_best_to_keep(&worker->job->state) && !sim.store_failed &&
        !sim_can_restore(step))
        sim_fail("training goes on before the best weights, of step %" PRIu64 ", are saved", step);
}

void sim_check_commit(sim_process *worker, bool training)
{
    worker->step = worker->job->state.run.progress.step;
    const sim_process *holder = training ? find_holder(worker->step + 1, false) : NULL;
    if (holder && !worker->may_go_back)
        sim_fail("a committed step is lost: %" PRIu64 " is trained again while worker %d on %s is "
                 "beyond it",
                 worker->step, holder->pid, holder->node->name);
    worker->may_go_back = false;
    worker->step_began_us = 0;
    worker->idle_from_us = sim.now_us;
    worker->commits++;
    sim.totals->commits++;
}

static bool has_own_store(const sim_node *node)
{
    return sim.replicas == 0 && node->disk != sim.disks;
}

void sim_check_worker_error(sim_process *worker, const char *message)
{
    sim_tell("fails: %s", message);
    worker->has_failed = true;
    /* With no majority and no checkpoint, the run begins again with new workers. */
    if (strstr(message, "no replica can be trusted")) return;
    /* So it does if a worker that has given up its start for a peer's state is left to lead. */
    if (strstr(message, "the workers that held the state have gone") && !find_holder(0, true) &&
        (sim.store_failed || sim.replicas > 0 || oracle.saved_step == 0))
        return;
    if (worker->struck && strstr(message, "this device computed")) return;
    worker->node->may_fail = true;
    if (strstr(message, "gave a NaN")) {
        sim_check_diverged(worker);
        return;
    }
    if (sim.store_failed &&
        (strstr(message, SIM_STORE_ERROR) || strstr(message, "could not be saved") ||
         strstr(message, "cannot be read")))
        return;
    /* With replicas, a copy that cannot be read counts as missing, after a warning. */
    if (sim.replicas > 0 && worker->generation && worker->generation->store_failed &&
        strstr(message, "incomplete or damaged on the nodes present"))
        return;
    if (sim.store_troubled && worker->node->agent->struck && strstr(message, "does not answer"))
        return;
    if (!worker->node->disk->has_published && strstr(message, "no node has a checkpoint")) return;
    if (has_own_store(worker->node) && strstr(message, "does not share its work folder")) return;
    sim_fail("a worker that was not struck ends: %s", message);
}
