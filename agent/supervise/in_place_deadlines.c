#include "agent/supervise/in_place_deadlines.h"

#include <inttypes.h>
#include <signal.h>

#include "agent/lifecycle.h"
#include "agent/supervise/in_place_seats.h"
#include "common/base/log.h"
#include "common/base/text.h"

static double grace_s(const el_in_place *in_place)
{
    const el_agent_options *options = in_place->options;
    return el_grace_s(options->grace_s, options->grace_given, in_place->longest_save_s);
}

uint64_t el_in_place_grace_ms(const el_in_place *in_place)
{
    return (uint64_t)(1000 * grace_s(in_place));
}

uint64_t el_in_place_out_of_time(const el_in_place *in_place, uint64_t now_ms)
{
    uint64_t reserve_ms = el_grace_reserve_ms(grace_s(in_place), in_place->longest_save_s);
    uint64_t workers = 0;
    for (size_t i = 0; i < in_place->workers->count; i++) {
        uint64_t kill_ms = in_place->followers[i].kill_ms;
        if (kill_ms != 0 && now_ms + reserve_ms >= kill_ms) workers |= (uint64_t)1 << i;
    }
    return workers;
}

static void tell_to_give_up(el_in_place *in_place, size_t local_rank)
{
    in_place->followers[local_rank].gives_up = true;
    el_in_place_signal(in_place, local_rank, EL_GIVE_UP_SIGNAL);
}

static void kill_as_hung(el_in_place *in_place, size_t local_rank, const char *why, el_moment now)
{
    el_in_place_signal(in_place, local_rank, SIGKILL);
    el_in_place_condemn(in_place, local_rank, EL_CHANGE_WORKER_HUNG, why, now);
}

/* Until this node's workers have joined the other members, those may hold an older state. */
static bool shares_state_with_members(const el_local_node *node, const el_view *view)
{
    return node->seated && !node->regrouping && view->generation.token == node->generation &&
           view->generation.world > 1;
}

/* What may be the last copy of the state gets the chance to pass that on or to save it. It keeps
 * its seat meanwhile, or the others would go back to an older state. */
static void end_hung(el_in_place *in_place, size_t local_rank, bool may_lose, uint64_t limit_ms,
                     el_moment now)
{
    el_follower *follower = &in_place->followers[local_rank];
    char why[sizeof follower->verdict];
    el_format(why, sizeof why, "made no progress for %g s (--hang-timeout)",
              (double)limit_ms / 1000);
    el_in_place_count_fault(in_place, local_rank, (el_node_fault){.lost_ms = limit_ms, .what = why},
                            now);
    el_in_place_note_fatal_step(in_place, local_rank);
    bool is_spare_copy =
        may_lose && shares_state_with_members(in_place->node, el_rendezvous_view(now.rendezvous));
    if (!follower->holds_state || is_spare_copy) {
        kill_as_hung(in_place, local_rank, why, now);
        return;
    }
    tell_to_give_up(in_place, local_rank);
    el_in_place_signal(in_place, local_rank, SIGCONT);
    el_copy(follower->verdict, sizeof follower->verdict, why);
    follower->verdict_kind = EL_CHANGE_WORKER_HUNG;
    follower->kill_ms = now.turn.now_ms + el_in_place_grace_ms(in_place);
}

static void kill_if_hung(el_in_place *in_place, size_t local_rank, el_moment now)
{
    el_follower *follower = &in_place->followers[local_rank];
    const el_view *view =
        el_rendezvous_trouble(now.rendezvous) ? NULL : el_rendezvous_view(now.rendezvous);
    bool may_lose = follower->holds_state ? el_hangs_may_lose_a_holder(&in_place->hang_rules, view,
                                                                       &in_place->node->key)
                                          : el_hangs_may_lose_a_joiner(view);
    el_hang_verdict verdict = el_hangs_judge(&in_place->hang_rules, &follower->watch,
                                             follower->holds_state, may_lose, now.turn.now_ms);
    switch (verdict.kind) {
    case EL_HANG_NONE: break;
    case EL_HANG_SPARED:
        el_warn("a worker has made no progress for %.0f s; no other that holds the state is "
                "known to have either, so it gets %g s",
                (double)verdict.idle_ms / 1000, (double)verdict.limit_ms / 1000);
        break;
    case EL_HANG_KILL: end_hung(in_place, local_rank, may_lose, verdict.limit_ms, now); break;
    }
}

static void watch_start(el_in_place *in_place, size_t local_rank, el_moment now)
{
    el_follower *follower = &in_place->followers[local_rank];
    if (in_place->workers->items[local_rank].pid <= 0 || follower->port > 0 || follower->done ||
        *follower->verdict)
        return;
    el_hang_verdict verdict =
        el_hangs_judge_start(&in_place->hang_rules, &follower->watch, now.turn.now_ms);
    if (verdict.kind == EL_HANG_SPARED)
        el_log("worker %zu is still starting after %" PRIu64 " s; it joins when it asks for its "
               "first step",
               local_rank, verdict.idle_ms / 1000);
    if (verdict.kind != EL_HANG_KILL) return;
    char why[sizeof follower->verdict];
    el_format(why, sizeof why, "was not ready after %" PRIu64 " s (--hang-timeout)",
              verdict.idle_ms / 1000);
    kill_as_hung(in_place, local_rank, why, now);
}

void el_in_place_watch_for_hangs(el_in_place *in_place, el_moment now)
{
    bool all_stalled = in_place->node->key.holds_state;
    for (size_t i = 0; i < in_place->workers->count; i++) {
        el_follower *follower = &in_place->followers[i];
        if (el_hangs_discount_pauses(&follower->watch, now.turn))
            el_log("worker %d has been busy with work of its own for another %d minutes; the "
                   "group waits",
                   (int)in_place->workers->items[i].pid, EL_SCRIPT_HANG_LIMIT_MS / 60000);
        watch_start(in_place, i, now);
        /* One that gives up stirs again, but is about to go, and nobody may count on its copy. */
        if (el_in_place_is_ready(in_place, i) && follower->holds_state && !follower->is_behind &&
            !follower->gives_up)
            all_stalled &=
                el_hangs_is_stalled(&in_place->hang_rules, &follower->watch, now.turn.now_ms);
    }
    el_local_node_set_stalled(in_place->node, all_stalled);
    for (size_t i = 0; i < in_place->workers->count; i++)
        if (el_in_place_is_watched(in_place, i)) kill_if_hung(in_place, i, now);
}

void el_in_place_enforce_deadlines(el_in_place *in_place, el_moment now)
{
    bool give_up = in_place->give_up_ms != 0 && now.turn.now_ms >= in_place->give_up_ms;
    if (give_up) in_place->give_up_ms = 0;
    for (size_t i = 0; i < in_place->workers->count; i++) {
        const el_follower *follower = &in_place->followers[i];
        if (give_up && el_in_place_is_ready(in_place, i) && !follower->gives_up)
            tell_to_give_up(in_place, i);
        if (follower->kill_ms == 0 || now.turn.now_ms < follower->kill_ms) continue;
        char why[sizeof follower->verdict];
        el_copy(why, sizeof why, follower->verdict);
        kill_as_hung(in_place, i, why, now);
    }
}
