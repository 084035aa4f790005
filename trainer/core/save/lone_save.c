#include "trainer/core/save/lone_save.h"

#include <inttypes.h>

#include "common/base/clock.h"
#include "common/base/log.h"

enum {
    PATIENCE_MS = 5000, /* for a new generation, which normally takes less than a second */
    TURN_MS = 2000,     /* for a rank's save to show in the store */
    ALL_TURNS_MS = 60000,
    RETRY_MS = 60000,
    UNCHECKED_REBUILDS = 3,
    WRITE_MS = 10000, /* with the next, how long one save is waited for */
    SLOW_DISK_BYTES_PER_MS = 20000,
};

void el_lone_save_note_join(el_lone_save *lone, bool is_rebuilt)
{
    uint64_t version = el_state_version(lone->state);
    if (version != lone->joined_version) lone->rebuilds = 0;
    lone->rebuilds = is_rebuilt ? lone->rebuilds + 1 : 0;
    lone->joined_version = version;
}

void el_lone_save_schedule(el_lone_save *lone, bool has_broken)
{
    const el_links *links = &lone->group->links;
    size_t world = EL_MAX(links->world, 1);
    /* A group that may yet compare its replicas gets more tries to do so before one is saved. */
    uint64_t tries = lone->state->replicas == EL_REPLICAS_EQUAL ? 1 : UNCHECKED_REBUILDS;
    lone->is_urgent = has_broken && lone->rebuilds >= tries &&
                      lone->joined_version == el_state_version(lone->state) &&
                      (lone->rebuilds - 1) % world == links->rank;
    uint64_t turn_ms = links->rank * EL_MIN(TURN_MS, ALL_TURNS_MS / world);
    lone->due_ms = el_now_ms() + (lone->is_urgent ? 0 : PATIENCE_MS + turn_ms);
    lone->unpublished = 0;
    lone->has_begun = lone->has_saved = false;
}

static bool has_steps_to_lose(const el_state *state)
{
    return state->held && state->run.progress.step > 0 && !state->dispute.open &&
           state->replicas != EL_REPLICAS_DIFFER;
}

static el_status follow_until_saved(el_lone_save *lone, uint64_t firm_until_ms, el_error *err)
{
    for (;;) {
        el_save_vote vote = {0};
        bool stay;
        el_saver_vote(lone->saver, &vote);
        EL_TRY(el_saver_follow(lone->saver, &vote, EL_SAVE_RESCUE, &stay, err));
        lone->has_saved = !stay;
        if (!stay) return EL_OK;
        if (el_now_ms() >= firm_until_ms && el_agent_line_has_seat(lone->reporter->agent))
            return EL_OK;
        EL_TRY(el_saver_await(lone->saver, "this worker's own checkpoint to be written", err));
    }
}

static el_status save(el_lone_save *lone, uint64_t firm_until_ms, el_error *err)
{
    el_log("%s, so this worker saves step %" PRIu64 " by itself",
           lone->is_urgent ? "its group keeps breaking" : "no new group has formed",
           lone->state->run.progress.step);
    el_seat seat = {.node = "local", .worker = el_token_create()};
    el_generation alone = {.number = 1, .token = el_token_create(), .seats = &seat, .world = 1};
    lone->has_begun = true;
    el_saver_regroup(lone->saver, false);
    el_group closed = el_group_stand_alone(lone->group, &alone);
    el_status status = follow_until_saved(lone, firm_until_ms, err);
    *lone->group = closed;
    return status == EL_UNSAVED ? EL_OK : status;
}

el_status el_lone_save_service(el_lone_save *lone, el_error *err)
{
    if (el_now_ms() < lone->due_ms) return EL_OK;
    if (!lone->is_urgent && el_agent_line_has_seat(lone->reporter->agent)) return EL_OK;
    uint64_t step = lone->state->run.progress.step;
    el_store_survey store = {.has_checkpoint = true};
    if (has_steps_to_lose(lone->state))
        store = el_restore_survey(lone->restorer, el_state_order(lone->state));
    if (!store.has_checkpoint) {
        size_t bytes;
        EL_TRY(el_state_measure(lone->state, &bytes, err));
        uint64_t write_ms = WRITE_MS + bytes / SLOW_DISK_BYTES_PER_MS;
        if (store.unpublished > lone->unpublished && !lone->is_urgent && !lone->has_begun) {
            /* All that see it put their turns off alike, and so keep their order. */
            lone->unpublished = store.unpublished;
            lone->due_ms += write_ms;
            return EL_OK;
        }
        EL_TRY(save(lone, lone->is_urgent ? el_now_ms() + write_ms : 0, err));
    }
    if (store.has_checkpoint && has_steps_to_lose(lone->state) && !lone->is_urgent &&
        el_report_speaks_for_node(lone->reporter))
        el_log("no new group has formed; step %" PRIu64 " is saved, or a later one", step);
    bool is_safe = store.has_checkpoint || lone->has_saved;
    if (is_safe) el_report_saved(lone->reporter, step);
    lone->due_ms = is_safe ? EL_NEVER : el_now_ms() + RETRY_MS;
    return EL_OK;
}
