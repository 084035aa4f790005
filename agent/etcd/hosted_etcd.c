#include "agent/etcd/hosted_etcd.h"

#include "common/base/log.h"
#include "common/workdir/workdir.h"

static el_status take_secret(el_private_etcd *server, const el_agent_options *options,
                             el_error *err)
{
    EL_TRY(el_agent_options_secret(options, &server->secret, err));
    server->closed = true;
    return EL_OK;
}

el_status el_hosted_etcd_init(el_private_etcd *server, const el_agent_options *options,
                              el_error *err)
{
    if (!options->etcd_access.hosted) return EL_OK;
    bool has_secret = options->has_secret || !options->script.program.path;
    /* Only the host may go by these signs, since another node's host may not have them. */
    if (!has_secret && server->hosted.port != 0)
        has_secret =
            options->script.in_place_option || el_workdir_has_checkpoint(options->work_dir.text);
    return has_secret ? take_secret(server, options, err) : EL_OK;
}

el_status el_hosted_etcd_service(el_private_etcd *server, const el_agent_options *options,
                                 el_etcd *client, bool uses_folder, el_error *err)
{
    if (!options->etcd_access.hosted || server->closed) return EL_OK;
    bool closes = uses_folder && server->hosted.port != 0;
    bool follows = el_etcd_may_be_closed(client) &&
                   el_secret_is_in_work_folder(options->work_dir.text, EL_SECRET_FILE);
    if (!closes && !follows) return EL_OK;
    EL_TRY(take_secret(server, options, err));
    if (closes) {
        el_log("closing the job's etcd with the secret in %s", options->work_dir.text);
        EL_TRY(el_private_etcd_ensure(server, err));
    }
    return el_etcd_use_secret(client, &server->secret, err);
}
