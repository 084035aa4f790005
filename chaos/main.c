/* elastic-chaos: a reference run, a disturbed run, and a verdict. */
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "chaos/campaign.h"
#include "chaos/cluster/run_folder.h"
#include "chaos/cluster/tools.h"
#include "chaos/inject/scope.h"
#include "chaos/report/html.h"
#include "chaos/report/summary.h"
#include "common/base/clock.h"
#include "common/base/console.h"
#include "common/base/etcd_process.h"
#include "common/base/log.h"
#include "common/base/text.h"

/* The workers of a killed agent need a moment to die. */
static const double ORPHAN_GRACE_SECONDS = 5;

/* AddressSanitizer holds freed memory back, so under it every process grows. */
#ifdef __SANITIZE_ADDRESS__
static const bool MEMORY_GROWS_ANYWAY = true;
#else
static const bool MEMORY_GROWS_ANYWAY = false;
#endif

static bool is_file_at(const struct stat *file, const char *path)
{
    struct stat other;
    return path && stat(path, &other) == 0 && other.st_dev == file->st_dev &&
           other.st_ino == file->st_ino;
}

/* Finds out now, not after two training runs, that the report has nowhere to go. */
static el_status prepare_report_path(const el_chaos_settings *settings, const char *option,
                                     const char *path, el_error *err)
{
    if (el_is_folder(path)) return el_fail(err, EL_INVALID, "%s: %s is a folder", option, path);
    /* A report takes the place of whatever has its name. */
    struct stat file;
    if (lstat(path, &file) == 0) {
        if (!S_ISREG(file.st_mode))
            return el_fail(err, EL_INVALID, "%s: %s is not a regular file", option, path);
        if (is_file_at(&file, settings->job_path) || is_file_at(&file, settings->scenario_path))
            return el_fail(err, EL_INVALID, "%s: %s is an input of this run", option, path);
    }
    el_path folder;
    el_path_parent(&folder, path);
    if (el_make_folder(folder.text, err) != EL_OK) return err->status = EL_INVALID;
    if (access(folder.text, W_OK | X_OK) == 0) return EL_OK;
    return el_fail_errno(err, EL_INVALID, "%s: cannot write %s", option, path);
}

/* A disturbed run that goes wrong is evidence, not an error. */
static el_status gather_evidence(el_chaos_settings *settings, el_children *children,
                                 el_evidence *evidence, el_error *err)
{
    el_log("reference run: training undisturbed, in one process%s",
           settings->program.path ? "" : " on all cores");
    double start = el_now_seconds();
    EL_TRY(el_run_reference(settings, children, &evidence->reference, err));
    el_log("reference run: %" PRId64 " steps in %.1f s", evidence->reference.total_steps,
           el_now_seconds() - start);
    if (!evidence->reference.has_losses)
        el_log("the steps report no loss, so only the final weights are compared");
    EL_TRY(el_scope_to_job(settings, &evidence->reference, err));
    uint64_t weight_bytes;
    EL_TRY(el_export_reference(settings, children, &weight_bytes, err));
    EL_TRY(el_scope_to_weights(settings, weight_bytes, err));

    el_log("chaos run: training again on %" PRId64 " node%s, with faults from seed %" PRId64,
           settings->start_nodes, el_plural((size_t)settings->start_nodes), settings->seed);
    el_status status =
        el_campaign_run(settings, children, &evidence->reference, &evidence->run, err);
    evidence->processes_left = el_children_kill_leftovers(children, ORPHAN_GRACE_SECONDS);
    for (size_t kind = 0; kind < EL_FAULT_KINDS; kind++)
        evidence->owed[kind] =
            el_chaos_must_inject(settings, (el_fault_kind)kind, evidence->run.fault_count);
    if (status != EL_OK) {
        el_copy(evidence->cut_short, EL_FINDING_BYTES, err->message);
        el_copy(evidence->export_difference, EL_FINDING_BYTES, "there are no final weights");
    } else if (el_compare_exports(settings, children, err) != EL_OK) {
        el_copy(evidence->export_difference, EL_FINDING_BYTES, err->message);
    }
    return children->interrupted ? el_fail(err, EL_IO, "interrupted") : EL_OK;
}

static el_status write_reports(const el_chaos_settings *settings, const el_evidence *evidence,
                               const el_chaos_verdict *verdict, el_error *err)
{
    if (settings->json_path)
        EL_TRY(el_write_json_report(settings->json_path, evidence, verdict, err));
    el_html_report page = {settings->job_path, &evidence->run, &evidence->reference, verdict};
    el_path path;
    EL_TRY(el_path_join(&path, settings->work_dir, "report.html", err));
    EL_TRY(el_write_html(path.text, &page, err));
    if (settings->html_path) EL_TRY(el_write_html(settings->html_path, &page, err));
    el_log("the report is in %s", settings->html_path ? settings->html_path : path.text);
    return el_print_summary(stdout, evidence, verdict, err);
}

static el_status run_and_judge(el_chaos_settings *settings, el_children *children, bool *passed,
                               el_error *err)
{
    el_evidence evidence = {.workers_per_node = (size_t)settings->workers_per_node,
                            .scripted_faults =
                                EL_MIN(settings->scenario.count, (size_t)settings->max_faults),
                            .has_survivor = settings->survivor,
                            .ignores_memory = MEMORY_GROWS_ANYWAY};
    el_status status = gather_evidence(settings, children, &evidence, err);
    if (status == EL_OK) {
        el_chaos_verdict verdict;
        el_judge(&evidence, &verdict);
        *passed = verdict.passed;
        status = write_reports(settings, &evidence, &verdict, err);
    }
    el_trace_deinit(&evidence.reference);
    el_trace_deinit(&evidence.run);
    return status;
}

static el_status run(el_chaos_settings settings, el_children *children, int *exit_code,
                     el_error *err)
{
    bool accepted;
    EL_TRY(el_check_job(&settings, children, &accepted, err));
    if (!accepted) {
        *exit_code = EL_EXIT_BAD_INPUT;
        return EL_OK;
    }
    EL_TRY(el_etcd_check_installed(err));
    EL_TRY(el_scope_to_machine(&settings, err));
    if (settings.json_path)
        EL_TRY(prepare_report_path(&settings, "--json", settings.json_path, err));
    if (settings.html_path)
        EL_TRY(prepare_report_path(&settings, "--html", settings.html_path, err));
    el_path work_dir;
    EL_TRY(el_chaos_folder_make(settings.work_dir, settings.job_path, &work_dir, err));
    settings.work_dir = work_dir.text;
    el_log("working in %s; each node's output is in logs/ there", work_dir.text);

    bool passed = false;
    EL_TRY(run_and_judge(&settings, children, &passed, err));
    *exit_code = passed ? EL_EXIT_FINISHED : EL_EXIT_GAVE_UP;
    return EL_OK;
}

int main(int argc, char **argv)
{
    el_error err;
    el_chaos_settings settings;
    bool answered;
    el_console_stay_direct(); /* a process with threads cannot enter a user namespace */
    if (el_chaos_settings_parse(argc, argv, &settings, &answered, &err) != EL_OK)
        return el_report_error(&err);
    if (answered) return EL_EXIT_FINISHED;

    el_children children;
    int exit_code = EL_EXIT_GAVE_UP;
    el_status status = el_children_init(&children, &err);
    if (status == EL_OK) status = run(settings, &children, &exit_code, &err);
    el_children_deinit(&children);
    el_scenario_deinit(&settings.scenario);
    return status == EL_OK ? exit_code : el_report_error(&err);
}
