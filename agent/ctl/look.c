/* The commands that change nothing. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/ctl/commands.h"
#include "agent/monitor/event_reader.h"
#include "agent/monitor/page.h"
#include "agent/monitor/status.h"
#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"

typedef struct {
    const el_target *target;
    el_remote remote;
    bool connected;
    el_event_reader *reader; /* NULL until it is needed */
    el_error remark;         /* the last, so that watching does not repeat it */
} observer;

static void remark(observer *o, const el_error *what)
{
    if (!el_same(o->remark.message, what->message)) el_log("%s", what->message);
    o->remark = *what;
}

static el_status read_folder(const char *work_dir, el_event_reader **reader, json_t **out,
                             el_error *err)
{
    el_path resolved;
    el_endpoint_file endpoint;
    bool complete;
    if (!*reader) EL_TRY(el_event_reader_create(work_dir, reader, err));
    EL_TRY(el_event_reader_update(*reader, EL_NEVER, &complete, err));
    if (el_event_reader_timeline(*reader)->first_time == 0)
        return el_fail(err, EL_INVALID, "%s/events holds no events", work_dir);
    EL_TRY(el_path_resolve(&resolved, work_dir, err));
    bool named = el_endpoint_file_read(work_dir, &endpoint, err) == EL_OK && *endpoint.job_id;
    *out = el_status_of_folder(named ? endpoint.job_id : el_path_name(resolved.text),
                               el_event_reader_tally(*reader), el_unix_seconds());
    return *out ? EL_OK : el_fail_nomem(err, "reading events");
}

/* A job whose nodes have gone, or have not trained yet, has only its folder to tell how far it
 * came. */
static el_status ask_job(observer *o, json_t **out, el_error *err)
{
    el_remote *remote = &o->remote;
    json_t *progress = NULL;
    json_t *recorded = NULL;
    el_error why;
    if (el_remote_view(remote)->node_count > 0 &&
        el_remote_ask(remote, (el_order){0}, &progress, &why) != EL_OK)
        remark(o, &why);
    const el_view *view = el_remote_view(remote);
    if (!o->target->work_dir) EL_TRY(el_remote_check_known(remote, err));
    if (el_json_real(progress, "step_time") == 0 && o->target->work_dir)
        (void)read_folder(o->target->work_dir, &o->reader, &recorded, &why);
    static const char *const limits[] = {"min_nodes", "max_nodes", "micro_batches"};
    for (size_t i = 0; i < EL_COUNT(limits); i++)
        (void)json_object_set(recorded, limits[i], json_object_get(progress, limits[i]));
    json_t *status = el_status_of_job(remote->job.job_id, view, recorded ? recorded : progress,
                                      el_unix_seconds());
    json_decref(recorded);
    *out = status;
    return status ? EL_OK : el_fail_nomem(err, "making the status");
}

static el_status connect_if_need_be(observer *o, el_error *err)
{
    bool lost = o->connected && el_rendezvous_trouble(o->remote.rendezvous);
    if (o->connected && !lost) return EL_OK;
    el_remote_close(&o->remote);
    el_status status = el_remote_open(&o->remote, o->target, err);
    o->connected = status == EL_OK;
    return status;
}

static el_status look(observer *o, json_t **out, el_error *err)
{
    el_status status = connect_if_need_be(o, err);
    if (status == EL_OK) return ask_job(o, out, err);
    if (status != EL_IO || !o->target->work_dir) return status;
    el_error why;
    el_error_set(&why, EL_IO, "%s; this is from the events in the work folder", err->message);
    EL_TRY(read_folder(o->target->work_dir, &o->reader, out, err));
    remark(o, &why);
    return EL_OK;
}

static el_status print(const json_t *status, bool as_json, bool watching, el_error *err)
{
    if (watching && !as_json && isatty(STDOUT_FILENO)) printf("\033[H\033[2J");
    if (as_json)
        (void)json_dumpf(status, stdout, watching ? 0 : JSON_INDENT(2));
    else
        el_ctl_show(status);
    if (as_json || watching) putchar('\n');
    if (fflush(stdout) == 0 && !ferror(stdout)) return EL_OK;
    return el_fail_errno(err, EL_IO, "cannot write to standard output");
}

static el_status pass_time(observer *o, double seconds, el_error *err)
{
    if (!o->connected) el_sleep_seconds(seconds);
    for (double end = el_now_seconds() + seconds; o->connected && el_now_seconds() < end;)
        EL_TRY(el_remote_turn(&o->remote, err));
    return EL_OK;
}

static el_status watch(observer *o, bool as_json, double interval_s, el_error *err)
{
    for (bool seen = false;; seen = true) {
        json_t *status = NULL;
        el_status outcome = look(o, &status, err);
        /* An outage of etcd is no reason to stop watching. */
        if (outcome == EL_IO && seen) {
            remark(o, err);
            EL_TRY(pass_time(o, interval_s, err));
            continue;
        }
        EL_TRY(outcome);
        const char *state = el_json_text(status, "state");
        bool ended =
            el_same(state, "finished") || el_same(state, "failed") || el_same(state, "stopped");
        outcome = print(status, as_json, interval_s > 0, err);
        json_decref(status);
        if (outcome != EL_OK || ended || interval_s == 0) return outcome;
        EL_TRY(pass_time(o, interval_s, err));
    }
}

el_status el_ctl_status(const el_target *target, bool as_json, double interval_s, el_error *err)
{
    observer o = {.target = target};
    el_status status = watch(&o, as_json, interval_s, err);
    el_remote_close(&o.remote);
    el_event_reader_destroy(o.reader);
    return status;
}

el_status el_ctl_report(const char *work_dir, const char *path, el_error *err)
{
    if (!el_ends_with(path, ".html") && !el_ends_with(path, ".htm"))
        return el_fail(err, EL_INVALID, "the name of a report ends in .html, unlike %s", path);
    el_event_reader *reader = NULL;
    json_t *data = NULL;
    char *page = NULL;
    el_status status = read_folder(work_dir, &reader, &data, err);
    if (status == EL_OK &&
        json_object_set_new(data, "timeline",
                            el_timeline_to_json(el_event_reader_timeline(reader))) == 0)
        page = el_page_render(data);
    if (status == EL_OK)
        status = page ? el_replace_file(path, page, strlen(page), err)
                      : el_fail_nomem(err, "writing the report");
    if (status == EL_OK) el_ctl_print("wrote %s", path);
    free(page);
    json_decref(data);
    el_event_reader_destroy(reader);
    return status;
}
