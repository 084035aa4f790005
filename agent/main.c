#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "agent/agent.h"
#include "agent/etcd/etcd_daemon.h"
#include "agent/process/init.h"
#include "agent/process/watchdog.h"
#include "agent/supervise/command.h"
#include "agent/work_folder.h"
#include "common/base/log.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/workdir/fresh.h"

/* For when the trainer speaks to the user directly: it then does so under the agent's name. */
static el_words trainer_as_agent(const el_agent_options *options)
{
    el_words argv = options->trainer_argv;
    argv.items[0] = program_invocation_short_name;
    return argv;
}

static el_status run_script_alone(const el_agent_options *options, el_error *err)
{
    el_command_line line;
    el_status status = el_command_line_init(&line, options, 0, NULL, "", err);
    if (status == EL_OK) status = el_exec(&line.spawn, err);
    el_command_line_deinit(&line);
    return status;
}

static el_status run_alone(el_agent_options *options, el_error *err)
{
    if (options->script.program.path) return run_script_alone(options, err);
    el_agent_options_settle(options, NULL);
    el_words argv = trainer_as_agent(options);
    execv(options->trainer_path.text, (char *const *)argv.items);
    return el_fail_errno(err, EL_IO, "cannot start %s", options->trainer_path.text);
}

/* Children find the file at `out_path` for as long as this process keeps it open. */
static el_status create_memory_file(const char *name, int *out_fd, el_path *out_path, el_error *err)
{
    el_path self;
    EL_TRY(el_path_resolve(&self, "/proc/self", err));
    *out_fd = memfd_create(name, MFD_CLOEXEC);
    if (*out_fd < 0)
        return el_fail_errno(err, EL_IO, "cannot make a file in memory for the %s", name);
    el_status status = el_path_format(out_path, err, "%s/fd/%d", self.text, *out_fd);
    if (status != EL_OK) el_close(out_fd);
    return status;
}

/* The job file may be a pipe, or be edited during the run, so it is read once. */
static el_status copy_job(const char *path, el_path *out, el_error *err)
{
    char *text;
    size_t bytes;
    int fd = -1;
    EL_TRY(el_read_file(path, EL_JOB_FILE_LIMIT_BYTES, EL_INVALID, &text, &bytes, err));
    el_status status = create_memory_file("job", &fd, out, err);
    if (status == EL_OK && !el_write_all(fd, text, bytes)) {
        status = el_fail_errno(err, EL_IO, "cannot keep a copy of %s", path);
        el_close(&fd);
    }
    free(text);
    return status;
}

static el_status run_check(const el_agent_options *options, const char *report_path, int *exit_code,
                           el_error *err)
{
    const char *trainer = options->trainer_path.text;
    el_words argv = trainer_as_agent(options);
    el_words_add(&argv, "--check");
    el_words_add_option(&argv, "--device", options->device);
    el_words_add_option(&argv, "--device-report", report_path);
    /* A restart of the command that began the run moves no checkpoint, and needs no starting point.
     */
    if (options->fresh && !el_fresh_is_marked(options->work_dir.text, options->command_hash))
        el_words_add(&argv, "--fresh");
    pid_t pid;
    EL_TRY(el_spawn(&(el_spawn_options){.argv = &argv, .program = trainer}, &pid, err));
    int wait_status = el_wait_for_exit(pid);
    *exit_code = el_exit_code_of(wait_status);
    if (*exit_code == 0 || *exit_code == EL_EXIT_BAD_INPUT) return EL_OK;
    char how[128];
    el_describe_exit(how, sizeof how, wait_status);
    return el_fail(err, EL_IO, "%s %s while checking %s", trainer, how, options->job_path);
}

/* The agent does not understand job files, and never touches CUDA. The trainer checks the job and
 * counts the GPUs before anything is started or moved, and prints its own complaint. */
static el_status check_job(el_agent_options *options, int *exit_code, el_error *err)
{
    int fd;
    el_path report_path;
    EL_TRY(create_memory_file("device report", &fd, &report_path, err));
    el_status status = run_check(options, report_path.text, exit_code, err);
    json_t *report = json_loadfd(fd, 0, NULL);
    el_agent_options_settle(options, report);
    json_decref(report);
    close(fd);
    return status;
}

static el_status run(int argc, char **argv, int *exit_code, el_error *err)
{
    if (argc == 5 && el_same(argv[1], EL_ETCD_DAEMON_FLAG))
        return el_etcd_daemon_run(&(el_etcd_daemon){argv[2], argv[3], argv[4]}, err);
    EL_TRY(el_init_split_off(err));
    el_agent_options options;
    bool answered;
    EL_TRY(el_agent_options_parse(&options, argc, argv, &answered, err));
    if (answered) return EL_OK;
    if (options.evaluate || options.dry_run) return run_alone(&options, err);
    bool is_script = options.script.program.path;
    el_path job_copy;
    EL_TRY(is_script ? el_work_folder_choose(&options, err)
                     : copy_job(options.job_path, &job_copy, err));
    if (!is_script) el_words_add_option(&options.trainer_argv, "--job-copy", job_copy.text);
    /* From here on a signal waits for the agent's loop, which exits with the right code. */
    int signal_fd;
    EL_TRY(el_signal_open(options.signals, options.signal_count, &signal_fd, err));
    el_status status = el_watchdog_start(&options, err);
    if (status == EL_OK && !is_script) status = check_job(&options, exit_code, err);
    if (status == EL_OK && *exit_code == 0) *exit_code = el_agent_run(&options, signal_fd);
    close(signal_fd);
    return status;
}

int main(int argc, char **argv)
{
    el_error err;
    int exit_code = 0;
    return run(argc, argv, &exit_code, &err) == EL_OK ? exit_code : el_report_error(&err);
}
