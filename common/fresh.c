#include "common/fresh.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/log.h"
#include "common/random.h"
#include "common/text.h"
#include "common/workdir.h"

#define MARK "fresh"

typedef struct {
    char text[24];
} mark;

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

/* A Slurm job keeps its id when it is requeued, and a new sbatch is a new request. */
static mark mark_of(uint64_t command)
{
    mark made;
    el_format(made.text, sizeof made.text, "%" PRIx64 "\n",
              el_random_named(command, variable("SLURM_JOB_ID")));
    return made;
}

el_status el_fresh_mark(const char *work_dir, uint64_t command, el_error *err)
{
    el_path path;
    mark ours = mark_of(command);
    EL_TRY(el_workdir_lock_path(&path, work_dir, MARK, err));
    return el_replace_file(path.text, ours.text, strlen(ours.text), err);
}

el_status el_fresh_unmark(const char *work_dir, el_error *err)
{
    el_path path;
    EL_TRY(el_path_join(&path, work_dir, EL_LOCKS_FOLDER "/" MARK, err));
    return el_remove_tree(path.text, err);
}

bool el_fresh_is_marked(const char *work_dir, uint64_t command)
{
    el_path path;
    el_error ignored;
    char *text;
    size_t bytes;
    if (el_path_join(&path, work_dir, EL_LOCKS_FOLDER "/" MARK, &ignored) != EL_OK ||
        el_read_file(path.text, sizeof(mark), EL_IO, &text, &bytes, &ignored) != EL_OK)
        return false;
    mark ours = mark_of(command);
    bool same = el_same(text, ours.text);
    free(text);
    return same;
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

/* Who may have started this process again, or NULL. Desktops and notebook servers pass on the
 * variables of systemd and Kubernetes too. */
static const char *find_supervisor(void)
{
    if (el_is_requeued()) return "Slurm";
    if (*variable("SLURM_JOB_ID") || el_is_interactive()) return NULL;
    if (*variable("KUBERNETES_SERVICE_HOST")) return "Kubernetes";
    return *variable("INVOCATION_ID") ? "systemd" : NULL;
}

el_status el_fresh_judge(const char *work_dir, bool is_marked, bool *out_fresh, el_error *err)
{
    const char *supervisor = find_supervisor();
    if (supervisor && !is_marked)
        return el_fail(err, EL_INVALID,
                       "--fresh would start the run in %s over, and under %s this may be a "
                       "restart.\nTo go on with that run leave out --fresh; to start over run the "
                       "command in a terminal, or give another --work-dir and --job-id.",
                       work_dir, supervisor);
    if (is_marked && !supervisor)
        return el_fail(err, EL_INVALID,
                       "the same command with --fresh began the run in %s and was cut off, so this "
                       "may be a restart.\nTo go on with that run leave out --fresh; to start over "
                       "once more delete %s/" EL_LOCKS_FOLDER "/" MARK ".",
                       work_dir, work_dir);
    if (is_marked)
        el_log("--fresh moves nothing: %s has restarted the command that began this run",
               supervisor);
    *out_fresh = !is_marked;
    return EL_OK;
}
