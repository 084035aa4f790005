/* The lines that a worker sends to its agent. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/supervise/in_place.h"
#include "fuzz.h"
#include "scripted_etcd.h"

typedef struct {
    el_event_log log;
    el_local_node node;
    el_work_folder folder;
    el_workers workers;
    el_in_place in_place;
} parts;

static void hear_all(parts *p, el_rendezvous *rendezvous)
{
    el_worker_message message;
    for (json_t *line; (line = el_worker_receive(p->workers.items, &message)); json_decref(line)) {
        el_error err;
        el_stop_reason stop = {0};
        if (el_in_place_hear(&p->in_place, 0, &message, rendezvous, 1, &stop, &err) == EL_OK &&
            stop.cause != EL_STOP_NONE)
            el_in_place_ops.dismiss(&p->in_place, &stop, 1, 25000);
    }
}

bool fuzz_one(const uint8_t *data, size_t size)
{
    static const el_agent_options options = {
        .job_path = "job.json", .worker_count = 1, .nodes = {1, 2}};
    static const char empty_view[] = "{\"header\":{\"revision\":\"1\"}}";
    el_error err;
    el_rendezvous *rendezvous = scripted_rendezvous();
    scripted_answer('k', empty_view, strlen(empty_view));
    EL_ASSERT(el_rendezvous_exchange(rendezvous, 0, &err) == EL_OK);
    parts *p = malloc(sizeof *p);
    EL_ASSERT(p);
    el_event_log_init(&p->log);
    el_local_node_init(&p->node, &options);
    el_work_folder_init(&p->folder, &options);
    el_workers_init(&p->workers, &options, &p->log);
    el_in_place_init(&p->in_place, &p->workers, &p->node, &p->log, &p->folder);

    /* The worker has no process, and none is to be started. */
    int ends[2];
    fuzz_socket(data, size, ends);
    p->workers.items[0] = (el_worker){.fd = ends[0], .token = 1};
    hear_all(p, rendezvous);
    EL_ASSERT(el_in_place_ops.tend(&p->in_place,
                                   (el_moment){.turn.now_ms = 1, .rendezvous = rendezvous},
                                   &err) == EL_OK);

    bool understood = p->node.key.settings != NULL;
    close(ends[1]);
    el_workers_deinit(&p->workers, 0);
    el_in_place_deinit(&p->in_place);
    el_local_node_deinit(&p->node);
    el_event_log_deinit(&p->log);
    el_rendezvous_destroy(rendezvous);
    free(p);
    return understood;
}
