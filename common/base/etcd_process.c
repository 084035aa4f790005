#include "common/base/etcd_process.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/net.h"
#include "common/base/process.h"
#include "common/base/text.h"

el_status el_etcd_check_installed(el_error *err)
{
    if (el_is_in_path("etcd")) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "no program named etcd is in PATH; install it (Debian and Ubuntu: etcd-server)");
}

el_status el_etcd_pick_url(el_etcd_url *out, el_error *err)
{
    int fd;
    el_address address;
    EL_TRY(el_listen("127.0.0.1", &fd, &address, err));
    close(fd);
    el_format(out->text, sizeof out->text, "http://127.0.0.1:%d", address.port);
    return EL_OK;
}

el_status el_etcd_spawn_member(const el_etcd_member *member, pid_t *out, el_error *err)
{
    el_words argv = {0};
    el_words_add(&argv, "etcd");
    el_words_add_option(&argv, "--name", member->name);
    el_words_add_option(&argv, "--data-dir", member->data_dir);
    el_words_add_option(&argv, "--listen-client-urls", member->client_url);
    el_words_add_option(&argv, "--advertise-client-urls", member->client_url);
    el_words_add_option(&argv, "--listen-peer-urls", member->peer_url);
    el_words_add_option(&argv, "--initial-advertise-peer-urls", member->peer_url);
    el_words_add_option(&argv, "--initial-cluster", member->cluster);
    el_words_add_option(&argv, "--auto-compaction-retention", "1");
    /* A lone member has only itself to elect, and its data dies with it. */
    el_words_add_option(&argv, "--heartbeat-interval", member->alone ? "10" : "100");
    el_words_add_option(&argv, "--election-timeout", member->alone ? "100" : "500");
    if (member->alone) el_words_add(&argv, "--unsafe-no-fsync");
    el_words_add_option(&argv, "--initial-cluster-token", member->cluster_token);
    if (member->authority_path) {
        el_words_add(&argv, "--client-cert-auth");
        el_words_add_option(&argv, "--trusted-ca-file", member->authority_path);
        el_words_add_option(&argv, "--cert-file", member->identity_path);
        el_words_add_option(&argv, "--key-file", member->identity_path);
        /* It would warn of the gateway's certificate on every call. */
        el_words_add_option(&argv, "--logger", "zap");
        el_words_add_option(&argv, "--log-level", "error");
    }

    /* The gateway dials etcd's own port, and must not do so through a proxy. */
    el_words variables = {0};
    el_words_add(&variables, "NO_PROXY=*");
#if defined(__aarch64__)
    el_words_add(&variables, "ETCD_UNSUPPORTED_ARCH=arm64");
#endif
    /* etcd refuses to start if an ETCD_ variable repeats a flag. */
    el_spawn_options options = {.argv = &argv,
                                .variables = &variables,
                                .unset_prefix = "ETCD_",
                                .output_path = member->log_path};
    return el_spawn(&options, out, err);
}

el_status el_etcd_spawn(const char *url, const char *data_dir, const char *log_path, pid_t *out,
                        el_error *err)
{
    el_etcd_url peer;
    do
        EL_TRY(el_etcd_pick_url(&peer, err));
    while (el_same(peer.text, url));
    char cluster[sizeof peer.text + 8];
    el_format(cluster, sizeof cluster, "local=%s", peer.text);
    EL_TRY(el_remove_tree(data_dir, err));
    el_etcd_member member = {.name = "local",
                             .client_url = url,
                             .peer_url = peer.text,
                             .cluster = cluster,
                             .data_dir = data_dir,
                             .log_path = log_path,
                             .alone = true};
    return el_etcd_spawn_member(&member, out, err);
}
