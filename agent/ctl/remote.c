#include "agent/ctl/remote.h"

#include <inttypes.h>
#include <unistd.h>

#include "agent/etcd/private_etcd.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"

enum {
    LEASE_S = 10,
    TICK_MS = 20,
    ETCD_PATIENCE_MS = 6000,
    ANSWER_PATIENCE_MS = 4000,
    RESTART_MS = 4000
};

static el_status locate(el_endpoint_file *job, const el_target *target, el_error *err)
{
    if (target->work_dir && !(target->etcd && target->job_id))
        EL_TRY(el_endpoint_file_read(target->work_dir, job, err));
    if (target->job_id) el_copy(job->job_id, sizeof job->job_id, target->job_id);
    if (target->etcd) {
        el_copy(job->etcd, sizeof job->etcd, target->etcd);
        *job->private_host = '\0';
    }
    if (target->work_dir && !*job->etcd)
        return el_fail(err, EL_IO, "no agent has run in %s", target->work_dir);
    if (!*job->etcd || !*job->job_id)
        return el_fail(err, EL_INVALID,
                       "name the job with --work-dir, or with --etcd and --job-id");
    char host[EL_HOST_NAME_BYTES];
    el_host_name(host);
    if (!*job->private_host) return EL_OK;
    if (!el_same(job->private_host, host))
        return el_fail(err, EL_IO, "job %s has a private etcd, which only the machine %s can reach",
                       job->job_id, job->private_host);
    uid_t owner;
    if (geteuid() == 0 || !el_private_etcd_is_foreign(job->etcd, &owner)) return EL_OK;
    return el_fail(err, EL_IO, "job %s has a private etcd, which only its user (%u) can reach",
                   job->job_id, owner);
}

static const char *trouble_of(const el_remote *remote)
{
    const char *trouble = el_rendezvous_trouble(remote->rendezvous);
    return trouble ? trouble : remote->job.etcd;
}

static el_status give_up(const el_remote *remote, el_error *err)
{
    return el_fail(err, EL_IO, "cannot use etcd at %s", trouble_of(remote));
}

/* For an etcd that may be one that an agent hosts. */
static el_status try_secret(el_remote *remote, const el_target *target, el_error *err)
{
    el_secret secret = target->secret;
    if (!target->has_secret) {
        if (!target->work_dir || !el_secret_is_in_work_folder(target->work_dir, EL_SECRET_FILE))
            return el_fail(err, EL_INVALID,
                           "cannot use etcd at %s\nIf an agent hosts it, give the job's secret "
                           "instead, as --secret-file or " EL_SECRET_VARIABLE ".",
                           trouble_of(remote));
        el_path path;
        EL_TRY(el_workdir_lock_path(&path, target->work_dir, EL_SECRET_FILE, err));
        EL_TRY(el_secret_from_file(&secret, path.text, err));
    }
    return el_etcd_use_secret(remote->etcd, &secret, err);
}

el_status el_remote_open(el_remote *remote, const el_target *target, el_error *err)
{
    *remote = (el_remote){.work_dir = target->work_dir};
    el_format(remote->order_key, sizeof remote->order_key, EL_KEY_ORDERS "%" PRIx64,
              el_token_create());
    EL_TRY(locate(&remote->job, target, err));
    EL_TRY(el_etcd_create(remote->job.etcd, &remote->etcd, err));
    EL_TRY(el_etcd_set_access(remote->etcd, &target->access, err));
    EL_TRY(el_rendezvous_create(remote->etcd, remote->job.job_id, (el_range){0}, LEASE_S,
                                &remote->rendezvous, err));
    bool has_credentials = target->access.cacert || target->access.cert || target->access.user;
    bool uses_secret = false;
    for (uint64_t deadline_ms = el_now_ms() + ETCD_PATIENCE_MS; !el_remote_view(remote);) {
        if (!has_credentials && !uses_secret && el_etcd_may_be_closed(remote->etcd)) {
            EL_TRY(try_secret(remote, target, err));
            uses_secret = true;
        }
        const char *refusal = el_etcd_refusal(remote->etcd);
        if (refusal)
            return el_fail(err, EL_INVALID, "cannot use etcd at %s%s", refusal,
                           uses_secret ? "\nIf no agent hosts it, give --etcd-cacert." : "");
        if (*remote->job.private_host && el_rendezvous_trouble(remote->rendezvous))
            return el_fail(err, EL_IO, "job %s is not running", remote->job.job_id);
        if (el_now_ms() > deadline_ms) return give_up(remote, err);
        EL_TRY(el_remote_turn(remote, err));
    }
    return EL_OK;
}

void el_remote_close(el_remote *remote)
{
    /* Otherwise it goes with its lease. */
    el_error ignored;
    const el_view *view = remote->rendezvous ? el_remote_view(remote) : NULL;
    if (view && el_orders_revision(view, remote->order_key) > 0 &&
        !el_rendezvous_trouble(remote->rendezvous))
        (void)el_remote_set(remote, remote->order_key, NULL, false, &ignored);
    el_rendezvous_destroy(remote->rendezvous);
    el_etcd_destroy(remote->etcd);
}

const el_view *el_remote_view(const el_remote *remote)
{
    return el_rendezvous_view(remote->rendezvous);
}

el_status el_remote_check_known(const el_remote *remote, el_error *err)
{
    const el_view *view = el_remote_view(remote);
    if (view->node_count > 0 || view->generation_revision > 0 || el_orders_say_stop(view))
        return EL_OK;
    return el_fail(err, EL_INVALID, "the etcd at %s knows no job %s", remote->job.etcd,
                   remote->job.job_id);
}

bool el_remote_has_gone(const el_remote *remote)
{
    return *remote->job.private_host && el_now_ms() > remote->answered_ms + RESTART_MS;
}

/* If a private etcd dies, the agents start another, in another folder. */
static el_status follow_endpoint_file(el_remote *remote, el_error *err)
{
    el_endpoint_file now;
    el_error ignored;
    if (!el_rendezvous_trouble(remote->rendezvous)) {
        remote->answered_ms = el_now_ms();
        return EL_OK;
    }
    if (!*remote->job.private_host ||
        el_endpoint_file_read(remote->work_dir, &now, &ignored) != EL_OK ||
        !el_same(now.job_id, remote->job.job_id) || el_same(now.etcd, remote->job.etcd))
        return EL_OK;
    remote->job = now;
    return el_etcd_set_endpoints(remote->etcd, now.etcd, err);
}

el_status el_remote_turn(el_remote *remote, el_error *err)
{
    EL_TRY(follow_endpoint_file(remote, err));
    EL_TRY(el_etcd_wait(remote->etcd, NULL, 0, TICK_MS, err));
    return el_rendezvous_exchange(remote->rendezvous, el_now_ms(), err);
}

el_status el_remote_set(el_remote *remote, const char *key, json_t *value, bool leased,
                        el_error *err)
{
    uint64_t deadline_ms = el_now_ms() + ETCD_PATIENCE_MS;
    int64_t before = el_orders_revision(el_remote_view(remote), key);
    for (;;) {
        int64_t revision = el_orders_revision(el_remote_view(remote), key);
        if (value ? revision != 0 && revision != before : revision == 0) return EL_OK;
        /* A private etcd loses its keys as it goes. */
        if (!value && *remote->job.private_host && el_rendezvous_trouble(remote->rendezvous))
            return EL_OK;
        if (el_now_ms() > deadline_ms) return give_up(remote, err);
        if (el_rendezvous_can_write(remote->rendezvous, el_now_ms()))
            EL_TRY(el_rendezvous_set(remote->rendezvous, key, value, leased, err));
        EL_TRY(el_remote_turn(remote, err));
    }
}

el_status el_remote_ask(el_remote *remote, el_order order, json_t **out, el_error *err)
{
    *out = NULL;
    json_t *value = el_order_to_json(order);
    if (!value) return el_fail_nomem(err, "giving an order");
    el_status status = el_remote_set(remote, remote->order_key, value, true, err);
    json_decref(value);
    EL_TRY(status);
    int64_t asked = el_orders_revision(el_remote_view(remote), remote->order_key);
    uint64_t deadline_ms = el_now_ms() + ANSWER_PATIENCE_MS;
    while (el_orders_revision(el_remote_view(remote), EL_KEY_ANSWER) < asked) {
        if (el_now_ms() > deadline_ms || el_remote_view(remote)->node_count == 0) return EL_OK;
        EL_TRY(el_remote_turn(remote, err));
    }
    *out = el_orders_value(el_remote_view(remote), EL_KEY_ANSWER);
    return EL_OK;
}
