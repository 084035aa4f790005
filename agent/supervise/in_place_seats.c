#include "agent/supervise/in_place_seats.h"

#include <signal.h>

#include "agent/node_settings.h"
#include "common/base/text.h"
#include "rendezvous/seating.h"

enum { GATHER_MS = 10000 };

static bool is_at_work(const el_in_place *in_place, size_t local_rank)
{
    const el_follower *follower = &in_place->followers[local_rank];
    return in_place->workers->items[local_rank].pid > 0 && follower->port > 0 && !follower->done;
}

bool el_in_place_is_watched(const el_in_place *in_place, size_t local_rank)
{
    return is_at_work(in_place, local_rank) && !*in_place->followers[local_rank].verdict;
}

bool el_in_place_is_ready(const el_in_place *in_place, size_t local_rank)
{
    const el_follower *follower = &in_place->followers[local_rank];
    return is_at_work(in_place, local_rank) && !follower->failing &&
           (!*follower->verdict || follower->kill_ms != 0);
}

/* A node's first workers enter together, since each new generation costs the whole group a new
 * communicator. One that is slow or keeps failing does not hold the others up for long. */
static bool is_gathering(el_in_place *in_place, uint64_t now_ms)
{
    size_t ready = 0;
    for (size_t i = 0; i < in_place->workers->count; i++)
        ready += el_in_place_is_ready(in_place, i);
    if (ready > 0 && in_place->gathered_ms == 0) in_place->gathered_ms = now_ms + GATHER_MS;
    if (ready == in_place->workers->count) in_place->gathered_ms = now_ms;
    return now_ms < in_place->gathered_ms;
}

void el_in_place_update_key(el_in_place *in_place, const el_view *view, uint64_t now_ms)
{
    el_local_node *node = in_place->node;
    el_node *key = &node->key;
    bool changed = in_place->options->allow_unlike && el_node_settings_borrow_numerics(key, view);
    bool may_sit = !is_gathering(in_place, now_ms) && el_work_folder_is_claimed(in_place->folder);
    size_t count = 0;
    bool holds_state = false;
    uint64_t withheld = el_faults_withheld(&node->faults, in_place->workers->count);
    for (size_t i = 0; may_sit && i < in_place->workers->count; i++) {
        if (!el_in_place_is_ready(in_place, i) ||
            (withheld >> i & 1 && !in_place->followers[i].holds_state))
            continue;
        el_seat *seat = &node->seats[count++];
        el_token token = in_place->workers->items[i].token;
        changed |= seat->worker != token;
        *seat = (el_seat){.worker = token, .address = key->address};
        seat->address.port = in_place->followers[i].port;
        el_copy(seat->node, sizeof seat->node, key->name);
        holds_state |= in_place->followers[i].holds_state && !in_place->followers[i].is_disputed;
    }
    /* It stays once the node has a seat again, or those that gave way to it would claim theirs. */
    int64_t idle_step = node->seated ? EL_MIN(key->idle_step, in_place->step) : in_place->step;
    if (!holds_state) idle_step = 0;
    holds_state = holds_state && !el_seating_outdated(view, in_place->step);
    key->version += changed || count != key->worker_count || holds_state != key->holds_state ||
                    idle_step != key->idle_step;
    key->idle_step = idle_step;
    key->worker_count = count;
    key->holds_state = holds_state;
}

uint64_t el_in_place_rejoin_ms(const el_in_place *in_place)
{
    return in_place->hang_rules.long_step_ms + in_place->join_ms;
}

void el_in_place_count_fault(el_in_place *in_place, size_t local_rank, el_node_fault fault,
                             el_moment now)
{
    const el_follower *follower = &in_place->followers[local_rank];
    el_local_node *node = in_place->node;
    if (follower->seated_ms == 0 && fault.kind != EL_FAULT_WRONG) return;
    if (!follower->holds_state && fault.kind == EL_FAULT_IN_STEP) {
        /* With no state to copy, it was starting the job, and not joining it. */
        if (!el_view_has_holder(el_rendezvous_view(now.rendezvous), 0)) return;
        fault.kind = EL_FAULT_CERTAIN;
    }
    char what[sizeof node->faults.term.reason];
    el_format(what, sizeof what, "lost worker %zu, which %s", local_rank, fault.what);
    fault.what = what;
    fault.workers = (uint64_t)1 << local_rank;
    fault.step = in_place->step;
    fault.lost_ms += el_in_place_rejoin_ms(in_place);
    el_faults_add(&node->faults, &fault, now.turn.now_ms);
}

void el_in_place_note_fatal_step(el_in_place *in_place, size_t local_rank)
{
    const el_follower *follower = &in_place->followers[local_rank];
    if (!follower->holds_state || follower->is_behind || follower->failing || *follower->verdict)
        return;
    el_node *key = &in_place->node->key;
    key->version += el_fatal_steps_add(&key->fatal_steps, in_place->step);
}

void el_in_place_announce_loss(el_in_place *in_place, el_change_kind kind, const char *how,
                               el_moment now)
{
    char news[sizeof in_place->node->key.news];
    el_format(news, sizeof news, "lost a worker, which %s", how);
    el_local_node_set_news(in_place->node, kind, news);
    in_place->node->pause_ms = 0; /* which is not what costs this seat */
    el_in_place_update_key(in_place, el_rendezvous_view(now.rendezvous), now.turn.now_ms);
}

void el_in_place_condemn(el_in_place *in_place, size_t local_rank, el_change_kind kind,
                         const char *why, el_moment now)
{
    el_follower *follower = &in_place->followers[local_rank];
    el_copy(follower->verdict, sizeof follower->verdict, why);
    follower->verdict_kind = kind;
    follower->kill_ms = 0;
    el_in_place_announce_loss(in_place, kind, why, now);
}

void el_in_place_signal(const el_in_place *in_place, size_t local_rank, int number)
{
    pid_t pid = in_place->workers->items[local_rank].pid;
    if (pid > 0) (void)kill(pid, number); /* fails only if it has gone */
}
