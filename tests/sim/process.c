/* Processes, and the fakes of what starts, signals and ends them. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "agent/process/janitor.h"
#include "common/base/clock.h"
#include "common/base/errand.h"
#include "common/base/process.h"
#include "common/base/procfs.h"
#include "common/base/text.h"
#include "common/base/thread.h"
#include "sim.h"

REAL(getenv);

sim_process *sim_process_start(sim_node *node, void *(*run)(void *))
{
    sim_process *process = sim_allocate(sizeof *process);
    process->node = node;
    process->pid = sim.processes ? sim.processes->pid + 1 : 1;
    process->started_us = sim.now_us;
    process->next = sim.processes;
    sim.processes = process;
    process->main = sim_fiber_start(process, run, process);
    return process;
}

static void bury(sim_process *process, int wait_status)
{
    process->dead = true;
    process->wait_status = wait_status;
    if (process->job) sim_note_killed(process);
    if (process->job) sim_note_lost_in_catch_up(process);
    sim_note_quit(process);
    sim_fibers_end(process);
    sim_network_close_all(process);
}

void sim_process_end(sim_process *process, int wait_status)
{
    if (process->dead) return;
    bury(process, wait_status);
    for (sim_process *other = sim.processes; other && process->is_agent; other = other->next)
        if (other->node == process->node && !other->dead) bury(other, SIGKILL);
    sim_fiber_wake(process->node->agent->main);
    if (sim.self && sim.self->dead) sim_block(NEVER);
}

static sim_process *find(pid_t pid)
{
    sim_process *process = sim.processes;
    while (process && process->pid != pid)
        process = process->next;
    EL_ASSERT(process);
    return process;
}

static const char *variable_in(const el_spawn_options *options, const char *name)
{
    size_t length = strlen(name);
    const char *const *setting = (const char *const *)options->variables->items;
    while (strncmp(*setting, name, length) != 0 || (*setting)[length] != '=')
        setting++;
    return *setting + length + 1;
}

FAKE(el_status, el_spawn, (const el_spawn_options *options, pid_t *out, el_error *err))
{
    sim_process *worker = sim_process_start(sim.self->node, sim_trainee_run);
    sim_network_hand_over(options->passed_fd, worker);
    el_format(worker->agent_fd, sizeof worker->agent_fd, "%d", options->passed_fd);
    el_copy(worker->local_rank_text, sizeof worker->local_rank_text,
            variable_in(options, EL_LOCAL_RANK_VARIABLE));
    worker->local_rank = strtoull(worker->local_rank_text, NULL, 10);
    worker->token = strtoll(variable_in(options, EL_WORKER_MARK_VARIABLE), NULL, 10);
    worker->inherits_warning = sim.self->saw_poison;
    *out = worker->pid;
    return EL_OK;
}

FAKE(bool, el_reap, (pid_t pid, int *wait_status))
{
    const sim_process *process = find(pid);
    *wait_status = process->wait_status;
    return process->dead;
}

/* Only an agent that is stopping does this, and its exit code is checked. */
FAKE(void, el_end_child, (pid_t pid, uint64_t kill_ms, uint64_t deadline_ms))
{
    sim_check_going(find(pid));
    sim_process_end(find(pid), SIGKILL);
}

FAKE(bool, el_procfs_is_dying, (pid_t pid))
{
    return false;
}

FAKE(uint64_t, el_procfs_oom_kills, (void))
{
    return 0;
}

/* The agent's own files are all faked, and never hang. */
FAKE(bool, el_errand_run, (el_errand * *errand, el_errand_call call, uint64_t patience_ms))
{
    call.run(call.data);
    return true;
}

FAKE(int, kill, (pid_t pid, int number))
{
    sim_process *worker = find(pid);
    if (number == SIGCONT || worker->dead) return 0;
    const elastic_job *job = number == EL_GIVE_UP_SIGNAL ? worker->job : NULL;
    bool is_computing = job && job->control == EL_WITH_CALLER;
    if (job && !is_computing && job->agent.leaving) return 0;
    if (!worker->struck && !(is_computing && sim.self->struck))
        sim_fail("worker %d was sound, and was killed", pid);
    if (is_computing) {
        worker->signal = number;
        sim_fiber_wake(worker->main);
        return 0;
    }
    sim_check_going(worker);
    sim_process_end(worker, number);
    return 0;
}

void sim_rescue_and_die(int number)
{
    sim_process *self = sim.self;
    const el_signal_guard *guard = &self->job->guard;
    self->struck = true;
    EL_ASSERT(guard->seize(guard->job));
    guard->rescue(guard->job);
    sim_check_going(self);
    sim_process_end(self, number);
}

void sim_compute(uint64_t duration_us)
{
    for (uint64_t until_us = sim.now_us + duration_us; sim.now_us < until_us;) {
        sim_block(until_us);
        if (sim.self->signal != 0) sim_rescue_and_die(sim.self->signal);
    }
}

/* All workers share this process's signals, so the functions above stand in for the handlers. */
FAKE(void, el_signals_guard, (const el_signal_guard *guard))
{
}

/* A worker here starts no processes that could be left behind. */
FAKE(el_status, el_janitor_start, (el_janitor * janitor, char **argv, el_error *err))
{
    return EL_OK;
}

FAKE(void, el_janitor_follow, (el_janitor * janitor, size_t slot, const el_worker *worker))
{
}

FAKE(void, el_janitor_stop, (el_janitor * janitor))
{
}

FAKE(int, el_signal_take, (int fd))
{
    int number = sim.self->signal;
    sim.self->signal = 0;
    return number;
}

FAKE(el_status, el_thread_start,
     (pthread_t * out, void *(*run)(void *), void *argument, const char *purpose, el_error *err))
{
    size_t index = 0;
    while (index < SIM_THREAD_LIMIT && sim.self->threads[index])
        index++;
    if (index == SIM_THREAD_LIMIT) sim_fail("there is no room for a thread to %s", purpose);
    sim.self->threads[index] = sim_fiber_start(sim.self, run, argument);
    *out = index;
    return EL_OK;
}

FAKE(int, pthread_join, (pthread_t thread, void **result))
{
    while (!sim_fiber_ended(sim.self->threads[thread]))
        sim_block(NEVER);
    sim.self->threads[thread] = NULL;
    return 0;
}

/* A condition has one waiter, which is kept in its own memory. */
static void await_broadcast(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_us)
{
    void *waiter = sim_fiber_self();
    memcpy(cond, (void *)&waiter, sizeof waiter);
    pthread_mutex_unlock(mutex);
    sim_block(deadline_us);
    pthread_mutex_lock(mutex);
    memset(cond, 0, sizeof waiter);
}

FAKE(int, pthread_cond_wait, (pthread_cond_t * cond, pthread_mutex_t *mutex))
{
    await_broadcast(cond, mutex, NEVER);
    return 0;
}

FAKE(bool, el_cond_wait_until,
     (pthread_cond_t * cond, pthread_mutex_t *mutex, uint64_t deadline_ms))
{
    uint64_t now_ms = el_now_ms();
    if (now_ms < deadline_ms)
        await_broadcast(cond, mutex, sim.now_us + (deadline_ms - now_ms) * MS);
    return el_now_ms() < deadline_ms;
}

FAKE(int, pthread_cond_broadcast, (pthread_cond_t * cond))
{
    void *waiter;
    memcpy((void *)&waiter, cond, sizeof waiter);
    sim_fiber_wake(waiter);
    return 0;
}

FAKE(char *, getenv, (const char *name))
{
    if (!sim.self) return real_getenv(name);
    if (el_same(name, EL_AGENT_FD_VARIABLE)) return sim.self->agent_fd;
    if (el_same(name, EL_LOCAL_RANK_VARIABLE)) return sim.self->local_rank_text;
    if (el_same(name, "ELASTIC_BUCKET_BYTES")) return sim.bucket_bytes;
    if (el_same(name, "ELASTIC_JOIN_PAUSE_MS")) return sim.catches_up ? (char *)"0" : NULL;
    return el_same(name, EL_AGENT_HOST_VARIABLE) ? sim.self->node->host : NULL;
}

FAKE(int, fstat, (int fd, struct stat *info))
{
    *info = (struct stat){.st_mode = S_IFSOCK, .st_nlink = 1};
    return 0;
}

FAKE(int, fcntl, (int fd, int command, ...))
{
    return 0;
}
