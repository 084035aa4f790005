#include "agent/supervise/relaunch_protocol.h"

#include "common/base/text.h"

enum { COMMAND, CLEARED, STORE_PORT, FAILED_GENERATION, FAILED_US, KILLED, NOTE_COUNT };
_Static_assert((int)NOTE_COUNT <= EL_NOTE_LIMIT, "the notes must fit in a node's key");

el_relaunch_notes el_relaunch_read_notes(const el_node *node)
{
    const int64_t *notes = node->notes;
    return (el_relaunch_notes){
        .command = notes[COMMAND],
        .cleared = notes[CLEARED],
        .store_port = (uint16_t)notes[STORE_PORT],
        .failure = {notes[FAILED_GENERATION], notes[FAILED_US], notes[KILLED] != 0}};
}

void el_relaunch_write_notes(el_node *node, const el_relaunch_notes *notes)
{
    node->notes[COMMAND] = notes->command;
    node->notes[CLEARED] = notes->cleared;
    node->notes[STORE_PORT] = notes->store_port;
    node->notes[FAILED_GENERATION] = notes->failure.generation;
    node->notes[FAILED_US] = notes->failure.time_us;
    node->notes[KILLED] = notes->failure.killed;
    node->version++;
}

/* NULL if the seat's agent has gone, even if another has its name. */
static const el_node *holder_of(const el_view *view, const el_seat *seat)
{
    const el_node *node = el_view_node(view, seat->node);
    return node && node->worker_count > 0 && node->workers[0].worker == seat->worker ? node : NULL;
}

bool el_relaunch_runs(const el_view *view, el_token command)
{
    for (size_t rank = 0; rank < view->generation.world; rank++) {
        const el_node *node = holder_of(view, &view->generation.seats[rank]);
        if (node && node->notes[COMMAND] == command) return true;
    }
    return false;
}

el_relaunch_survey el_relaunch_look(const el_view *view)
{
    const el_generation *generation = &view->generation;
    bool trains = generation->world > 0 && !generation->waiting;
    el_relaunch_survey survey = {.cleared = trains, .finished = trains, .stalled = trains};
    for (size_t rank = 0; trains && rank < generation->world; rank++) {
        const el_seat *seat = &generation->seats[rank];
        if (rank > 0 && el_same(seat->node, seat[-1].node)) continue;
        const el_node *node = holder_of(view, seat);
        bool cleared = node && node->notes[CLEARED] == generation->token;
        bool finished = cleared && node->finished == generation->token;
        if (rank == 0) survey.first = node;
        if (node && !cleared) survey.awaited = node;
        survey.cleared &= cleared;
        survey.finished &= finished;
        survey.stalled &= finished || (cleared && node->stalled);
    }
    return survey;
}

bool el_failure_precedes(const el_failure *a, const el_failure *b)
{
    return a->killed != b->killed ? a->killed : a->time_us < b->time_us;
}

bool el_relaunch_has_failed(const el_view *view, int64_t generation)
{
    for (size_t i = 0; i < view->node_count; i++)
        if (view->nodes[i].notes[FAILED_GENERATION] == generation) return true;
    return false;
}

bool el_relaunch_is_to_blame(const el_view *view, const el_node *self)
{
    el_failure ours = el_relaunch_read_notes(self).failure;
    for (size_t i = 0; i < view->node_count; i++) {
        el_failure theirs = el_relaunch_read_notes(&view->nodes[i]).failure;
        if (view->nodes[i].instance == self->instance) continue;
        /* A later failure has overwritten one that may have come first. */
        if (theirs.generation > ours.generation) return false;
        if (theirs.generation == ours.generation && el_failure_precedes(&theirs, &ours))
            return false;
    }
    return true;
}
