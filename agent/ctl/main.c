/* elastic-ctl */
#include <glob.h>
#include <stdio.h>
#include <string.h>

#include "agent/ctl/commands.h"
#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"

typedef enum { STATUS, DRAIN, CHECKPOINT, STOP, RESUME, REPORT } verb;

static const struct {
    const char *name, *operands;
    size_t least, most;
} verbs[] = {
    [STATUS] = {"status", " [--json] [--watch [--interval S]]", 0, 0},
    [DRAIN] = {"drain", " [--force] [--timeout S] NODE", 1, 1},
    [CHECKPOINT] = {"checkpoint", " [--timeout S]", 0, 0},
    [STOP] = {"stop", " [--force] [--timeout S]", 0, 0},
    [RESUME] = {"resume", "", 0, 0},
    [REPORT] = {"report", " [OUT.html]", 0, 1},
};

typedef struct {
    verb verb;
    el_words words; /* the verb and its operand */
    el_target target;
    const char *secret_file;
    el_path found_dir;
    bool as_json, watch, force;
    double interval_s, timeout_s;
} request;

static el_command describe_command(const char *usage, const el_option *options, size_t count)
{
    return (el_command){
        .name = "elastic-ctl",
        .summary = "see what a job is doing, and steer it",
        .usage = usage,
        .description =
            "  status      the nodes, progress, last checkpoint and recent changes\n"
            "  drain       that node finishes its step and exits with 75\n"
            "  checkpoint  save now, and train on\n"
            "  stop        all nodes save and exit with 3, and so do any that start later\n"
            "  resume      let a stopped job's agents start again\n"
            "  report      any run's timeline as one HTML file (default report.html)\n"
            "\n"
            "Name the job by --work-dir, or by --etcd and --job-id; a report needs the first.\n"
            "Each option can also be set as ELASTIC_<NAME>, as for the agent. With neither, it\n"
            "takes the only work folder in runs/. A command returns once it has taken effect.\n"
            "\n"
            "Exit codes: 0 done; 1 it was not, or the job is not running; 2 bad arguments.\n",
        .examples = "elastic-ctl status --watch --work-dir runs/job\n"
                    "elastic-ctl drain gpu-3 --etcd http://etcd:2379 --job-id fashion\n"
                    "elastic-ctl report --work-dir runs/job job.html\n",
        .options = options,
        .option_count = count,
        .reads_environment = true};
}

static el_status parse(request *r, int argc, char **argv, bool *answered, el_error *err)
{
    enum { OWN = 9 };
    el_option options[OWN + EL_ETCD_ACCESS_OPTIONS] = {
        {"work-dir", "DIR", "the job's work folder", .text = &r->target.work_dir},
        {"etcd", "URL[,URL...]", "where its nodes meet", .text = &r->target.etcd},
        {"job-id", "NAME", "its name there", .text = &r->target.job_id},
        {"secret-file", "FILE",
         "holds the job's secret, for an etcd that an agent hosts; or set ELASTIC_SECRET (default: "
         "the one in the work folder)",
         .text = &r->secret_file},
        {"json", NULL, "print JSON; with --watch, one line each time", .flag = &r->as_json},
        {"watch", NULL, "show the status again and again, until the job has ended",
         .flag = &r->watch},
        {"interval", "S", "between two of those (default 2)", .real = &r->interval_s, .min = 0.1,
         .max = 86400},
        {"force", NULL, "drain or stop even if that may lose steps", .flag = &r->force},
        {"timeout", "S", "stop waiting for the effect after this long (default 660)",
         .real = &r->timeout_s, .min = 0.1, .max = 1e6},
    };
    el_etcd_access_list(options + OWN, &r->target.access);
    char usage[512] = "";
    for (size_t i = 0; i < EL_COUNT(verbs); i++)
        el_append(usage, sizeof usage, "elastic-ctl %s%s\n", verbs[i].name, verbs[i].operands);
    const el_command command = describe_command(usage, options, EL_COUNT(options));
    return el_options_parse(&command, argc, argv, &r->words, answered, err);
}

static el_status check_usage(request *r, el_error *err)
{
    const char *choices = "status, drain, checkpoint, stop, resume or report (see --help)";
    if (r->words.count == 0) return el_fail(err, EL_INVALID, "give a command: %s", choices);
    size_t i = 0;
    while (i < EL_COUNT(verbs) && !el_same(r->words.items[0], verbs[i].name))
        i++;
    if (i == EL_COUNT(verbs))
        return el_fail(err, EL_INVALID, "unknown command \"%s\"; expected %s", r->words.items[0],
                       choices);
    r->verb = (verb)i;
    size_t operands = r->words.count - 1;
    if (operands >= verbs[i].least && operands <= verbs[i].most &&
        (i == STATUS || !(r->as_json || r->watch)))
        return EL_OK;
    return el_fail(err, EL_INVALID, "usage: elastic-ctl %s%s", verbs[i].name, verbs[i].operands);
}

static el_status choose_folder(request *r, el_error *err)
{
    el_target *target = &r->target;
    if (target->etcd && target->job_id && r->verb != REPORT) {
        /* A pod that only steers has the job's variables, but perhaps not its volume. */
        if (target->work_dir && !el_is_folder(target->work_dir)) target->work_dir = NULL;
        return EL_OK;
    }
    if (target->work_dir)
        return el_is_folder(target->work_dir)
                   ? EL_OK
                   : el_fail(err, EL_INVALID, "there is no work folder %s", target->work_dir);
    glob_t found = {0};
    if (!target->etcd && !target->job_id && glob("runs/*/events/", 0, NULL, &found) == 0 &&
        found.gl_pathc == 1) {
        const char *path = found.gl_pathv[0];
        el_format(r->found_dir.text, sizeof r->found_dir.text, "%.*s",
                  (int)(strlen(path) - strlen("/events/")), path);
        target->work_dir = r->found_dir.text;
    }
    globfree(&found);
    if (target->work_dir) return EL_OK;
    return el_fail(err, EL_INVALID, "name the job with --work-dir%s",
                   r->verb == REPORT ? "" : ", or with --etcd and --job-id");
}

/* An etcd that an agent hosted has gone with the stop, and has left it in the work folder only. */
static el_status resume_in_folder(const el_remote *remote, el_error *err)
{
    const char *job_id = remote->job.job_id;
    if (!remote->work_dir || !el_workdir_is_stopped(remote->work_dir, job_id)) return err->status;
    EL_TRY(el_workdir_unmark_stopped(remote->work_dir, job_id, err));
    el_ctl_print("%s no longer holds the stop of job %s; start its agents", remote->work_dir,
                 job_id);
    el_ctl_print("etcd did not answer; if it comes back with its data, run resume again");
    return EL_OK;
}

static el_status steer(const request *r, el_remote *remote, el_error *err)
{
    el_status status = el_remote_open(remote, &r->target, err);
    if (status == EL_IO && r->verb == RESUME && *remote->job.private_host) {
        el_ctl_print("job %s has a private etcd, which keeps no stop; start its agents",
                     remote->job.job_id);
        return EL_OK;
    }
    if (status == EL_IO && r->verb == RESUME) return resume_in_folder(remote, err);
    EL_TRY(status);
    const el_ctl_terms terms = {el_now_ms() + (uint64_t)(r->timeout_s * 1000), r->force};
    if (r->verb == DRAIN) return el_ctl_drain(remote, r->words.items[1], &terms, err);
    if (r->verb == CHECKPOINT) return el_ctl_checkpoint(remote, &terms, err);
    return r->verb == STOP ? el_ctl_stop(remote, &terms, err) : el_ctl_resume(remote, err);
}

static el_status run(request *r, int argc, char **argv, el_error *err)
{
    bool answered;
    EL_TRY(parse(r, argc, argv, &answered, err));
    if (answered) return EL_OK;
    EL_TRY(check_usage(r, err));
    EL_TRY(choose_folder(r, err));
    if (r->verb == REPORT)
        return el_ctl_report(r->target.work_dir,
                             r->words.count > 1 ? r->words.items[1] : "report.html", err);
    EL_TRY(el_etcd_access_prepare(&r->target.access, err));
    EL_TRY(el_secret_from_user(&r->target.secret, r->secret_file, &r->target.has_secret, err));
    r->target.access.any_owner = true; /* root steers other users' jobs */
    if (r->verb == STATUS)
        return el_ctl_status(&r->target, r->as_json, r->watch ? r->interval_s : 0, err);
    el_remote remote;
    el_status status = steer(r, &remote, err);
    el_remote_close(&remote);
    return status;
}

int main(int argc, char **argv)
{
    el_error err;
    request r = {.interval_s = 2, .timeout_s = 660};
    el_status status = run(&r, argc, argv, &err);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == EL_OK)
        status = el_fail_errno(&err, EL_IO, "cannot write to standard output");
    return status == EL_OK ? 0 : el_report_error(&err);
}
