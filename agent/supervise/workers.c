#include "agent/supervise/workers.h"

#include <signal.h>

#include "agent/node_settings.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "rendezvous/orders.h"

void el_workers_init(el_workers *workers, const el_agent_options *options, el_event_log *log)
{
    *workers =
        (el_workers){.options = options, .event_log = log, .count = (size_t)options->worker_count};
    for (size_t i = 0; i < workers->count; i++)
        workers->items[i].fd = -1;
}

void el_workers_deinit(el_workers *workers, uint64_t tee_patience_ms)
{
    el_workers_kill(workers);
    el_logs_deinit(&workers->logs, tee_patience_ms);
}

static el_status start_process(el_workers *workers, size_t local_rank, el_spawn_options command,
                               const char *host, el_error *err)
{
    char state[64];
    char start[sizeof workers->run_start + 64];
    el_format(state, sizeof state, EL_LAUNCH_RUN_STATE "=%s", workers->run_state);
    el_format(start, sizeof start, EL_LAUNCH_RUN_START "=%s", workers->run_start);
    el_words variables = command.variables ? *command.variables : (el_words){0};
    el_words_add(&variables, state);
    el_words_add(&variables, start);
    command.variables = &variables;
    return el_worker_start(&workers->items[local_rank], &command, host, local_rank, err);
}

static el_status start_script(el_workers *workers, size_t local_rank, const char *host,
                              const el_placing *placing, const el_worker_output *output,
                              el_error *err)
{
    el_command_line line;
    el_status status = el_command_line_init(&line, workers->options, local_rank, placing,
                                            output->error_file.text, err);
    line.spawn.stream_fds = output->stream_fds;
    if (status == EL_OK) status = start_process(workers, local_rank, line.spawn, host, err);
    el_command_line_deinit(&line);
    return status;
}

el_status el_workers_start(el_workers *workers, size_t local_rank, const char *host,
                           const el_placing *placing, el_error *err)
{
    const el_agent_options *options = workers->options;
    el_worker *worker = &workers->items[local_rank];
    EL_ASSERT(local_rank < workers->count && worker->pid == 0);
    el_worker_output output;
    EL_TRY(el_logs_open(&workers->logs, options, local_rank,
                        local_rank + (placing ? placing->first_rank : 0),
                        placing && options->hang_timeout_s > 0, &output, err));
    el_spawn_options trainer = {.argv = &options->trainer_argv, .stream_fds = output.stream_fds};
    EL_TRY(options->script.program.path
               ? start_script(workers, local_rank, host, placing, &output, err)
               : start_process(workers, local_rank, trainer, host, err));
    el_event_log_worker_started(workers->event_log, worker->pid, local_rank);
    return EL_OK;
}

void el_workers_note_run(el_workers *workers, const el_node *self, const el_view *view)
{
    const char *start = el_node_settings_running_start(self, view);
    const char *state = el_run_record_of(view).saved_step > 0 ? "saved" : "held";
    el_copy(workers->run_state, sizeof workers->run_state, start ? state : "");
    el_copy(workers->run_start, sizeof workers->run_start, start ? start : "");
}

bool el_workers_running(const el_workers *workers)
{
    for (size_t i = 0; i < workers->count; i++)
        if (workers->items[i].pid > 0) return true;
    return false;
}

void el_workers_signal(const el_workers *workers, int number)
{
    for (size_t i = 0; i < workers->count; i++) {
        pid_t pid = workers->items[i].pid;
        if (pid > 0 && kill(-pid, number) == 0) kill(-pid, SIGCONT);
    }
}

void el_workers_abort(el_workers *workers, const el_token *generations)
{
    for (size_t i = 0; i < workers->count; i++)
        if (generations[i] != 0 && workers->items[i].pid > 0)
            el_worker_send(&workers->items[i],
                           &(el_agent_message){EL_AGENT_ABORT, .aborted = generations[i]});
}

void el_workers_kill(el_workers *workers)
{
    el_worker_kill_all(workers->items, workers->count);
    for (size_t i = 0; i < workers->count; i++)
        el_worker_stop(&workers->items[i]);
}

void el_workers_warn_overdue(double grace_s)
{
    el_warn("the workers did not stop within the grace time of %g s, and are killed", grace_s);
}
