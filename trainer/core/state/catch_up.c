#include "trainer/core/state/catch_up.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/fault_point.h"
#include "common/base/machine.h"

/* A catch-up keeps a joiner idle for two steps or more, which a short pause is not worth. */
enum { SHORT_PAUSE_US = 100000, SHORT_PAUSES_IN_A_STEP = 8 };
/* The links are surely idle for this part of a step, until its last backward pass. */
enum { IDLE_PARTS_IN_A_STEP = 4 };

/* Enough to time a link, and little beside a step. */
enum { PROBE_BYTES = 1 << 20 };
/* The pages of a smaller share come too fast to be worth putting a join off for. */
enum { LARGE_SHARE_BYTES = 16 << 20 };

static const char awaited[] = "the other ranks to plan a catch-up";

size_t el_catch_up_count_steps(el_catch_up_terms terms, uint64_t pause_us,
                               uint64_t longest_pause_us)
{
    if (terms.step_us == 0 || pause_us <= longest_pause_us) return 0;
    return EL_MIN(pause_us * IDLE_PARTS_IN_A_STEP / terms.step_us + 1, terms.most_steps);
}

static uint64_t longest_pause_us(const el_catch_up *c, el_catch_up_terms terms)
{
    if (c->longest_pause_ms >= 0) return (uint64_t)c->longest_pause_ms * 1000;
    return EL_MAX(SHORT_PAUSE_US, terms.step_us / SHORT_PAUSES_IN_A_STEP);
}

el_status el_catch_up_expect(el_catch_up *catch_up, el_error *err)
{
    if (catch_up->stage != EL_CATCH_UP_NONE || !el_room_is_empty(&catch_up->room)) return EL_OK;
    size_t bytes;
    el_status status = el_state_measure(catch_up->state, &bytes, err);
    if (status != EL_OK) return status == EL_NOMEM ? EL_OK : status;
    size_t share = bytes / catch_up->group->links.world + 1;
    if (share >= LARGE_SHARE_BYTES && share <= el_group_spare_bytes(catch_up->group))
        el_room_prepare(&catch_up->room, &el_host_device, share);
    return EL_OK;
}

bool el_catch_up_is_making_room(const el_catch_up *catch_up)
{
    return el_room_is_pending(&catch_up->room);
}

void el_catch_up_stop_expecting(el_catch_up *catch_up)
{
    el_room_release(&catch_up->room);
}

/* The first bytes show how long the rest would take. */
static el_status plan(el_catch_up *c, el_catch_up_terms terms, el_error *err)
{
    enum { NOT_MOST_STEPS, STEP_US, LONGEST_PAUSE_US, COUNT };
    el_transfer *transfer = &c->transfer;
    size_t piece = c->group->piece_bytes;
    if (transfer->layout.total_bytes <= 2 * piece) return EL_OK;
    /* A rank that holds an older state keeps it until the new one is whole. */
    if (transfer->is_needed && (c->state->held || c->was_cut_short)) terms.most_steps = 0;
    uint64_t words[COUNT] = {~terms.most_steps, terms.step_us, longest_pause_us(c, terms)};
    EL_TRY(el_group_reduce(c->group, EL_TREE_MAX, words, COUNT, awaited, err));
    terms = (el_catch_up_terms){EL_MIN(~words[NOT_MOST_STEPS], EL_BACKLOG_LIMIT), words[STEP_US]};
    if (terms.most_steps == 0) return EL_OK;

    size_t probe = EL_MIN(piece, PROBE_BYTES);
    double began_seconds = el_now_seconds();
    EL_TRY(el_transfer_send(transfer, probe, err));
    double probes_left = (double)(transfer->layout.total_bytes - probe) / (double)probe;
    uint64_t pause_us = (uint64_t)((el_now_seconds() - began_seconds) * 1e6 * probes_left) + 1;
    EL_TRY(el_group_reduce(c->group, EL_TREE_MAX, &pause_us, 1, awaited, err));
    c->steps = el_catch_up_count_steps(terms, pause_us, words[LONGEST_PAUSE_US]);
    return EL_OK;
}

static el_status list_learners(el_catch_up *c, el_error *err)
{
    const el_links *links = &c->group->links;
    uint64_t needs[EL_MAX_WORLD] = {0};
    needs[links->rank] = c->transfer.is_needed;
    EL_TRY(el_group_reduce(c->group, EL_TREE_MAX, needs, links->world, awaited, err));
    c->learners = calloc(links->world, sizeof *c->learners);
    if (!c->learners) return el_fail_nomem(err, "planning a catch-up");
    for (size_t rank = 0; rank < links->world; rank++)
        c->learners[rank] = needs[rank];
    return EL_OK;
}

/* Holders need memory for their shares, and learners for their backlogs. With less of it the
 * catch-up takes fewer steps, or none. */
static el_status make_room(el_catch_up *c, el_error *err)
{
    el_transfer *transfer = &c->transfer;
    el_status status = el_transfer_divide(transfer, c->learners, &c->room, err);
    if (status != EL_OK && status != EL_NOMEM) return status;
    uint64_t lacking = status == EL_OK ? 0 : c->steps;
    if (transfer->is_needed) {
        el_sums_discard(c->state->train_sums);
        size_t spare = el_group_spare_bytes(c->group);
        el_backlog_open(&c->backlog, c->state->train_sums, c->steps,
                        spare - EL_MIN(spare, transfer->layout.total_bytes));
        lacking = EL_MAX(lacking, c->steps - c->backlog.capacity);
    }
    EL_TRY(el_group_reduce(c->group, EL_TREE_MAX, &lacking, 1, awaited, err));
    c->steps -= EL_MIN(lacking, c->steps);
    return EL_OK;
}

static el_status send_at_once(el_catch_up *c, el_error *err)
{
    el_transfer *transfer = &c->transfer;
    el_catch_up_stop_expecting(c);
    el_transfer_undivide(transfer);
    el_backlog_close(&c->backlog);
    EL_TRY(el_transfer_finish(transfer, err));
    if (!transfer->is_needed) return EL_OK;
    c->was_cut_short = false;
    return el_state_adopt(c->state, &transfer->layout, transfer->landing.places,
                          el_transfer_run(transfer), err);
}

static el_status begin(el_catch_up *c, el_catch_up_terms terms, el_error *err)
{
    el_transfer *transfer = &c->transfer;
    EL_TRY(plan(c, terms, err));
    if (c->steps > 0) {
        EL_TRY(list_learners(c, err));
        EL_TRY(make_room(c, err));
    }
    if (c->steps == 0) return send_at_once(c, err);
    c->stage = EL_CATCH_UP_UNDER_WAY;
    if (!transfer->is_needed) return EL_OK;
    return el_state_adopt_run(c->state, &transfer->layout, el_transfer_run(transfer), &c->changes,
                              err);
}

el_status el_catch_up_begin(el_catch_up *catch_up, size_t source, bool needed,
                            el_catch_up_terms terms, el_error *err)
{
    el_catch_up_abandon(catch_up);
    el_status status = el_transfer_open(&catch_up->transfer, catch_up->state, catch_up->group,
                                        source, needed, err);
    if (status == EL_OK) status = begin(catch_up, terms, err);
    if (status != EL_OK) el_group_close(catch_up->group);
    if (status != EL_OK || catch_up->stage == EL_CATCH_UP_NONE) el_catch_up_abandon(catch_up);
    return status;
}

static void close_transfer(el_catch_up *c)
{
    el_transfer_close(&c->transfer);
    json_decref(c->changes);
    c->changes = NULL;
}

void el_catch_up_abandon(el_catch_up *catch_up)
{
    if (el_catch_up_is_learning(catch_up)) {
        el_state_forget_run(catch_up->state);
        catch_up->was_cut_short = true;
    }
    close_transfer(catch_up);
    el_backlog_close(&catch_up->backlog);
    free(catch_up->learners);
    catch_up->learners = NULL;
    catch_up->steps = catch_up->steps_done = 0;
    catch_up->stage = EL_CATCH_UP_NONE;
}

bool el_catch_up_is_sending(const el_catch_up *catch_up)
{
    return catch_up->stage == EL_CATCH_UP_UNDER_WAY || catch_up->stage == EL_CATCH_UP_TO_END;
}

bool el_catch_up_is_learning(const el_catch_up *catch_up)
{
    return el_catch_up_is_sending(catch_up) && catch_up->transfer.is_needed;
}

bool el_catch_up_is_replaying(const el_catch_up *catch_up)
{
    return catch_up->backlog.phase != EL_REPLAY_NONE;
}

el_cargo el_catch_up_begin_round(el_catch_up *catch_up)
{
    if (!el_catch_up_is_sending(catch_up)) return (el_cargo){0};
    EL_ASSERT(catch_up->stage == EL_CATCH_UP_UNDER_WAY);
    (void)el_fault_point(EL_POINT_CATCHING_UP);
    el_transfer *transfer = &catch_up->transfer;
    size_t part = (transfer->layout.total_bytes - transfer->shares_begin) / catch_up->steps + 1;
    return el_transfer_cargo(transfer, transfer->shares_begin + (catch_up->steps_done + 1) * part);
}

void el_catch_up_use_idle_time(el_catch_up *catch_up)
{
    if (el_catch_up_is_learning(catch_up)) el_backlog_touch_next(&catch_up->backlog);
}

void el_catch_up_hurry(el_catch_up *catch_up)
{
    EL_ASSERT(el_catch_up_is_sending(catch_up));
    catch_up->stage = EL_CATCH_UP_TO_END;
}

void el_catch_up_note_commit(el_catch_up *catch_up, const el_batch *batch)
{
    if (!el_catch_up_is_sending(catch_up)) {
        el_catch_up_abandon(catch_up);
        return;
    }
    EL_ASSERT(catch_up->stage == EL_CATCH_UP_UNDER_WAY && batch->training);
    if (el_catch_up_is_learning(catch_up))
        el_backlog_add(&catch_up->backlog, &catch_up->state->run.progress, batch);
    if (++catch_up->steps_done == catch_up->steps) catch_up->stage = EL_CATCH_UP_TO_END;
    el_report_learning(catch_up->reporter, catch_up->group, catch_up->learners,
                       catch_up->state->run.progress.step + 1, catch_up->steps_done);
}

el_status el_catch_up_end(el_catch_up *catch_up, el_error *err)
{
    EL_ASSERT(el_catch_up_is_sending(catch_up));
    el_state *state = catch_up->state;
    el_transfer *transfer = &catch_up->transfer;
    /* Cargo has been followed by a vote. */
    if (transfer->sent < transfer->layout.total_bytes) EL_TRY(el_transfer_finish(transfer, err));
    if (transfer->is_needed) {
        EL_TRY(el_state_adopt_tensors(state, &transfer->layout, transfer->landing.places,
                                      catch_up->changes, err));
        el_backlog_begin_replay(&catch_up->backlog);
    }
    close_transfer(catch_up);
    if (state->replicas == EL_REPLICAS_EQUAL) state->replicas = EL_REPLICAS_UNCHECKED;
    catch_up->stage = EL_CATCH_UP_REPLAYING;
    return EL_OK;
}

bool el_catch_up_replay(el_catch_up *catch_up)
{
    el_state *state = catch_up->state;
    if (el_backlog_offer(&catch_up->backlog)) {
        (void)el_fault_point(EL_POINT_REPLAYING);
        return true;
    }
    el_backlog_close(&catch_up->backlog);
    /* Clearing brings the accumulator's pages back, while nobody waits for this rank. */
    state->train_sums->needs_clearing = true;
    state->held = true;
    el_report_restored(catch_up->reporter, catch_up->group, state->run.progress.step, "peer");
    el_report_holding(catch_up->reporter, catch_up->group, state->run.progress.step);
    return false;
}
