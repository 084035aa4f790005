#include "trainer/core/state/heal.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/fault_point.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "storage/store/store.h"
#include "trainer/core/state/replica_check.h"

/* Replicas that diverge at the same step every time do so by a bug, not by chance. */
enum { DISPUTE_LIMIT = 3 };

/* The words of the census. Each rank's holding follows them. */
enum {
    NUMERICS,
    NOT_NUMERICS,
    DISPUTE_OPEN,
    DISPUTES,
    TRUSTED,
    DOUBT,
    HOLDINGS = DOUBT + EL_DOUBT_WORDS
};

static uint64_t numerics_hash(const el_state *state)
{
    return el_random(el_random_named(0, state->settings->numerics), EL_GRID_VERSION) >> 11 | 1;
}

static uint64_t order_of(uint64_t held)
{
    return (held - 1) / 2;
}

static uint64_t step_of(uint64_t held)
{
    return el_order_step(order_of(held));
}

static void open_dispute(el_heal *heal, uint64_t step)
{
    el_report_corruption(heal->reporter, heal->group, -1, step);
    heal->disputes += !heal->any_dispute; /* one whose repair was cut short is not a new one */
    heal->state->dispute = (el_dispute){.open = true, .in_a_row = heal->disputes, .step = step};
    heal->any_dispute = true;
}

static bool is_outvoted(el_holding holding, el_holding best)
{
    return best.held > 0 && holding.held == best.held && !el_holding_equal(holding, best);
}

static void note_outvoted(el_state *state)
{
    uint64_t step = state->run.progress.step;
    if (state->outvotes.step != step) state->outvotes = (el_outvotes){.step = step};
    /* It stays out of use even if its repair is cut short, which is then no new fault. */
    state->outvotes.times += !state->dispute.open;
    state->dispute.open = true;
}

static void judge(el_heal *heal, const el_holding *ranks)
{
    const el_links *links = &heal->group->links;
    heal->census = el_census_take(ranks, links->world);
    el_holding best = heal->census.best;
    uint64_t newest = 0;
    for (size_t rank = 0; rank < links->world; rank++) {
        newest = EL_MAX(newest, ranks[rank].held);
        if (is_outvoted(ranks[rank], best))
            el_report_corruption(heal->reporter, heal->group, (int64_t)rank, step_of(best.held));
    }
    if (is_outvoted(ranks[links->rank], best)) note_outvoted(heal->state);
    if (heal->census.disputed) open_dispute(heal, step_of(newest));
    heal->min_saved_order = best.held > 0 ? order_of(best.held) + 1 : 0;
}

/* One max-reduction answers everything: a minimum is the maximum of the complements. */
static el_status take_census(el_heal *heal, uint64_t *words, el_error *err)
{
    const el_state *state = heal->state;
    const el_links *links = &heal->group->links;
    el_holding *ranks = (el_holding *)(words + HOLDINGS);
    if (state->held) {
        heal->ours.held = el_state_version(state) + 1;
        el_doubt_encode(state->run.doubt, el_state_rollbacks(state), words + DOUBT);
        EL_TRY(el_replica_checksum(state, links->world, &heal->ours.checksum, err));
    }
    ranks[links->rank] = heal->ours;
    words[TRUSTED] = state->dispute.open ? 0 : heal->ours.held;
    words[NUMERICS] = numerics_hash(state);
    words[NOT_NUMERICS] = ~numerics_hash(state);
    words[DISPUTE_OPEN] = state->dispute.open;
    words[DISPUTES] = state->run.progress.step > state->dispute.step ? 0 : state->dispute.in_a_row;
    EL_TRY(el_group_reduce(heal->group, EL_TREE_MAX, words, HOLDINGS + 2 * links->world,
                           "the other ranks to say what state they hold", err));
    heal->same_numerics = words[NUMERICS] == ~words[NOT_NUMERICS];
    heal->any_dispute = words[DISPUTE_OPEN];
    heal->disputes = words[DISPUTES];
    memcpy(heal->doubt, words + DOUBT, sizeof heal->doubt);
    /* A disputed state is nothing to go on from, but still speaks against a rank that missed the
     * dispute. */
    for (size_t rank = 0; rank < links->world; rank++)
        if (ranks[rank].held > words[TRUSTED]) ranks[rank] = (el_holding){0};
    judge(heal, ranks);
    return EL_OK;
}

el_status el_heal_compare(el_heal *heal, el_error *err)
{
    uint64_t *words = calloc(HOLDINGS + 2 * heal->group->links.world, sizeof *words);
    if (!words) return el_fail_nomem(err, "comparing the ranks' states");
    el_status status = take_census(heal, words, err);
    free(words);
    EL_TRY(status);
    (void)el_fault_point(EL_POINT_RECOVERY_COMPARED);
    if (heal->census.disputed && heal->disputes >= DISPUTE_LIMIT)
        return el_fail(err, EL_DIVERGED,
                       "the replicas have parted %d times after step %" PRIu64
                       "; does every rank apply the same update, to the bit?",
                       DISPUTE_LIMIT, heal->state->dispute.step);
    if (heal->state->outvotes.times >= DISPUTE_LIMIT)
        return el_fail(err, EL_DEVICE_LOST,
                       "this rank's state has differed from the majority's %d times after step "
                       "%" PRIu64 ", although it was copied from theirs; is this node's program "
                       "or memory at fault?",
                       DISPUTE_LIMIT, heal->state->outvotes.step);
    /* Or the task would be spoilt, and the states found equal, without end. */
    if (heal->state->replicas == EL_REPLICAS_DIFFER && heal->census.level)
        heal->state->lists_differ = true;
    /* A checkpoint needs the memory. */
    if (heal->census.best.held == 0) el_landing_stop_expecting(heal->state);
    return EL_OK;
}

static void report_restored(const el_heal *heal, const char *origin)
{
    el_report_restored(heal->reporter, heal->group, heal->state->run.progress.step, origin);
}

/* `origin` is for the event, and NULL for a new run's initial state. */
static el_status copy_state(el_heal *heal, size_t source, bool needed, const char *origin,
                            el_error *err)
{
    if (heal->group->links.world == 1) return EL_OK;
    needed &= heal->group->links.rank != source;
    /* The first step after a start or a restore has no time to go by. */
    bool from_peer = origin && el_same(origin, "peer");
    EL_TRY(el_catch_up_begin(heal->catch_up, source, needed,
                             from_peer ? heal->terms : (el_catch_up_terms){0}, err));
    if (needed && origin && !el_catch_up_is_learning(heal->catch_up)) report_restored(heal, origin);
    return EL_OK;
}

static el_status copy_newest(el_heal *heal, bool restored, el_error *err)
{
    const el_census *census = &heal->census;
    if (restored) return copy_state(heal, 0, true, "checkpoint", err);
    if (census->level) return EL_OK;
    if (census->best.held > 0)
        return copy_state(heal, census->source, !el_holding_equal(heal->ours, census->best), "peer",
                          err);
    if (heal->any_dispute)
        return el_fail(err, EL_IO,
                       "no replica can be trusted and there is no checkpoint yet, so the run must "
                       "begin again");
    if (heal->group->links.rank == 0 && heal->state->lacks_start)
        return el_fail(err, EL_IO,
                       "the workers that held the state have gone and there is no checkpoint, so "
                       "the run must begin again from its starting point");
    EL_TRY(copy_state(heal, 0, true, NULL, err));
    if (heal->state->run.progress.step > 0) report_restored(heal, "checkpoint");
    return EL_OK;
}

/* A group below the minimum does not train, and the node with the checkpoint may be yet to come. */
static el_status check_progress_kept(const el_heal *heal, el_error *err)
{
    const el_generation *generation = &heal->group->generation;
    if (generation->waiting || generation->saved_step <= (int64_t)heal->state->run.progress.step)
        return EL_OK;
    return el_fail(err, EL_INVALID,
                   "this job had saved step %" PRId64 ", but no node has a checkpoint in %s. Are "
                   "the disks empty, or is a shared folder not mounted?\nBring the checkpoints "
                   "back; or to start over, add --fresh or give another --job-id.",
                   generation->saved_step, heal->reporter->work_dir);
}

static void note_numerics(const el_heal *heal)
{
    el_run *run = &heal->state->run;
    uint64_t ours = numerics_hash(heal->state);
    if (run->numerics == 0) run->numerics = ours;
    if (run->mixed_numerics || (heal->same_numerics && run->numerics == ours)) return;
    run->mixed_numerics = true;
    el_report_mixed_numerics(heal->reporter, run->progress.step, heal->state->settings->numerics);
}

el_status el_heal_level(el_heal *heal, bool restored, el_error *err)
{
    el_state *state = heal->state;
    EL_TRY(copy_newest(heal, restored, err));
    /* An older checkpoint is the user's choice, or the best that damage has left. */
    if (!state->run.has_begun) EL_TRY(check_progress_kept(heal, err));
    el_landing_stop_expecting(state);
    note_numerics(heal);
    el_doubt_add(&state->run.doubt, el_doubt_decode(heal->doubt, el_state_rollbacks(state)));
    state->dispute.open = false;
    state->replicas = EL_REPLICAS_EQUAL;
    state->held = !el_catch_up_is_learning(heal->catch_up);
    return EL_OK;
}
