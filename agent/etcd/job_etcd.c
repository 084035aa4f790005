#include "agent/etcd/job_etcd.h"

#include "agent/etcd/endpoint_file.h"
#include "agent/etcd/hosted_etcd.h"
#include "agent/lifecycle.h"
#include "common/base/log.h"
#include "common/base/text.h"

enum { RESTART_MS = 10000, JOB_BEFORE_MS = EL_PARTING_MS + 2000 };

/* A private etcd may come back at another one. */
static const char *urls_of(const el_job_etcd *etcd)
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
    EL_TRY(el_etcd_create(urls_of(etcd), &etcd->client, err));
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

static el_status keep_server_running(el_job_etcd *etcd, bool entered, uint64_t now_ms,
                                     el_error *err)
{
    el_private_etcd *server = &etcd->server;
    if (!server->work_dir || now_ms < etcd->start_ms) return EL_OK;
    if (!el_rendezvous_trouble(etcd->rendezvous)) {
        if (el_rendezvous_view(etcd->rendezvous)) server->futile_starts = 0;
        return EL_OK;
    }
    el_status status = el_private_etcd_ensure(server, err);
    if (status == EL_OK && etcd->options->etcd) return EL_OK;
    if (status == EL_OK) return el_etcd_set_endpoints(etcd->client, server->url.text, err);
    if (!entered) return status;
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
    EL_TRY(el_hosted_etcd_service(&etcd->server, etcd->options, etcd->client, uses_folder, err));
    return keep_server_running(etcd, entered, now_ms, err);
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
    etcd->written_urls = 0;
    return true;
}

void el_job_etcd_update_endpoint_file(el_job_etcd *etcd)
{
    const el_agent_options *options = etcd->options;
    uint64_t hash = el_random_named(0, urls_of(etcd));
    if (hash == etcd->written_urls) return;
    etcd->written_urls = hash;
    el_error err;
    if (el_endpoint_file_write(options->work_dir.text, options->job_id, urls_of(etcd),
                               !options->etcd, &err) != EL_OK)
        el_warn("elastic-ctl will need --etcd and --job-id: %s", err.message);
}
