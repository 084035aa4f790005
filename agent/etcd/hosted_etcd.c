#include "agent/etcd/hosted_etcd.h"

#include "common/base/log.h"

el_status el_hosted_etcd_init(el_private_etcd *server, const el_agent_options *options,
                              el_error *err)
{
    if (!options->etcd_access.hosted) return EL_OK;
    bool has_secret = options->has_secret || !options->script.program.path;
    /* Only the host may go by these signs, since another node's host may not have them. */
    if (!has_secret && server->hosted.port != 0)
        has_secret = options->script.in_place_option || el_agent_options_show_checkpoint(options);
    server->closed = has_secret;
    return has_secret ? el_agent_options_secret(options, &server->secret, err) : EL_OK;
}

el_closing el_hosted_etcd_closing(const el_private_etcd *server, const el_agent_options *options,
                                  el_etcd *client, bool uses_folder)
{
    if (!options->etcd_access.hosted || server->closed) return EL_CLOSING_NONE;
    if (uses_folder && server->hosted.port != 0) return EL_CLOSING_HOST;
    return el_etcd_may_be_closed(client) ? EL_CLOSING_GUEST : EL_CLOSING_NONE;
}

el_status el_hosted_etcd_close(el_private_etcd *server, const char *work_dir, el_closing closing,
                               el_error *err)
{
    if (closing == EL_CLOSING_NONE ||
        (closing == EL_CLOSING_GUEST && !el_secret_is_in_work_folder(work_dir, EL_SECRET_FILE)))
        return EL_OK;
    EL_TRY(el_secret_from_work_folder(&server->secret, work_dir, EL_SECRET_FILE, err));
    server->closed = true;
    if (closing == EL_CLOSING_GUEST) return EL_OK;
    el_log("closing the job's etcd with the secret in %s", work_dir);
    return el_private_etcd_ensure(server, err);
}
