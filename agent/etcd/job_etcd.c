#include "agent/etcd/job_etcd.h"

#include "agent/etcd/hosted_etcd.h"
#include "agent/lifecycle.h"
#include "common/base/log.h"
#include "common/base/text.h"

enum { RESTART_MS = 10000, JOB_BEFORE_MS = EL_PARTING_MS + 2000 };

const char *el_job_etcd_urls(const el_job_etcd *etcd)
{
    return etcd->options->etcd ? etcd->options->etcd : etcd->server.url.text;
}

static el_status meet_as(const el_job_etcd *etcd, const char *job_id, el_rendezvous **out,
                         el_error *err)
{
    return el_rendezvous_create(etcd->client, job_id, etcd->options->nodes,
                                el_agent_options_lease_s(etcd->options), out, err);
}

void el_job_etcd_init(el_job_etcd *etcd, el_agent_options *options)
{
    *etcd =
        (el_job_etcd){.options = options, .server = {.hosted = options->hosted, .use_lock = -1}};
    if (!options->etcd || options->hosted.port != 0) etcd->server.work_dir = options->work_dir.text;
}

el_status el_job_etcd_connect(el_job_etcd *etcd, el_error *err)
{
    const el_agent_options *options = etcd->options;
    EL_TRY(el_hosted_etcd_init(&etcd->server, options, err));
    if (etcd->server.work_dir) EL_TRY(el_private_etcd_ensure(&etcd->server, err));
    EL_TRY(el_etcd_create(el_job_etcd_urls(etcd), &etcd->client, err));
    EL_TRY(el_etcd_set_access(etcd->client, &options->etcd_access, err));
    if (etcd->server.closed) EL_TRY(el_etcd_use_secret(etcd->client, &etcd->server.secret, err));
    if (*options->script.usual_job_id)
        EL_TRY(meet_as(etcd, options->script.usual_job_id, &etcd->next_job, err));
    return meet_as(etcd, options->job_id, &etcd->rendezvous, err);
}

void el_job_etcd_deinit(el_job_etcd *etcd)
{
    el_rendezvous_destroy(etcd->rendezvous);
    el_rendezvous_destroy(etcd->next_job);
    el_rendezvous_destroy(etcd->former_job);
    el_etcd_destroy(etcd->client);
    el_errand_abandon(&etcd->errand);
    el_private_etcd_release(&etcd->server);
}

/* A hosted etcd stays for as long as it has a node's key. */
static el_status leave_former_job(el_job_etcd *etcd, uint64_t now_ms, el_error *err)
{
    el_rendezvous *job = etcd->former_job;
    EL_TRY(el_rendezvous_exchange(job, now_ms, err));
    const el_view *view = el_rendezvous_view(job);
    if (view->node_count == 0) {
        el_rendezvous_destroy(job);
        etcd->former_job = NULL;
    } else if (el_rendezvous_can_write(job, now_ms)) {
        char key[sizeof EL_KEY_NODES + EL_NAME_BYTES];
        el_format(key, sizeof key, EL_KEY_NODES "%s", view->nodes[0].name);
        return el_rendezvous_set(job, key, NULL, false, err);
    }
    return EL_OK;
}

/* The server's locks and secret are in the work folder, so this is an errand's. */
typedef struct {
    el_private_etcd server;
    el_path work_dir;
    el_closing closing;
    bool restarts;
    el_status status;
    el_error error;
} server_task;

static void run_server_task(void *data)
{
    server_task *task = data;
    const char *work_dir = task->work_dir.text;
    if (task->server.work_dir) task->server.work_dir = work_dir;
    task->status = el_hosted_etcd_close(&task->server, work_dir, task->closing, &task->error);
    task->restarts &= task->status == EL_OK;
    if (task->restarts) task->status = el_private_etcd_ensure(&task->server, &task->error);
}

static bool must_restart(el_job_etcd *etcd, uint64_t now_ms)
{
    if (!etcd->server.work_dir || now_ms < etcd->start_ms) return false;
    if (el_rendezvous_trouble(etcd->rendezvous)) return true;
    if (el_rendezvous_view(etcd->rendezvous)) etcd->server.futile_starts = 0;
    return false;
}

static el_status tend_server(el_job_etcd *etcd, bool entered, bool uses_folder, uint64_t now_ms,
                             el_error *err)
{
    el_private_etcd *server = &etcd->server;
    el_closing closing = el_hosted_etcd_closing(server, etcd->options, etcd->client, uses_folder);
    bool restarts = must_restart(etcd, now_ms);
    if (!etcd->errand && closing == EL_CLOSING_NONE && !restarts) return EL_OK;
    server_task task = {*server, etcd->options->work_dir, closing, .restarts = restarts};
    if (!el_errand_run(&etcd->errand, (el_errand_call){run_server_task, &task, sizeof task},
                       EL_ERRAND_GLANCE_MS))
        return EL_OK;
    bool has_closed = task.server.closed && !server->closed;
    task.server.work_dir = server->work_dir;
    *server = task.server;
    if (has_closed) EL_TRY(el_etcd_use_secret(etcd->client, &server->secret, err));
    if (task.status == EL_OK)
        return task.restarts && !etcd->options->etcd
                   ? el_etcd_set_endpoints(etcd->client, server->url.text, err)
                   : EL_OK;
    *err = task.error;
    if (!entered || !task.restarts) return task.status;
    /* Like any other etcd that is away, this one is no reason to stop training. */
    el_warn("%s; trying again in %d s", err->message, RESTART_MS / 1000);
    server->futile_starts = 0;
    etcd->start_ms = now_ms + RESTART_MS;
    return EL_OK;
}

el_status el_job_etcd_service(el_job_etcd *etcd, bool entered, bool uses_folder, uint64_t now_ms,
                              el_error *err)
{
    EL_TRY(el_rendezvous_exchange(etcd->rendezvous, now_ms, err));
    if (etcd->next_job) EL_TRY(el_rendezvous_exchange(etcd->next_job, now_ms, err));
    if (etcd->former_job) EL_TRY(leave_former_job(etcd, now_ms, err));
    return tend_server(etcd, entered, uses_folder, now_ms, err);
}

const el_view *el_job_etcd_view(const el_job_etcd *etcd)
{
    if (etcd->next_job && !el_rendezvous_view(etcd->next_job)) return NULL;
    return el_rendezvous_view(etcd->rendezvous);
}

el_status el_job_etcd_check_access(el_job_etcd *etcd, uint64_t now_ms, el_error *err)
{
    const char *refusal = etcd->options->etcd ? el_etcd_refusal(etcd->client) : NULL;
    if (!refusal) {
        etcd->refused_ms = 0;
        return EL_OK;
    }
    if (etcd->refused_ms == 0) etcd->refused_ms = now_ms;
    /* A hosted etcd may be that of the job before, which is about to end. */
    if (etcd->options->etcd_access.hosted && now_ms < etcd->refused_ms + JOB_BEFORE_MS)
        return EL_OK;
    return el_fail(err, EL_INVALID, "cannot use etcd at %s", refusal);
}

bool el_job_etcd_take_usual_id(el_job_etcd *etcd)
{
    if (!etcd->next_job) return false;
    el_agent_options *options = etcd->options;
    el_copy(options->job_id, sizeof options->job_id, options->script.usual_job_id);
    el_log("going on as job %s, as later runs in %s will", options->job_id, options->work_dir.text);
    etcd->former_job = etcd->rendezvous;
    etcd->rendezvous = etcd->next_job;
    etcd->next_job = NULL;
    return true;
}
