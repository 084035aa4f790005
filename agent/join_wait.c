#include "agent/join_wait.h"

#include <inttypes.h>

#include "common/base/json.h"
#include "common/base/log.h"
#include "rendezvous/seating.h"

enum {
    FIRST_REMARK_MS = 1000, /* a shorter wait is not worth a message */
    REMARK_EVERY_MS = 30000,
    /* A program that has worn out one node is most often simply wrong, and its user is waiting. */
    ABANDONED_S = 30,
};

static void remark_on_etcd(el_join_wait *wait, const char *trouble, bool seated, uint64_t now_ms)
{
    if (!trouble) {
        if (wait->etcd_missed) el_log("etcd is answering");
        wait->etcd_missed = false;
        wait->etcd_remark_ms = 0;
    } else if (wait->etcd_remark_ms == 0) {
        wait->etcd_remark_ms = now_ms + FIRST_REMARK_MS;
    } else if (now_ms >= wait->etcd_remark_ms) {
        el_log("waiting for etcd at %s%s", trouble,
               seated ? "; an unchanged group trains on meanwhile" : "");
        wait->etcd_missed = true;
        wait->etcd_remark_ms = now_ms + REMARK_EVERY_MS;
    }
}

static bool is_spare(const el_local_node *node, const el_view *view)
{
    int64_t max = node->options->nodes.max;
    const el_node *authority = el_seating_authority(view);
    return !node->seated && node->key.worker_count > 0 && node->key.quarantine.id == 0 &&
           authority && el_json_agree(authority->settings, node->key.settings) &&
           (int64_t)el_generation_nodes(&view->generation) >= max &&
           (int64_t)el_seating_ready_nodes(view) > max;
}

/* Whether this node could train, if only there were enough others and a way to meet them. */
static bool lacks_company(const el_join_facts *facts, const el_view *view)
{
    const el_local_node *node = facts->node;
    if (!view || !facts->registered) return true;
    /* One that is kept out waits only for as long as there is a job to come back to. */
    if (node->key.worker_count == 0 && !node->key.quarantine.withholds) return false;
    if (node->seated && !view->generation.waiting && node->broken.generation != node->generation)
        return false;
    return el_rendezvous_trouble(facts->rendezvous) ||
           (int64_t)el_seating_ready_nodes(view) < node->options->nodes.min;
}

static void go_on_waiting(el_join_wait *wait, const el_join_facts *facts, uint64_t now_ms,
                          el_stop_reason *stop)
{
    const el_agent_options *options = facts->node->options;
    const char *trouble = el_rendezvous_trouble(facts->rendezvous);
    if (wait->since_ms == 0) {
        wait->since_ms = now_ms;
        wait->overdue = false;
        wait->remark_ms = now_ms + FIRST_REMARK_MS;
    }
    double waited_s = (double)(now_ms - wait->since_ms) / 1000;
    bool is_up = options->join_timeout_s > 0 && waited_s >= options->join_timeout_s;
    if (is_up && facts->unsaved_step > 0 && !wait->overdue) {
        wait->overdue = true;
        el_log("staying beyond --join-timeout until step %" PRId64 " is saved",
               facts->unsaved_step);
    }
    if (facts->quitter && !options->join_timeout_given && waited_s >= ABANDONED_S) {
        stop->cause = EL_STOP_ERROR;
        el_error_set(
            &stop->error, EL_IO,
            "node %s gave up, and none took its place within %d s; --join-timeout waits longer",
            facts->quitter, ABANDONED_S);
    } else if (is_up && facts->unsaved_step == 0) {
        stop->cause = EL_STOP_JOIN_TIMEOUT;
        el_log("leaving after %g s (--join-timeout) without %s%s", options->join_timeout_s,
               trouble ? "etcd at " : "enough nodes", trouble ? trouble : "");
    } else if (now_ms >= wait->remark_ms && facts->registered && !trouble) {
        el_log("waiting for more nodes: %zu ready, %" PRId64 " needed",
               el_seating_ready_nodes(el_rendezvous_view(facts->rendezvous)), options->nodes.min);
        wait->remark_ms = now_ms + REMARK_EVERY_MS;
    }
}

void el_join_wait_service(el_join_wait *wait, const el_join_facts *facts, el_event_log *log,
                          uint64_t now_ms, el_stop_reason *stop)
{
    const el_view *view = el_rendezvous_view(facts->rendezvous);
    remark_on_etcd(wait, el_rendezvous_trouble(facts->rendezvous), facts->node->seated, now_ms);
    bool spare = view && is_spare(facts->node, view);
    if (spare && !wait->spare) el_event_log_spare(log, &view->generation);
    wait->spare = spare;
    if (lacks_company(facts, view))
        go_on_waiting(wait, facts, now_ms, stop);
    else
        wait->since_ms = 0;
}
