#include "common/workdir/fresh.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"

#define MARKS EL_LOCKS_FOLDER "/fresh"

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

/* A Slurm job keeps its id when it is requeued, and a new sbatch is a new request. */
int64_t el_fresh_request(uint64_t command)
{
    return (int64_t)(el_random_named(command, variable("SLURM_JOB_ID")) >> 11);
}

static el_status mark_path(el_path *out, const char *work_dir, uint64_t command, el_error *err)
{
    return el_path_format(out, err, "%s/" MARKS "/%" PRId64, work_dir, el_fresh_request(command));
}

el_status el_fresh_mark(const char *work_dir, uint64_t command, el_error *err)
{
    el_path path;
    EL_TRY(el_path_join(&path, work_dir, MARKS, err));
    EL_TRY(el_make_folder(path.text, err));
    EL_TRY(mark_path(&path, work_dir, command, err));
    return el_replace_file(path.text, "", 0, err);
}

el_status el_fresh_unmark(const char *work_dir, el_error *err)
{
    el_path path;
    EL_TRY(el_path_join(&path, work_dir, MARKS, err));
    return el_remove_tree(path.text, err);
}

bool el_fresh_has_marks(const char *work_dir)
{
    el_path path;
    el_error ignored;
    return el_path_join(&path, work_dir, MARKS, &ignored) == EL_OK && el_exists(path.text);
}

bool el_fresh_is_marked(const char *work_dir, uint64_t command)
{
    el_path path;
    el_error ignored;
    return mark_path(&path, work_dir, command, &ignored) == EL_OK && el_exists(path.text);
}

bool el_is_interactive(void)
{
    return isatty(STDIN_FILENO) || isatty(STDERR_FILENO) || *variable("JPY_PARENT_PID");
}

bool el_is_requeued(void)
{
    int64_t count;
    return el_parse_integer(variable("SLURM_RESTART_COUNT"), &count) && count > 0;
}

/* Nothing within a container shows its restart policy, or whether it has been restarted. */
static bool is_command_of_container(void)
{
    if (getpid() == 1) return true;
    char *name;
    size_t bytes;
    el_error ignored;
    if (getppid() != 1 || el_read_file("/proc/1/comm", 64, EL_IO, &name, &bytes, &ignored) != EL_OK)
        return false;
    bool is_init = el_same(name, "elastic-init\n") || el_same(name, "docker-init\n");
    free(name);
    return is_init;
}

/* Who may have started this process again, or NULL. Desktops and notebook servers pass on the
 * variables of systemd and Kubernetes too. */
static const char *find_supervisor(void)
{
    if (el_is_requeued()) return "Slurm";
    if (*variable("SLURM_JOB_ID") || el_is_interactive()) return NULL;
    if (*variable("KUBERNETES_SERVICE_HOST")) return "Kubernetes";
    if (is_command_of_container()) return "a container engine";
    return *variable("INVOCATION_ID") ? "systemd" : NULL;
}

el_status el_fresh_judge(const char *work_dir, bool is_marked, el_fresh_advice advice,
                         bool *out_fresh, el_error *err)
{
    const char *supervisor = find_supervisor();
    if (supervisor && !is_marked)
        return el_fail(err, EL_INVALID,
                       "%s would start the run in %s over, and under %s this may be a "
                       "restart.\nTo go on with that run leave out %s; to start over run the "
                       "command in a terminal, or give another %s.",
                       advice.fresh, work_dir, supervisor, advice.fresh, advice.other_run);
    if (is_marked && !supervisor)
        return el_fail(err, EL_INVALID,
                       "the same command with %s began the run in %s and was cut off, so this "
                       "may be a restart.\nTo go on with that run leave out %s; to start over "
                       "once more delete the folder %s/" MARKS ".",
                       advice.fresh, work_dir, advice.fresh, work_dir);
    if (is_marked)
        el_log("%s moves nothing: %s has restarted the command that began this run", advice.fresh,
               supervisor);
    *out_fresh = !is_marked;
    return EL_OK;
}
