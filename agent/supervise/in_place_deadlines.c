#include "agent/supervise/in_place_deadlines.h"

#include <inttypes.h>
#include <signal.h>

#include "agent/supervise/in_place_seats.h"
#include "common/base/log.h"
#include "common/base/text.h"

uint64_t el_in_place_grace_ms(const el_in_place *in_place)
{
    const el_agent_options *options = in_place->options;
    return (uint64_t)(1000 * (options->grace_s +
                              (options->grace_given ? 0 : 2 * in_place->longest_save_s)));
}

/* What may be the last copy of the state gets the chance to save itself. */
static void end_hung(el_in_place *in_place, size_t local_rank, bool may_lose, uint64_t limit_ms,
                     el_moment now)
{
    el_follower *follower = &in_place->followers[local_rank];
    bool is_alone = may_lose && el_rendezvous_view(now.rendezvous)->generation.world == 1;
    if (!follower->holds_state || (may_lose && !is_alone)) {
        el_in_place_signal(in_place, local_rank, SIGKILL);
    } else {
        el_in_place_signal(in_place, local_rank, EL_GIVE_UP_SIGNAL);
        el_in_place_signal(in_place, local_rank, SIGCONT);
        follower->kill_ms = now.turn.now_ms + el_in_place_grace_ms(in_place);
    }
    char why[sizeof follower->verdict];
    el_format(why, sizeof why, "made no progress for %g s (--hang-timeout)",
              (double)limit_ms / 1000);
    el_in_place_count_fault(in_place, local_rank, (el_node_fault){.lost_ms = limit_ms, .what = why},
                            now);
    el_in_place_condemn(in_place, local_rank, EL_CHANGE_WORKER_HUNG, why, now);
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
    el_in_place_condemn(in_place, local_rank, EL_CHANGE_WORKER_HUNG, why, now);
    el_in_place_signal(in_place, local_rank, SIGKILL);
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
        if (el_in_place_is_ready(in_place, i) && follower->holds_state && !follower->is_behind)
            all_stalled &=
                el_hangs_is_stalled(&in_place->hang_rules, &follower->watch, now.turn.now_ms);
    }
    el_local_node_set_stalled(in_place->node, all_stalled);
    for (size_t i = 0; i < in_place->workers->count; i++)
        if (el_in_place_is_watched(in_place, i)) kill_if_hung(in_place, i, now);
}

void el_in_place_enforce_deadlines(el_in_place *in_place, uint64_t now_ms)
{
    bool give_up = in_place->give_up_ms != 0 && now_ms >= in_place->give_up_ms;
    if (give_up) in_place->give_up_ms = 0;
    for (size_t i = 0; i < in_place->workers->count; i++) {
        el_follower *follower = &in_place->followers[i];
        if (give_up && el_in_place_is_ready(in_place, i))
            el_in_place_signal(in_place, i, EL_GIVE_UP_SIGNAL);
        if (follower->kill_ms == 0 || now_ms < follower->kill_ms) continue;
        follower->kill_ms = 0;
        el_in_place_signal(in_place, i, SIGKILL);
    }
}
