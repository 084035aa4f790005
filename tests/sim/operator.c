/* Somebody who stops the job with the real elastic-ctl, resumes it, and starts its agents again. */
#include "agent/ctl/commands.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"
#include "sim.h"

enum { TIMEOUT_MS = 30000 };

static el_status command(bool stops, el_error *err)
{
    el_remote remote;
    el_status status = el_remote_open(&remote, &(el_target){.etcd = "etcd", .job_id = "job"}, err);
    const el_ctl_terms terms = {.deadline_ms = el_now_ms() + TIMEOUT_MS, .force = sim.forces_stop};
    if (status == EL_OK)
        status = stops ? el_ctl_stop(&remote, &terms, err) : el_ctl_resume(&remote, err);
    el_remote_close(&remote);
    if (status != EL_OK) sim_tell("%s", err->message);
    return status;
}

static void *resume(void *process)
{
    el_error err;
    while (command(false, &err) != EL_OK)
        sim_sleep(SECOND);
    sim.calm_us = EL_MAX(sim.calm_us, sim.now_us);
    for (sim_node *node = sim.nodes; node < sim.nodes + sim.node_count; node++) {
        if (node->stopped) sim_node_start(node, sim_below(SECOND));
        node->stopped = false;
    }
    sim_process_end(process, 0);
    return NULL;
}

static void *stop_and_resume(void *process)
{
    el_error err;
    sim.calm_us = EL_MAX(sim.calm_us, sim.now_us + TIMEOUT_MS * MS);
    (void)command(true, &err);
    return resume(process);
}

/* False if it is at work already. It sits on a node of its own, after the job's. */
static bool start(void *(*run)(void *))
{
    sim_node *node = &sim.nodes[sim.node_count];
    if (node->agent && !node->agent->dead) return false;
    node->index = sim.node_count;
    el_copy(node->name, sizeof node->name, "ctl");
    node->agent = sim_process_start(node, run);
    node->agent->is_agent = true;
    return true;
}

bool sim_operator_stop(void)
{
    if (sim.node_count == SIM_NODE_LIMIT || !start(stop_and_resume)) return false;
    sim.was_stopped = true;
    return true;
}

/* Even after a resume, as etcd may apply a late request to stop. */
void sim_operator_restart(sim_node *node)
{
    node->stopped = true;
    (void)start(resume);
}

FAKE(void, el_ctl_print, (const char *format, ...))
{
    char line[256];
    va_list args;
    va_start(args, format);
    el_vformat(line, sizeof line, format, args);
    va_end(args);
    sim_tell("%s", line);
}

FAKE(bool, el_etcd_may_be_closed, (const el_etcd *etcd))
{
    return false;
}

FAKE(el_status, el_workdir_mark_stopped, (const char *work_dir, const char *job_id, el_error *err))
{
    return EL_OK;
}

FAKE(el_status, el_workdir_unmark_stopped,
     (const char *work_dir, const char *job_id, el_error *err))
{
    return EL_OK;
}
