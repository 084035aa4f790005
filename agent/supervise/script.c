#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/agent.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"

enum { LAST_LINES_MS = 200 };

/* torchrun writes nothing in the current folder, so its users' may be read-only. */
el_status el_script_choose_folder(el_agent_options *options, el_error *err)
{
    el_script_options *script = &options->script;
    el_path probe;
    if (script->work_dir_given || script->in_place_option ||
        (el_workdir_lock_path(&probe, options->work_dir.text, "", err) == EL_OK &&
         access(probe.text, W_OK) == 0))
        return EL_OK;
    const char *base = getenv("TMPDIR");
    el_path own;
    EL_TRY(
        el_path_format(&own, err, "%s/elastic-train-%u", base && *base ? base : "/tmp", getuid()));
    struct stat info;
    (void)mkdir(own.text, 0700);
    if (lstat(own.text, &info) != 0 || !S_ISDIR(info.st_mode) || info.st_uid != getuid())
        return el_fail(err, EL_INVALID, "cannot write in %s, or in %s; give a --work-dir",
                       options->work_dir.text, own.text);
    script->work_dir_is_temporary = true;
    el_path usual = options->work_dir;
    return el_path_join(&options->work_dir, own.text, el_path_name(usual.text), err);
}

el_status el_script_enter(el_agent *agent, el_error *err)
{
    const el_agent_options *options = agent->options;
    const char *because = options->script.in_place_option;
    if (!because && el_workdir_has_checkpoint(options->work_dir.text))
        because = "the checkpoints in its work folder";
    agent->script.in_place_because = because;
    agent->self.in_place = because != NULL;
    return because ? EL_OK : el_plain_enter(agent, err);
}

el_status el_script_go_in_place(el_agent *agent, el_error *err)
{
    const el_agent_options *options = agent->options;
    if (options->script.work_dir_is_temporary)
        return el_fail(err, EL_INVALID,
                       "%s saves checkpoints, but runs/ cannot be written; give a --work-dir",
                       options->job_path);
    el_secret secret;
    EL_TRY(el_node_find_secret(options, &secret, err));
    el_heartbeats_change_secret(&agent->peers, &secret);
    el_log("%s uses libelastic, so its workers stay when the nodes change", options->job_path);
    if (agent->script.attempt.signalled_us != 0) el_workers_kill(agent);
    el_node *self = &agent->self;
    json_decref(self->settings);
    self->settings = NULL;
    self->relaunch = (el_relaunch){0};
    self->broken = agent->broken.generation = 0;
    self->worker_count = 0;
    self->in_place = true;
    self->version++;
    agent->seated = agent->regrouping = false;
    return EL_OK;
}

el_status el_script_start_worker(el_agent *agent, size_t local_rank, const el_placing *placing,
                                 el_error *err)
{
    const el_agent_options *options = agent->options;
    el_log_paths paths;
    EL_TRY(el_logs_open(
        &agent->script.logs, options, local_rank, local_rank + (placing ? placing->first_rank : 0),
        placing && options->hang_timeout_s > 0, agent->now_ms + LAST_LINES_MS, &paths, err));
    el_command_line line;
    el_status status =
        el_command_line_init(&line, options, local_rank, placing, paths.error_file.text, err);
    for (size_t i = 0; i < EL_STREAMS; i++)
        if (*paths.streams[i].text) line.spawn.stream_paths[i] = paths.streams[i].text;
    if (status == EL_OK) status = el_workers_start(agent, local_rank, &line.spawn, err);
    el_command_line_deinit(&line);
    return status;
}

bool el_script_explain_exit(el_agent *agent, size_t local_rank, int wait_status, el_error *err)
{
    el_worker *worker = &agent->slots[local_rank].worker;
    const char *because = agent->script.in_place_because;
    int64_t time_us;
    if (!*worker->last_error)
        (void)el_logs_error(&agent->script.logs, local_rank, &time_us, worker->last_error,
                            sizeof worker->last_error);
    if (because && !agent->self.settings)
        el_append(worker->last_error, sizeof worker->last_error,
                  "%sit was taken to use libelastic, and given no RANK, because of %s",
                  *worker->last_error ? "; " : "", because);
    if (el_exit_code_of(wait_status) != 0) return true;
    el_error_set(err, EL_INVALID, "%s exited with 0 before its job was finished%s%s",
                 agent->options->job_path, *worker->last_error ? ": " : "", worker->last_error);
    return false;
}

void el_script_deinit(el_agent *agent)
{
    uint64_t patience_ms = agent->interrupted ? 0 : (uint64_t)(agent->options->grace_s * 1000);
    el_logs_deinit(&agent->script.logs, el_now_ms() + patience_ms);
    el_generation_deinit(&agent->script.attempt.generation);
}
