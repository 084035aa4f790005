#include "trainer/core/save/stand_in.h"

#include "common/base/clock.h"
#include "common/base/log.h"

/* If the server itself is at fault, more turns would only pile up copies. */
enum { TURN_LIMIT = 3 };

void el_stand_in_init(el_stand_in *self, el_saver *saver, el_group *group,
                      const el_worker_reporter *reporter)
{
    *self =
        (el_stand_in){.saver = saver, .group = group, .reporter = reporter, .offer_ms = EL_NEVER};
}

void el_stand_in_deinit(el_stand_in *self)
{
    el_saver_destroy(self->own_saver);
}

static void take_turn(el_stand_in *self, bool has_failed)
{
    const el_group *group = self->group;
    el_warn("another node %s its part of the last checkpoint, so this one saves all of it",
            has_failed ? "cannot write" : "is taking too long over");
    self->seat = group->generation.seats[group->links.rank];
    self->alone = (el_group){
        .options = group->options,
        .phase = EL_GROUP_OPEN,
        .generation = {.number = 1, .token = el_token_create(), .seats = &self->seat, .world = 1},
        .links = el_links_init(0, 1)};
    self->turn_ends_ms = el_now_ms() + el_saver_patience_ms(self->saver);
    el_error err;
    bool began = el_saver_create_like(self->saver, &self->alone, &self->own_saver, &err) == EL_OK;
    if (!began) el_warn("%s", err.message);
    self->turn = began ? EL_TURN_WRITING : EL_TURN_FAILED;
}

/* A turn is one try. */
static el_status carry_on(el_stand_in *self, el_error *err)
{
    el_save_vote vote = {0};
    el_saver_vote(self->own_saver, &vote);
    bool stay;
    el_status status = vote.failed
                           ? EL_UNSAVED
                           : el_saver_follow(self->own_saver, &vote, EL_SAVE_RESCUE, &stay, err);
    if (status == EL_UNSAVED) {
        self->turn = EL_TURN_FAILED;
        return EL_OK;
    }
    EL_TRY(status);
    if (stay)
        return el_saver_await(self->own_saver, "this worker's own checkpoint to be written", err);
    self->turn = EL_TURN_SAVED;
    return EL_OK;
}

/* Whether this rank's own calls to the store have all returned well, and long enough ago. */
static bool is_ready(el_stand_in *self, bool has_failed)
{
    if (!el_saver_is_idle_and_sound(self->saver)) {
        self->offer_ms = EL_NEVER;
        return false;
    }
    if (self->offer_ms == EL_NEVER)
        self->offer_ms = el_now_ms() + el_saver_patience_ms(self->saver);
    return has_failed || el_now_ms() >= self->offer_ms;
}

el_status el_stand_in_service(el_stand_in *self, bool has_failed, el_stand_in_outcome *out,
                              el_error *err)
{
    enum { SAVED, WRITING, WITHIN_TURN, OFFER, COUNT };
    if (self->turn == EL_TURN_WRITING) EL_TRY(carry_on(self, err));
    bool ready = is_ready(self, has_failed);
    /* A node's workers share its mount, so it has one turn. */
    bool offers = ready && self->turn == EL_TURN_NONE && el_report_speaks_for_node(self->reporter);
    uint64_t ours = self->group->links.rank + 1;
    uint64_t words[COUNT] = {
        /* The node that hangs may only be pruning. */
        [SAVED] = self->turn == EL_TURN_SAVED || (ready && el_saver_is_saved(self->saver)),
        [WRITING] = self->turn == EL_TURN_WRITING,
        [WITHIN_TURN] = self->turn == EL_TURN_WRITING && el_now_ms() < self->turn_ends_ms,
        [OFFER] = offers ? ours : 0};
    EL_TRY(el_group_reduce(self->group, EL_TREE_MAX, words, COUNT, "the other ranks' votes", err));
    if (words[SAVED]) {
        el_saver_note_saved_by_other(self->saver);
        *out = EL_STAND_IN_SAVED;
        return EL_OK;
    }
    bool next_turn = words[OFFER] > 0 && !words[WITHIN_TURN] && self->turns < TURN_LIMIT;
    self->turns += next_turn;
    if (next_turn && words[OFFER] == ours) take_turn(self, has_failed);
    *out = next_turn || words[WRITING] ? EL_STAND_IN_WRITING : EL_STAND_IN_NONE;
    return EL_OK;
}
