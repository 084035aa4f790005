#include "agent/quarantine/quarantine.h"

#include <math.h>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "rendezvous/orders.h"

/* Nothing tells when a plain program is training again after a restart. */
enum { RELAUNCH_MS = 5000 };
static const double year_s = 365 * 86400.0;

void el_quarantine_deinit(el_quarantine *quarantine)
{
    json_decref(quarantine->entry);
    json_decref(quarantine->noted);
}

static int64_t to_unix_s(uint64_t time_ms, uint64_t now_ms)
{
    return time_ms > now_ms ? (int64_t)ceil(el_unix_seconds() + (double)(time_ms - now_ms) / 1000)
                            : 0;
}

/* 0 if that time has passed. */
static uint64_t from_unix_s(int64_t time_s, uint64_t now_ms)
{
    double left_s = EL_MIN((double)time_s - el_unix_seconds(), year_s);
    return left_s > 0 ? now_ms + (uint64_t)(left_s * 1000) : 0;
}

static const json_t *stored_entry(const el_view *view, const el_local_node *node)
{
    return json_object_get(el_orders_value(view, EL_KEY_FAULTS), node->key.name);
}

/* A name may have moved to another machine, and a reboot is the usual cure. */
static void recall(el_local_node *node, const el_view *view, uint64_t now_ms)
{
    const json_t *entry = stored_entry(view, node);
    el_fault_count *faults = &node->faults;
    if (!entry || faults->factor == 0 || el_json_integer(entry, "boot") != node->options->boot)
        return;
    faults->count = EL_MIN(EL_MAX(el_json_integer(entry, "count"), 0), EL_FAULT_LIMIT);
    faults->forget_ms = from_unix_s(el_json_integer(entry, "forget"), now_ms);
    uint64_t until_ms = from_unix_s(el_json_integer(entry, "until"), now_ms);
    if (until_ms == 0) return;
    faults->term = (el_quarantine_term){.until_ms = until_ms,
                                        .length_ms = until_ms - now_ms,
                                        .sick = (uint64_t)el_json_integer(entry, "sick"),
                                        .wrong = (uint64_t)el_json_integer(entry, "wrong")};
    el_copy(faults->term.reason, sizeof faults->term.reason, el_json_text(entry, "reason"));
}

/* Short of memory, a successor starts with a clean record. */
static json_t *entry_of(const el_local_node *node, int64_t count, uint64_t now_ms)
{
    const el_quarantine_term *term = &node->faults.term;
    return json_pack("{s:I, s:I, s:I, s:I, s:I, s:I, s:o}", "boot", (json_int_t)node->options->boot,
                     "count", (json_int_t)count, "forget",
                     (json_int_t)to_unix_s(node->faults.forget_ms, now_ms), "until",
                     (json_int_t)to_unix_s(term->until_ms, now_ms), "sick", (json_int_t)term->sick,
                     "wrong", (json_int_t)term->wrong, "reason", el_json_string(term->reason));
}

static void publish(el_quarantine *quarantine, uint64_t now_ms)
{
    el_local_node *node = quarantine->node;
    const el_fault_count *faults = &node->faults;
    const el_quarantine_term *term = &faults->term;
    int64_t count = faults->count + (faults->doubt.open && term->until_ms != 0);
    bool is_new = term->until_ms != quarantine->published.until_ms;
    bool differs = is_new || term->sick != quarantine->published.sick ||
                   term->wrong != quarantine->published.wrong;
    if (!differs && count == quarantine->published_count) return;
    quarantine->published = *term;
    quarantine->published_count = count;
    json_decref(quarantine->entry);
    quarantine->entry = count > 0 ? entry_of(node, count, now_ms) : NULL;
    if (!differs) return;

    el_quarantine_claim *claim = &node->key.quarantine;
    node->key.version++;
    if (term->until_ms == 0) {
        if (claim->id == el_json_integer(quarantine->noted, node->key.name))
            el_log("this node's quarantine is over");
        *claim = (el_quarantine_claim){0};
        return;
    }
    if (is_new) claim->id = el_token_create();
    claim->seconds = (int64_t)((term->length_ms + 999) / 1000);
    claim->until = to_unix_s(term->until_ms, now_ms);
    claim->withholds = el_faults_withheld(faults, (size_t)node->options->worker_count) != 0;
    el_copy(claim->reason, sizeof claim->reason, term->reason);
}

static bool trains_without(const el_generation *generation, const char *name)
{
    for (size_t i = 0; i < generation->world; i++)
        if (el_same(generation->seats[i].node, name)) return false;
    return generation->world > 0 && !generation->waiting;
}

/* A quarantine is news once it has an effect, which it has not while the job needs the node. */
static void log_news(el_quarantine *quarantine, const el_view *view)
{
    const el_local_node *self = quarantine->node;
    for (const el_node *node = view->nodes; node < view->nodes + view->node_count; node++) {
        const el_quarantine_claim *claim = &node->quarantine;
        if (claim->id == 0 || claim->id == el_json_integer(quarantine->noted, node->name) ||
            !(claim->withholds || trains_without(&view->generation, node->name)))
            continue;
        if (!quarantine->noted) quarantine->noted = json_object();
        if (json_object_set_new_nocheck(quarantine->noted, node->name, json_integer(claim->id)) !=
            0)
            continue;
        if (self->seated || node->instance == self->key.instance)
            el_event_log_quarantined(quarantine->log, node->name, claim->reason, claim->seconds);
    }
}

/* The agent learns of its own freeze, or of a cut link, from a generation that has left it out. */
static void count_lost_seat(el_local_node *node, const el_worker_summary *workers, bool keeps_state,
                            uint64_t now_ms)
{
    if (!*node->lost_seat.why) return;
    uint64_t stall_ms =
        node->lost_seat.silent ? (uint64_t)(node->options->heartbeat_timeout_s * 1000) : 0;
    el_node_fault fault = {.kind = keeps_state ? EL_FAULT_IN_STEP : EL_FAULT_CERTAIN,
                           .step = workers->step,
                           .lost_ms = stall_ms + (keeps_state ? workers->rejoin_ms : RELAUNCH_MS),
                           .what = node->lost_seat.why};
    el_faults_add(&node->faults, &fault, now_ms);
    *node->lost_seat.why = '\0';
}

void el_quarantine_service(el_quarantine *quarantine, const el_worker_summary *workers,
                           bool keeps_state, el_moment now, el_stop_reason *stop)
{
    el_local_node *node = quarantine->node;
    const el_view *view = el_rendezvous_view(now.rendezvous);
    uint64_t now_ms = now.turn.now_ms;
    if (!quarantine->recalled) recall(node, view, now_ms);
    quarantine->recalled = true;
    count_lost_seat(node, workers, keeps_state, now_ms);
    /* After etcd has lost keys, a missing holder may only be slow to register again. */
    bool is_current = !el_rendezvous_trouble(now.rendezvous) && view->generation.token != 0 &&
                      el_membership_own_key(view, &node->key);
    el_fault_facts facts = {.step = workers->step,
                            .no_holder = is_current && keeps_state && !node->key.holds_state &&
                                         !el_view_has_holder(view, node->key.instance),
                            .unneeded = is_current && node->faults.term.is_last &&
                                        trains_without(&view->generation, node->key.name)};
    bool gives_up = el_faults_review(&node->faults, &facts, now_ms);
    publish(quarantine, now_ms);
    log_news(quarantine, view);
    if (!gives_up) return;
    stop->cause = EL_STOP_ERROR;
    el_error_set(&stop->error, EL_IO,
                 "this node keeps failing, even after quarantine; last it %s. Have the machine "
                 "checked.",
                 node->faults.term.reason);
}

el_status el_quarantine_store(el_quarantine *quarantine, el_rendezvous *rendezvous, uint64_t now_ms,
                              el_error *err)
{
    const el_view *view = el_rendezvous_view(rendezvous);
    const el_local_node *node = quarantine->node;
    if (!quarantine->entry || json_equal(quarantine->entry, stored_entry(view, node)) ||
        !el_membership_own_key(view, &node->key) || !el_rendezvous_can_write(rendezvous, now_ms))
        return EL_OK;
    /* Whoever writes drops the entries that have run out, unless their agents are there to put
     * them back, as one with a slower clock would. */
    json_t *all = json_object();
    bool whole = true;
    const char *name;
    json_t *entry;
    json_object_foreach (el_orders_value(view, EL_KEY_FAULTS), name, entry) {
        if (el_view_node(view, name) || from_unix_s(el_json_integer(entry, "forget"), now_ms) != 0)
            whole = whole && json_object_set(all, name, entry) == 0;
    }
    whole = whole && json_object_set(all, node->key.name, quarantine->entry) == 0;
    el_status status = whole ? el_rendezvous_swap(rendezvous, EL_KEY_FAULTS, all, err)
                             : el_fail_nomem(err, "writing to etcd");
    json_decref(all);
    return status;
}
