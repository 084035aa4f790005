#include "chaos/cluster/etcd_ensemble.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "chaos/cluster/run_folder.h"
#include "common/base/etcd_process.h"
#include "common/base/process.h"
#include "common/base/text.h"

enum { ANSWER_TIMEOUT_MS = 1000, METRICS_LIMIT_BYTES = 1 << 20, URL_BYTES = 48 };

static void url_of(const el_address *address, char out[URL_BYTES])
{
    el_format(out, URL_BYTES, "http://%s:%d", address->host, address->port);
}

el_status el_ensemble_init(el_ensemble *ensemble, const char *work_dir, const char *host,
                           size_t count, el_error *err)
{
    *ensemble = (el_ensemble){.work_dir = work_dir, .count = count};
    /* All stay open until the last is chosen, so that no port comes twice. */
    int fds[2 * EL_ENSEMBLE_LIMIT];
    size_t open_count = 0;
    el_status status = EL_OK;
    while (status == EL_OK && open_count < 2 * count) {
        el_ensemble_member *member = &ensemble->members[open_count / 2];
        status = el_listen(host, &fds[open_count], open_count % 2 ? &member->peer : &member->client,
                           err);
        open_count += status == EL_OK;
    }
    while (open_count > 0)
        el_close(&fds[--open_count]);
    for (size_t i = 0; i < count; i++) {
        el_ensemble_member *member = &ensemble->members[i];
        el_copy(member->name, sizeof member->name, "etcd");
        if (i > 0) el_append(member->name, sizeof member->name, "-%zu", i + 1);
        char url[URL_BYTES];
        url_of(&member->client, url);
        el_append(ensemble->urls, sizeof ensemble->urls, "%s%s", i ? "," : "", url);
    }
    return status;
}

static el_status start_member(const el_ensemble *ensemble, el_ensemble_member *member,
                              el_error *err)
{
    el_path log;
    EL_TRY(el_chaos_log_path(&log, ensemble->work_dir, member->name, err));
    el_path data;
    EL_TRY(el_path_join(&data, ensemble->work_dir, member->name, err));
    char client[URL_BYTES];
    char peer[URL_BYTES];
    char all[2 * EL_URLS_BYTES] = "";
    for (size_t i = 0; i < ensemble->count; i++) {
        url_of(&ensemble->members[i].peer, peer);
        el_append(all, sizeof all, "%s%s=%s", i ? "," : "", ensemble->members[i].name, peer);
    }
    url_of(&member->client, client);
    url_of(&member->peer, peer);
    el_etcd_member options = {.name = member->name,
                              .client_url = client,
                              .peer_url = peer,
                              .cluster = all,
                              .data_dir = data.text,
                              .log_path = log.text,
                              .alone = ensemble->count == 1};
    return el_etcd_spawn_member(&options, &member->pid, err);
}

el_status el_ensemble_start(el_ensemble *ensemble, el_error *err)
{
    for (size_t i = 0; i < ensemble->count; i++)
        if (!ensemble->members[i].pid) EL_TRY(start_member(ensemble, &ensemble->members[i], err));
    return EL_OK;
}

void el_ensemble_member_kill(el_ensemble_member *member)
{
    if (member->pid) el_kill_and_reap(member->pid);
    member->pid = 0;
}

el_status el_ensemble_wipe(el_ensemble *ensemble, el_error *err)
{
    for (size_t i = 0; i < ensemble->count; i++)
        el_ensemble_member_kill(&ensemble->members[i]);
    for (size_t i = 0; i < ensemble->count; i++) {
        el_path data;
        EL_TRY(el_path_join(&data, ensemble->work_dir, ensemble->members[i].name, err));
        EL_TRY(el_remove_tree(data.text, err));
    }
    return EL_OK;
}

static bool becomes_ready(int fd, short event)
{
    struct pollfd connection = {.fd = fd, .events = event};
    return poll(&connection, 1, ANSWER_TIMEOUT_MS) == 1;
}

/* Gives as much as arrives, which may be nothing. */
static void read_metrics(const el_ensemble_member *member, char out[METRICS_LIMIT_BYTES + 1])
{
    static const char request[] = "GET /metrics HTTP/1.0\r\n\r\n";
    size_t sent = 0;
    size_t length = 0;
    int fd = el_connect(&member->client);
    bool open =
        fd >= 0 && becomes_ready(fd, POLLOUT) && el_send_some(fd, request, strlen(request), &sent);
    while (open && length < METRICS_LIMIT_BYTES)
        open = becomes_ready(fd, POLLIN) && el_receive_some(fd, out, METRICS_LIMIT_BYTES, &length);
    el_close(&fd);
    out[length] = '\0';
}

el_ensemble_member *el_ensemble_leader(el_ensemble *ensemble)
{
    char *metrics = malloc(METRICS_LIMIT_BYTES + 1);
    el_ensemble_member *leader = NULL;
    bool all_follow = metrics != NULL;
    for (size_t i = 0; all_follow && i < ensemble->count; i++) {
        if (!ensemble->members[i].pid) continue;
        read_metrics(&ensemble->members[i], metrics);
        all_follow = strstr(metrics, "\netcd_server_has_leader 1");
        if (strstr(metrics, "\netcd_server_is_leader 1")) leader = &ensemble->members[i];
    }
    free(metrics);
    return all_follow ? leader : NULL;
}
