/* One seed: draws a job and a cluster, and runs them to the end. */
#include <inttypes.h>

#include "agent/agent.h"
#include "common/base/text.h"
#include "sim.h"

/* From the end of the last fault. It allows for a lease, a re-read and the longest back-off. */
#define PROGRESS_LIMIT_US (60 * SECOND)

sim_world sim;

static void *run_agent(void *process)
{
    sim_process *self = process;
    sim_node *node = self->node;
    el_agent_options options = {.job_path = "job.json",
                                .work_dir = {"work"},
                                .job_id = "job",
                                .node_id = node->name,
                                .etcd = "etcd",
                                .advertise_addr = node->host,
                                .nodes = sim.range,
                                .worker_count = sim.workers_per_node,
                                .heartbeat_timeout_s = 0.6,
                                .hang_timeout_s = (double)SIM_HANG_TIMEOUT_US / SECOND,
                                .quarantine = sim.quarantine,
                                .grace_s = (double)SIM_GRACE_US / SECOND,
                                .max_restarts = 100,
                                .has_secret = true};
    int code = el_agent_run(&options, -1);
    TRACE("exits with code %d", code);
    bool has_excuse = node->may_fail && (code == EL_EXIT_GAVE_UP || code == EL_EXIT_BAD_INPUT);
    sim.succeeded |= code == EL_EXIT_FINISHED;
    if (code == EL_EXIT_JOB_FAILED && sim.diverged)
        sim.over = true;
    else if (code == EL_EXIT_JOB_FAILED && sim.was_stopped)
        sim_operator_restart(node);
    else if (has_excuse && sim.scripted)
        sim_tell("exits with %d", code);
    else if (has_excuse || (code == EL_EXIT_LEFT && self->struck))
        sim_node_start(node, sim_below(SECOND));
    else if (code != EL_EXIT_FINISHED || !sim.finished)
        sim_fail("an agent exits with code %d, and the job is not finished", code);
    node->may_fail = false;
    sim_process_end(self, code << 8);
    return NULL;
}

static void boot(void *subject, uint64_t detail)
{
    sim_node *node = subject;
    node->starting = false;
    node->agent = sim_process_start(node, run_agent);
    node->agent->is_agent = true;
    sim.calm_us = EL_MAX(sim.calm_us, sim.now_us);
}

void sim_node_start(sim_node *node, uint64_t delay_us)
{
    node->starting = true;
    sim_after(delay_us, boot, node, 0);
}

static bool holds_a_state(const sim_node *node)
{
    for (const sim_process *p = sim.processes; p; p = p->next)
        if (p->node == node && !p->dead && p->job && p->job->state.held &&
            !el_state_is_complete(&p->job->state))
            return true;
    return false;
}

/* One that comes after the others have gone learns of the end only from its own store. */
static bool is_running(const sim_node *node)
{
    if (sim.succeeded && !node->disk->has_end) return false;
    /* A part of an end is no reason to give a state up, as the job may have gone back from it. */
    if (sim.succeeded && sim.replicas > 0 && sim.etcd_was_away && holds_a_state(node)) return false;
    return node->starting || node->stopped || (node->agent && !node->agent->dead);
}

static const sim_node *find_running_node(void)
{
    for (const sim_node *node = sim.nodes; node < sim.nodes + sim.node_count; node++)
        if (is_running(node)) return node;
    return NULL;
}

/* With replicas the shards of a restart may be on any node, so each must get a seat. */
static void draw_stores(void)
{
    sim.keep = sim_below(4);
    sim.replicas = sim_one_in(3) ? sim_between(1, 3) : 0;
    sim.unequal_copies = sim_one_in(4);
    if (sim.replicas > 0) sim.range.max = (int64_t)sim.node_count;
    size_t sharing = sim.replicas == 0 ? sim.node_count : sim_one_in(4) ? 2 : 1;
    for (size_t i = 0; i < sim.node_count; i++)
        sim.nodes[i].disk = &sim.disks[i / sharing];
}

static void draw_job(void)
{
    if (sim.node_count == 0) sim.node_count = sim_between(2, sim_one_in(4) ? 8 : 4);
    sim.range.max = (int64_t)(sim_one_in(3) ? sim_between(1, sim.node_count) : sim.node_count);
    sim.range.min = (int64_t)sim_between(1, (uint64_t)sim.range.max);
    sim.workers_per_node = sim.node_count <= 4 && sim_one_in(6) ? 2 : 1;
    sim.epochs = sim_between(1, 2);
    sim.steps_per_epoch = sim_between(6, SIM_STEP_LIMIT / 2);
    sim.micro_count = sim_between(2, 8);
    sim.save_every = sim_between(2, 9);
    sim.step_us = sim_between(20 * MS, 250 * MS);
    sim.latency_us = sim_one_in(4) ? 10 * MS : MS / 2;
    draw_stores();
    TRACE("seed %" PRIu64 ": %zu nodes of %" PRId64 " workers, --nodes %" PRId64 ":%" PRId64
          ", %" PRIu64 " steps, %" PRIu64 " replicas",
          sim.seed, sim.node_count, sim.workers_per_node, sim.range.min, sim.range.max,
          sim.epochs * sim.steps_per_epoch, sim.replicas);
}

static void run_cluster(const sim_choices *choices)
{
    if (sim.scripted) {
        sim_script_read(choices->script);
    } else {
        draw_job();
        sim_collectives_plan(choices->focus);
        sim_learners_plan(choices->focus);
        sim_ailments_plan(choices->focus);
    }
    sim_oracle_reset();
    sim_store_reset();
    for (size_t i = 0; i < sim.node_count; i++) {
        sim_node *node = &sim.nodes[i];
        node->index = i;
        el_format(node->name, sizeof node->name, "n%zu", i);
        el_format(node->host, sizeof node->host, "10.0.0.%zu", i);
        uint64_t delay_us = sim.scripted ? i * MS : sim_below(sim_one_in(5) ? 2 * SECOND : 20 * MS);
        if (!node->absent) sim_node_start(node, node->late_us > 0 ? node->late_us : delay_us);
    }
    if (!sim.scripted) sim_nemesis_plan(choices->focus);
    for (const sim_node *node; !sim.over && (node = find_running_node());) {
        if (sim_advance() && sim.now_us <= sim.calm_us + PROGRESS_LIMIT_US) continue;
        if (sim.finished) sim_fail("no progress: the job is finished, but %s goes on", node->name);
        sim_fail("no progress: the job is not finished, long after the last fault");
    }
    if (sim.scripted) sim_script_judge();
}

void sim_run(uint64_t seed, sim_choices choices, sim_totals *totals)
{
    sim = (sim_world){.seed = seed,
                      .node_count = choices.node_count,
                      .tracing = choices.tracing,
                      .scripted = choices.script != NULL,
                      .totals = totals};
    if (sim.node_count > SIM_NODE_LIMIT)
        sim_crowd_run();
    else
        run_cluster(&choices);
    totals->seeds++;
    totals->simulated_us += sim.now_us;
    sim_fibers_reset();
    sim_network_reset();
    sim_gateway_reset();
    sim_runtime_reset();
}
