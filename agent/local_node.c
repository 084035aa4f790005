#include "agent/local_node.h"

#include <sys/file.h>

#include "agent/node_settings.h"
#include "common/base/errand.h"
#include "common/base/json.h"
#include "common/base/machine.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"
#include "rendezvous/seating.h"

/* A node that must change its name may have peers by then. */
enum { SLOT_LIMIT = 4096, NAME_PATIENCE_MS = 5000, RENAME_PATIENCE_MS = 200 };

void el_local_node_init(el_local_node *node, const el_agent_options *options)
{
    *node = (el_local_node){
        .options = options,
        .key = {.instance = el_token_create(), .workers = node->seats, .place = options->place},
        .secret = options->secret,
        .name_lock = -1,
        .faults.factor = options->quarantine};
}

void el_local_node_deinit(el_local_node *node)
{
    json_decref(node->key.settings);
    el_close(&node->name_lock);
}

typedef struct {
    el_path work_dir;
    char host[EL_HOST_NAME_BYTES];
    int slot, lock;
    el_error error;
} slot_search;

static el_status lock_free_slot(slot_search *search, el_error *err)
{
    el_close(&search->lock);
    for (; search->slot < SLOT_LIMIT; search->slot++) {
        char lock[EL_NAME_BYTES + 8];
        el_format(lock, sizeof lock, "node-%s-%d", search->host, search->slot);
        EL_TRY(el_workdir_lock(search->work_dir.text, lock, LOCK_EX | LOCK_NB, &search->lock, err));
        if (search->lock >= 0) return EL_OK;
    }
    return el_fail(err, EL_INVALID, "%d agents already run here; give a --node-id", SLOT_LIMIT);
}

static void search_slot(void *data)
{
    slot_search *search = data;
    search->error.status = lock_free_slot(search, &search->error);
}

/* The lowest slot that no live agent of this host holds, so a restarted node gets its name back.
 * The lock settles that at once within a work folder, and etcd does between folders, or if the
 * folder does not answer. */
el_status el_local_node_choose_name(el_local_node *node, el_error *err)
{
    const el_agent_options *options = node->options;
    if (options->node_id) {
        el_copy(node->key.name, sizeof node->key.name, options->node_id);
        return EL_OK;
    }
    slot_search search = {options->work_dir, .slot = node->name_slot, .lock = node->name_lock};
    el_host_name(search.host);
    bool answered = el_errand_try((el_errand_call){search_slot, &search, sizeof search},
                                  node->name_slot == 0 ? NAME_PATIENCE_MS : RENAME_PATIENCE_MS);
    node->name_lock = answered ? search.lock : -1;
    node->name_slot = search.slot + 1;
    el_format(node->key.name, sizeof node->key.name, "%s-%d", search.host, search.slot);
    *err = search.error;
    return err->status;
}

/* The events file keeps its name, if it is open already. */
el_status el_local_node_yield_name(el_local_node *node, const el_node *holder, el_error *err)
{
    if (node->options->node_id)
        return el_fail(err, EL_INVALID,
                       "the node id %s is in use by a live agent at %s; give another --node-id",
                       holder->name, holder->address.host);
    el_status status = el_local_node_choose_name(node, err);
    for (size_t i = 0; i < node->key.worker_count; i++)
        el_copy(node->seats[i].node, sizeof node->seats[i].node, node->key.name);
    return status;
}

el_status el_local_node_refuse_settings(const el_local_node *node, const el_node *authority,
                                        el_error *err)
{
    el_error_set(err, EL_INVALID,
                 "this node differs from the running job %s (node %s):", node->options->job_id,
                 authority->name);
    el_json_differences(err->message, sizeof err->message, node->key.settings, authority->settings,
                        "there");
    el_node_settings_advise(err, node->key.settings, authority->settings);
    /* Provisional settings then include the command line. */
    if (node->key.provisional && !node->options->job_id_given)
        el_append(err->message, sizeof err->message,
                  "\nGive each run its own --job-id; within one, arguments may differ by node.");
    return EL_INVALID;
}

void el_local_node_set_news(el_local_node *node, el_change_kind kind, const char *news)
{
    node->key.news_kind = kind;
    el_copy(node->key.news, sizeof node->key.news, news);
    node->key.version++;
}

void el_local_node_set_stalled(el_local_node *node, bool stalled)
{
    node->key.version += stalled != node->key.stalled;
    node->key.stalled = stalled;
}

void el_local_node_note_pause(el_local_node *node, el_turn turn)
{
    uint64_t timeout_ms = (uint64_t)(node->options->heartbeat_timeout_s * 1000);
    if (el_pause_resets_timeout(turn, timeout_ms)) node->awake_ms = turn.now_ms + timeout_ms;
    node->key.has_just_woken = turn.now_ms < node->awake_ms;
    if (turn.gap_ms <= timeout_ms) return;
    node->pause_ms = turn.gap_ms;
    node->turns_with_steps.last_ms = turn.now_ms;
    node->turns_with_steps.count = 0;
}

/* When all nodes were paused, no generation follows. Steps from before the pause are heard in one
 * go, and a worker that was left behind can commit only the one that it was in. */
void el_local_node_note_step(el_local_node *node, uint64_t now_ms)
{
    enum { TURNS_THAT_PROVE_A_SEAT = 3 };
    if (node->pause_ms == 0 || now_ms <= node->turns_with_steps.last_ms) return;
    node->turns_with_steps.last_ms = now_ms;
    if (++node->turns_with_steps.count == TURNS_THAT_PROVE_A_SEAT) node->pause_ms = 0;
}

/* A node that was frozen may wake to find the group gone and back again. */
static void explain_lost_seat(el_local_node *node, const el_view *view, bool missed_one,
                              el_event_log *log)
{
    const el_node *own = el_membership_own_key(view, &node->key);
    char why[EL_REASON_BYTES / 2] = "";
    node->lost_seat.silent = own || node->pause_ms > 0;
    if (node->pause_ms > 0 && (missed_one || !node->seated)) {
        el_format(why, sizeof why, "was paused for %.1f s, and left behind",
                  (double)node->pause_ms / 1000);
        if (own) el_event_log_evicted(log, why, "joining again");
    } else if (own && !node->seated && el_seating_bars(view, own, why)) {
        el_event_log_evicted(log, why, "it joins again when that is mended");
    } else if (!own && !node->seated) {
        el_copy(why, sizeof why, "lost its key in etcd, and was left behind");
    }
    el_copy(node->lost_seat.why, sizeof node->lost_seat.why, why);
}

void el_local_node_adopt(el_local_node *node, const el_view *view, el_event_log *log)
{
    const el_generation *generation = &view->generation;
    bool was_seated = node->seated;
    bool missed_one = generation->number > node->key.seen_generation + 1;
    node->generation = generation->token;
    node->key.seen_generation = EL_MAX(node->key.seen_generation, generation->number);
    node->seated = false;
    for (size_t i = 0; i < node->key.worker_count; i++)
        node->seated |= el_generation_rank(generation, node->seats[i].worker) >= 0;
    node->regrouping = node->seated;
    if (was_seated) explain_lost_seat(node, view, missed_one, log);
    node->pause_ms = 0;
}

void el_local_node_report_break(el_local_node *node, const el_rendezvous *rendezvous,
                                uint64_t now_ms)
{
    if (node->broken.generation != node->generation) node->broken.since_ms = 0;
    if (node->broken.since_ms == 0 ||
        !el_membership_should_report_break(el_rendezvous_membership(rendezvous),
                                           el_rendezvous_view(rendezvous), &node->key,
                                           now_ms - node->broken.since_ms))
        return;
    node->broken.since_ms = 0;
    node->key.broken = node->generation;
    el_local_node_set_news(node, EL_CHANGE_LOST_CONNECTION, node->broken.why);
}

/* Workers finish their step over the links of the generation before, so a cut in one of those must
 * still be noticed. Returns the new count. */
static size_t keep_watching(const el_verdict *verdicts, const el_view *view,
                            const el_node **watched, size_t count)
{
    for (size_t slot = 0; slot < EL_WATCH_LIMIT && count < EL_WATCH_LIMIT; slot++) {
        el_token instance = verdicts[slot].instance;
        bool wanted = instance != 0;
        for (size_t i = 0; i < count; i++)
            wanted &= watched[i]->instance != instance;
        for (size_t i = 0; wanted && i < view->node_count && count < EL_WATCH_LIMIT; i++)
            if (view->nodes[i].instance == instance) watched[count++] = &view->nodes[i];
    }
    return count;
}

size_t el_local_node_watch_list(const el_local_node *node, const el_view *view,
                                const el_verdict *verdicts, const el_node *out[EL_WATCH_LIMIT])
{
    size_t count = el_membership_watch_list(view, &node->key, out);
    /* The watches change before a new generation is adopted. */
    if (node->regrouping || view->generation.token != node->generation)
        count = keep_watching(verdicts, view, out, count);
    return count;
}
