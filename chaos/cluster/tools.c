#include "chaos/cluster/tools.h"

#include <endian.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#include "chaos/cluster/run_folder.h"
#include "chaos/cluster/stall_timer.h"
#include "chaos/trace/event_tail.h"
#include "common/base/process.h"
#include "common/base/text.h"

static const char REFERENCE[] = "reference";

typedef struct {
    const char *program;  /* one of ours; NULL for the user's script */
    const char *subject;  /* what to call it in a message */
    const char *log_name; /* NULL to share our output */
    el_words arguments;
    const char *events_dir; /* with `trace`: the work folder whose events are followed */
    el_trace *trace;
} tool;

static el_status start_script(const el_chaos_settings *settings, const char *work_dir,
                              const char *log, pid_t *out, el_error *err)
{
    el_words argv = {0};
    el_program_add_words(&settings->program, &argv);
    el_path folder;
    EL_TRY(el_path_resolve(&folder, work_dir, err));
    el_path variable;
    EL_TRY(el_path_format(&variable, err, EL_LAUNCH_WORK_DIR "=%s", folder.text));
    el_words variables = {0};
    el_words_add(&variables, variable.text);
    el_words_add(&variables, "LOCAL_RANK=0");
    if (el_same(settings->device, "cpu")) el_words_add(&variables, "CUDA_VISIBLE_DEVICES=");
    el_spawn_options options = {.argv = &argv,
                                .arguments = settings->program.arguments,
                                .variables = &variables,
                                .output_path = log};
    return el_spawn(&options, out, err);
}

static el_status start_tool(const tool *run, const el_chaos_settings *settings, pid_t *out,
                            el_error *err)
{
    el_path log;
    if (run->log_name) EL_TRY(el_chaos_log_path(&log, settings->work_dir, run->log_name, err));
    if (!run->program) return start_script(settings, run->events_dir, log.text, out, err);
    el_path program;
    EL_TRY(el_sibling_program(&program, run->program, err));
    el_words argv = {0};
    el_words_add(&argv, program.text);
    for (size_t i = 0; i < run->arguments.count; i++)
        el_words_add(&argv, run->arguments.items[i]);
    el_spawn_options options = {.argv = &argv, .output_path = run->log_name ? log.text : NULL};
    return el_spawn(&options, out, err);
}

static el_status run_tool(const tool *run, const el_chaos_settings *settings, el_children *children,
                          int *wait_status, el_error *err)
{
    pid_t pid;
    EL_TRY(start_tool(run, settings, &pid, err));
    el_stall_timer stall_timer = el_stall_timer_start(run->subject, settings->stall_seconds);
    el_event_tail tail = {.fd = -1};
    el_status status = EL_OK;
    bool ended = false;
    while (status == EL_OK && !ended) {
        status = el_children_wait(children, INFINITY, err);
        ended = el_reap(pid, wait_status);
        if (status == EL_OK && run->trace)
            status = el_event_tail_read(&tail, run->events_dir, run->trace, 0, err);
        if (status == EL_OK && !ended) status = el_stall_timer_check(&stall_timer, run->trace, err);
    }
    if (!ended) el_kill_and_reap(pid);
    el_event_tail_deinit(&tail);
    return status;
}

el_status el_check_job(const el_chaos_settings *settings, el_children *children, bool *accepted,
                       el_error *err)
{
    *accepted = true;
    if (settings->program.path) return EL_OK; /* only running it can tell */
    tool check = {.program = "elastic-train", .subject = "the check of the job"};
    el_chaos_add_job(settings, &check.arguments);
    el_words_add(&check.arguments, "--check");
    int wait_status;
    EL_TRY(run_tool(&check, settings, children, &wait_status, err));
    *accepted = wait_status == 0;
    if (*accepted || el_exit_code_of(wait_status) == EL_EXIT_BAD_INPUT) return EL_OK;
    char ending[128];
    el_describe_exit(ending, sizeof ending, wait_status);
    return el_fail(err, EL_IO, "elastic-train %s while checking %s", ending, settings->job_path);
}

el_status el_run_reference(const el_chaos_settings *settings, el_children *children,
                           el_trace *reference, el_error *err)
{
    el_path folder;
    EL_TRY(el_path_join(&folder, settings->work_dir, REFERENCE, err));
    EL_TRY(el_trace_add_node(reference, "local", err));
    tool train = {.program = settings->program.path ? NULL : "elastic-train",
                  .subject = "the reference run",
                  .log_name = REFERENCE,
                  .events_dir = folder.text,
                  .trace = reference};
    el_chaos_add_job(settings, &train.arguments);
    el_words_add_option(&train.arguments, "--work-dir", folder.text);
    int wait_status;
    EL_TRY(run_tool(&train, settings, children, &wait_status, err));
    if (wait_status == 0 && *reference->nodes[0].digest) return EL_OK;
    if (wait_status == 0)
        return el_fail(err, EL_INVALID,
                       "%s finished no job of elastic_train or libelastic, and only such a program "
                       "can end with the same weights after a fault",
                       settings->job_path);
    el_chaos_fail_for_exit(settings->work_dir, REFERENCE, wait_status, err);
    /* Some bad input, such as a damaged data file, shows only once training starts. */
    if (el_exit_code_of(wait_status) == EL_EXIT_BAD_INPUT) err->status = EL_INVALID;
    return err->status;
}

static el_status export_path(const el_chaos_settings *settings, const char *name, el_path *out,
                             el_error *err)
{
    return el_path_format(out, err, "%s/%s.safetensors", settings->work_dir, name);
}

static el_status export_weights(const el_chaos_settings *settings, el_children *children,
                                const char *source, const char *name, el_path *out, el_error *err)
{
    EL_TRY(export_path(settings, name, out, err));
    tool export = {.program = "elastic-ckpt", .subject = "the export", .log_name = "export"};
    el_words_add(&export.arguments, "export");
    el_words_add(&export.arguments, source);
    el_words_add(&export.arguments, out->text);
    int wait_status;
    EL_TRY(run_tool(&export, settings, children, &wait_status, err));
    if (wait_status == 0) return EL_OK;
    return el_chaos_fail_for_exit(settings->work_dir, export.log_name, wait_status, err);
}

el_status el_export_reference(const el_chaos_settings *settings, el_children *children,
                              uint64_t *out_weight_bytes, el_error *err)
{
    el_path folder, path;
    EL_TRY(el_path_join(&folder, settings->work_dir, REFERENCE, err));
    EL_TRY(export_weights(settings, children, folder.text, REFERENCE, &path, err));
    FILE *file = fopen(path.text, "rbe");
    uint64_t header_bytes;
    struct stat whole;
    bool is_read = file && fread(&header_bytes, sizeof header_bytes, 1, file) == 1 &&
                   fstat(fileno(file), &whole) == 0;
    if (file) (void)fclose(file);
    if (!is_read) return el_fail(err, EL_IO, "cannot read %s", path.text);
    *out_weight_bytes = (uint64_t)whole.st_size - sizeof header_bytes - le64toh(header_bytes);
    return EL_OK;
}

el_status el_compare_exports(const el_chaos_settings *settings, el_children *children,
                             el_error *err)
{
    el_path expected;
    EL_TRY(export_path(settings, REFERENCE, &expected, err));
    el_path actual;
    EL_TRY(export_weights(settings, children, settings->work_dir, "chaos", &actual, err));
    return el_compare_files(expected.text, actual.text, err);
}

/* True if the streams are the same. *offset counts the bytes on which they agree. */
static bool streams_agree(FILE *left, FILE *right, size_t *offset)
{
    for (*offset = 0;; ++*offset) {
        int byte = getc_unlocked(left);
        if (byte != getc_unlocked(right)) return false;
        if (byte == EOF) return true;
    }
}

el_status el_compare_files(const char *left_path, const char *right_path, el_error *err)
{
    FILE *left = fopen(left_path, "rbe");
    FILE *right = left ? fopen(right_path, "rbe") : NULL;
    size_t offset = 0;
    bool same = right && streams_agree(left, right, &offset);
    el_status status = EL_OK;
    if (!left || ferror(left))
        status = el_fail_errno(err, EL_IO, "cannot read %s", left_path);
    else if (!right || ferror(right))
        status = el_fail_errno(err, EL_IO, "cannot read %s", right_path);
    else if (!same)
        status = el_fail(err, EL_IO, "%s and %s differ at byte %zu", left_path, right_path, offset);
    if (left) (void)fclose(left);
    if (right) (void)fclose(right);
    return status;
}
