/* The lines that a worker sends to its agent. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/agent.h"
#include "common/base/clock.h"
#include "fuzz.h"
#include "scripted_etcd.h"

bool fuzz_one(const uint8_t *data, size_t size)
{
    static el_agent_options options = {.job_path = "job.json", .worker_count = 1};
    static const char empty_view[] = "{\"header\":{\"revision\":\"1\"}}";
    el_error err;
    el_agent *agent = calloc(1, sizeof *agent);
    EL_ASSERT(agent);
    agent->options = &options;
    agent->phase = EL_AGENT_WORKING;
    agent->journal.events.fd = -1;
    agent->self.workers = agent->seats;
    agent->rendezvous = scripted_rendezvous();
    scripted_answer('k', empty_view, strlen(empty_view));
    EL_ASSERT(el_rendezvous_exchange(agent->rendezvous, 0, &err) == EL_OK);

    /* The worker has no process, and none is to be started. */
    int ends[2];
    fuzz_socket(data, size, ends);
    agent->slots[0] =
        (el_worker_slot){.worker = {.fd = ends[0], .token = 1}, .restart_ms = EL_NEVER};
    el_workers_service(agent);

    bool understood = agent->self.settings != NULL;
    el_workers_kill(agent);
    close(ends[1]);
    el_rendezvous_destroy(agent->rendezvous);
    el_control_deinit(agent);
    el_event_log_deinit(&agent->journal);
    json_decref(agent->self.settings);
    free(agent);
    return understood;
}
