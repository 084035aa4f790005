/* Finds a worker that lives but gets nowhere. A worker says that it is active whenever it has added
 * to a sum or is waiting for others, so only the one that the rest are waiting for falls silent. */
#include <signal.h>

#include "agent/agent.h"
#include "common/base/log.h"
#include "common/base/text.h"

enum {
    SHORTEST_LIMIT_MS = 60000,
    /* A script may validate or upload on one rank, for which DDP with NCCL waits as long. */
    SCRIPT_LIMIT_MS = 600000,
    STEPS_IN_LIMIT = 10,
    LENIENCE = 10,
    PAUSE_MS = 500, /* a turn of the agent's loop takes this long only if it was stopped */
};

void el_hangs_note_step(el_hangs *hangs, int64_t generation, uint64_t now_ms)
{
    /* A gap across generations is a fault's doing. A long step is forgotten slowly. */
    if (generation == hangs->generation)
        hangs->long_step_ms =
            EL_MAX(now_ms - hangs->step_ms + 1, hangs->long_step_ms - hangs->long_step_ms / 64);
    hangs->generation = generation;
    hangs->step_ms = now_ms;
}

uint64_t el_hangs_limit_ms(const el_hangs *hangs, double timeout_s, bool is_script)
{
    if (timeout_s > 0) return (uint64_t)(timeout_s * 1000);
    uint64_t least_ms = hangs->long_step_ms > 0 ? SHORTEST_LIMIT_MS : LENIENCE * SHORTEST_LIMIT_MS;
    if (is_script) least_ms = EL_MAX(least_ms, SCRIPT_LIMIT_MS);
    return EL_MAX(least_ms, STEPS_IN_LIMIT * hangs->long_step_ms);
}

/* Tells the other nodes, well before any limit, if this one's copies of the state are all stuck. */
static void report_stall(el_agent *agent, uint64_t limit_ms)
{
    bool stalled = agent->self.holds_state;
    for (int64_t i = 0; i < agent->options->worker_count; i++) {
        const el_worker *worker = &agent->slots[i].worker;
        if (el_worker_ready(worker) && worker->holds_state)
            stalled &= agent->now_ms - worker->active_ms > limit_ms / 2;
    }
    agent->self.version += stalled != agent->self.stalled;
    agent->self.stalled = stalled;
}

/* If all holders are stuck at once, the cause is likelier a stalled data set than a hang, and to
 * kill them would lose steps. For a lone worker, the user's own timeout is taken at its word. */
static bool may_lose_a_holder(const el_agent *agent)
{
    const el_view *view = el_rendezvous_view(agent->rendezvous);
    if (!view || el_rendezvous_trouble(agent->rendezvous)) return false;
    if (!agent->self.stalled || (view->generation.world == 1 && agent->options->hang_timeout_s > 0))
        return true;
    for (const el_node *node = view->nodes; node < view->nodes + view->node_count; node++)
        if (node->instance != agent->self.instance && node->holds_state && !node->stalled)
            return true;
    return false;
}

static void judge(el_agent *agent, el_worker *worker, uint64_t limit_ms)
{
    uint64_t idle_ms = agent->now_ms - worker->active_ms;
    worker->spared &= idle_ms > limit_ms;
    if (idle_ms <= limit_ms) return;
    /* One without a state may be reading a checkpoint, which it cannot report on. */
    bool lenient = !worker->holds_state || !may_lose_a_holder(agent);
    if (lenient) worker->lenient_ms = agent->now_ms;
    /* A stall that ends does not end for all ranks in the same instant. */
    if (!lenient && worker->spared && agent->now_ms - worker->lenient_ms <= limit_ms) return;
    /* Before any step the default is lenient already. */
    if (lenient && (agent->options->hang_timeout_s > 0 || agent->hangs.long_step_ms > 0))
        limit_ms *= LENIENCE;
    if (idle_ms <= limit_ms) {
        if (!worker->spared && worker->holds_state)
            el_warn("a worker has made no progress for %.0f s; no other that holds the state is "
                    "known to have either, so it gets %g s",
                    (double)idle_ms / 1000, (double)limit_ms / 1000);
        worker->spared = true;
        return;
    }
    el_format(worker->hang, sizeof worker->hang, "made no progress for %g s (--hang-timeout)",
              (double)limit_ms / 1000);
    kill(worker->pid, SIGKILL);
    /* Stuck in a driver, it may take long to die. The group need not wait for that. */
    el_workers_announce_loss(agent, EL_CHANGE_WORKER_HUNG, worker->hang);
}

static void excuse(const el_agent *agent, el_worker *worker)
{
    if (agent->hangs.was_paused || worker->busy_ms != 0) worker->active_ms = agent->now_ms;
    if (worker->busy_ms == 0 || agent->now_ms - worker->busy_ms < SCRIPT_LIMIT_MS) return;
    worker->busy_ms = agent->now_ms;
    el_log("worker %d has been busy with work of its own for another %d minutes; the group waits",
           (int)worker->pid, SCRIPT_LIMIT_MS / 60000);
}

void el_hangs_service(el_agent *agent)
{
    agent->hangs.was_paused = agent->now_ms - agent->hangs.serviced_ms > PAUSE_MS;
    agent->hangs.serviced_ms = agent->now_ms;
    if (agent->self.relaunch.plain) return;
    for (int64_t i = 0; i < agent->options->worker_count; i++)
        excuse(agent, &agent->slots[i].worker);
    uint64_t limit_ms = el_hangs_limit_ms(&agent->hangs, agent->options->hang_timeout_s,
                                          agent->options->script.program.path);
    report_stall(agent, limit_ms);
    for (int64_t i = 0; i < agent->options->worker_count; i++)
        if (el_worker_ready(&agent->slots[i].worker))
            judge(agent, &agent->slots[i].worker, limit_ms);
}
