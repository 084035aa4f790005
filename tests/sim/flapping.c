/* A node that keeps failing, and invariant 9: it waits ever longer outside the group, and a sound
 * node never does. That the last holder is not put out is holders.c's to check. */
#include <inttypes.h>
#include <signal.h>

#include "agent/quarantine/faults.h"
#include "sim.h"

REAL(el_faults_add);
REAL(el_faults_review);

enum { FLAPS = 8, TERMS_REMEMBERED = 3 /* of 4, as the agent counts a little later */ };
/* The least that any fault is taken to cost. */
#define REGROUP_US (500 * MS)

/* Wrong results count for 90 s, and keep a worker out even if the job has to wait for it. */
static double draw_factor(bool has_faulty_device)
{
    if (sim_one_in(5)) return 0;
    if (has_faulty_device) return 0.02;
    return sim_one_in(3) ? 40 : (double)sim_between(1, 8) / 4;
}

void sim_flapping_plan(sim_fault focus, bool has_faulty_device)
{
    sim.quarantine = draw_factor(has_faulty_device);
    if (focus != FAULT_FLAPPING && !sim_one_in(12)) return;
    sim.flapper = (sim_flapper){.node = &sim.nodes[sim_below(sim.node_count)],
                                .kind = (sim_flap)sim_below(FLAP_KINDS),
                                .commits = sim_between(1, 2),
                                .flaps = FLAPS};
}

void sim_tempt_flap(void)
{
    sim_process *self = sim.self;
    sim_flapper *flapper = &sim.flapper;
    if (self->node != flapper->node || self->commits < flapper->commits || flapper->flaps == 0)
        return;
    flapper->flaps--;
    self->commits = 0;
    sim_landed(FAULT_FLAPPING, self->node->name);
    sim_tell("flaps");
    sim_calm_from(sim.now_us);
    if (flapper->kind == FLAP_FREEZES) {
        sim_pause_node(self->node, SECOND);
        return;
    }
    self->struck = true;
    /* A node that is seated within its term may lose that seat before its fault is noticed. */
    if (sim.now_us > self->node->term_until_us) self->flapped_us = sim.now_us;
    if (flapper->kind == FLAP_HANGS) sim_compute(3600 * SECOND);
    sim_rescue_and_die(SIGABRT);
}

/* Works out the least that the node must now wait. A second fault in one step may be the step's. */
void sim_note_flapped(const sim_process *worker)
{
    sim_flapper *flapper = &sim.flapper;
    if (worker->flapped_us <= flapper->no_holder_us) return;
    if (worker->node->agent != flapper->agent || sim.now_us > flapper->forget_us)
        flapper->count = flapper->out_until_us = 0;
    if (flapper->count > 0 && worker->step <= flapper->step) return;
    uint64_t cost_us = REGROUP_US + (flapper->kind == FLAP_HANGS ? SIM_HANG_TIMEOUT_US : 0);
    uint64_t first_us = (uint64_t)(sim.quarantine * (double)cost_us);
    flapper->agent = worker->node->agent;
    flapper->step = worker->step;
    if (++flapper->count > 1)
        flapper->out_until_us =
            worker->flapped_us + (first_us << (EL_MIN(flapper->count, EL_FAULT_LIMIT) - 2));
    flapper->forget_us =
        EL_MAX(flapper->out_until_us, worker->flapped_us) + TERMS_REMEMBERED * first_us;
}

/* A group with no holder may need the shards on that node's disk. */
static bool may_need_shards(const el_generation *generation)
{
    for (const sim_process *p = sim.processes; p; p = p->next)
        if (sim_is_holder(p) && el_generation_rank(generation, p->token) >= 0) return false;
    return sim.replicas > 0;
}

void sim_check_admitted(const sim_process *worker)
{
    const sim_flapper *flapper = &sim.flapper;
    const elastic_job *job = worker->job;
    /* Faults that come together count as one, and a node that has lost its seat costs nothing. */
    if (worker->node->disturbed || sim.etcd_was_away) return;
    bool is_needed = job->state.held || sim.workers_per_node > 1 ||
                     may_need_shards(&job->group.generation) ||
                     el_generation_nodes(&job->group.generation) <= (size_t)sim.range.min;
    if (worker->node->agent == flapper->agent && sim.now_us < flapper->out_until_us && !is_needed)
        sim_fail("%s is let in %" PRIu64 " ms too soon after %" PRIu64 " faults",
                 worker->node->name, (flapper->out_until_us - sim.now_us) / MS, flapper->count);
}

static bool is_sick(const sim_node *node)
{
    for (const sim_process *p = sim.processes; p; p = p->next)
        if (p->node == node && !p->is_agent && (p->struck || p->has_failed)) return true;
    return node->disturbed;
}

FAKE(void, el_faults_add, (el_fault_count * faults, const el_node_fault *fault, uint64_t now_ms))
{
    sim_node *node = sim.self->node;
    real_el_faults_add(faults, fault, now_ms);
    const el_quarantine_term *term = &faults->term;
    if (term->until_ms == 0) return;
    if (!is_sick(node)) sim_fail("a sound node is quarantined: it %s", fault->what);
    sim_tell("asks to stay out: it %s", fault->what);
    sim.totals->quarantines++;
    node->may_fail |= term->is_last;
    node->term_until_us = sim.now_us + (term->until_ms - now_ms) * MS;
    if (term->wrong != 0) sim_calm_from(node->term_until_us);
}

/* A fault that takes every holder is not the node's. */
FAKE(bool, el_faults_review,
     (el_fault_count * faults, const el_fault_facts *facts, uint64_t now_ms))
{
    if (facts->no_holder && sim.self->node == sim.flapper.node) {
        sim.flapper.agent = NULL;
        sim.flapper.no_holder_us = sim.now_us;
    }
    return real_el_faults_review(faults, facts, now_ms);
}
