/* An agent that is not training says what it is waiting for, and does not wait for ever. */
#include <inttypes.h>

#include "agent/agent.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "rendezvous/seating.h"

/* A wait that ends sooner than the first of these is not worth a message. */
enum { FIRST_REMARK_MS = 1000, REMARK_EVERY_MS = 30000 };
/* A plain program that has worn out one node is most often simply wrong, and its user is waiting.
 */
enum { ABANDONED_S = 30 };

static void remark_on_etcd(el_agent *agent)
{
    const char *trouble = el_rendezvous_trouble(agent->rendezvous);
    uint64_t *remark_ms = &agent->patience.etcd_remark_ms;
    if (!trouble) {
        if (agent->patience.etcd_missed) el_log("etcd is answering");
        agent->patience.etcd_missed = false;
        *remark_ms = 0;
    } else if (*remark_ms == 0) {
        *remark_ms = agent->now_ms + FIRST_REMARK_MS;
    } else if (agent->now_ms >= *remark_ms) {
        el_log("waiting for etcd at %s%s", trouble,
               agent->seated ? "; an unchanged group trains on meanwhile" : "");
        agent->patience.etcd_missed = true;
        *remark_ms = agent->now_ms + REMARK_EVERY_MS;
    }
}

static void remark_on_being_spare(el_agent *agent, const el_view *view)
{
    int64_t max = agent->options->nodes.max;
    const el_node *authority = el_seating_authority(view);
    bool spare = !agent->seated && agent->self.worker_count > 0 && authority &&
                 el_json_agree(authority->settings, agent->self.settings) &&
                 (int64_t)el_generation_nodes(&view->generation) >= max &&
                 (int64_t)el_seating_ready_nodes(view) > max;
    if (spare && !agent->patience.spare) el_event_log_spare(&agent->journal, &view->generation);
    agent->patience.spare = spare;
}

/* Whether this node could train, if only there were enough others and a way to meet them. */
static bool lacks_company(const el_agent *agent, const el_view *view)
{
    if (agent->phase != EL_AGENT_WORKING) return true;
    if (agent->self.worker_count == 0) return false;
    if (agent->seated && !view->generation.waiting && agent->broken.generation != agent->generation)
        return false;
    return el_rendezvous_trouble(agent->rendezvous) ||
           (int64_t)el_seating_ready_nodes(view) < agent->options->nodes.min;
}

void el_patience_service(el_agent *agent)
{
    if (agent->phase >= EL_AGENT_STOPPING) return;
    const el_agent_options *options = agent->options;
    const el_view *view = el_rendezvous_view(agent->rendezvous);
    remark_on_etcd(agent);
    if (view) remark_on_being_spare(agent, view);
    if (view && !lacks_company(agent, view)) {
        agent->patience.since_ms = 0;
        return;
    }
    if (agent->patience.since_ms == 0) {
        agent->patience.since_ms = agent->now_ms;
        agent->patience.remark_ms = agent->now_ms + FIRST_REMARK_MS;
    }
    double waited_s = (double)(agent->now_ms - agent->patience.since_ms) / 1000;
    const char *quitter =
        view && !options->join_timeout_given ? el_plain_quitter(agent, view) : NULL;
    if (quitter && waited_s >= ABANDONED_S) {
        el_error err;
        el_error_set(
            &err, EL_IO,
            "node %s gave up, and none took its place within %d s; --join-timeout waits longer",
            quitter, ABANDONED_S);
        el_agent_fail(agent, &err);
    } else if (options->join_timeout_s > 0 && waited_s >= options->join_timeout_s) {
        const char *trouble = el_rendezvous_trouble(agent->rendezvous);
        el_log("leaving after %g s (--join-timeout) without %s%s", options->join_timeout_s,
               trouble ? "etcd at " : "enough nodes", trouble ? trouble : "");
        el_agent_stop(agent, EL_EXIT_LEFT,
                      el_farewell_of(EL_DEPARTURE_LEFT, "left after its join timeout"));
    } else if (agent->now_ms >= agent->patience.remark_ms && agent->phase == EL_AGENT_WORKING &&
               !el_rendezvous_trouble(agent->rendezvous)) {
        el_log("waiting for more nodes: %zu ready, %" PRId64 " needed",
               el_seating_ready_nodes(view), options->nodes.min);
        agent->patience.remark_ms = agent->now_ms + REMARK_EVERY_MS;
    }
}
