#include "trainer/core/save/rollback.h"

#include <stdlib.h>

#include "common/base/log.h"
#include "storage/doubt_note.h"

#define UNMARKED "a restart before the next save may take a spoilt checkpoint for sound: %s"

typedef struct {
    el_store_call call;
    const el_store *store;
    uint64_t rollbacks, from;
} marking;

static void mark(el_store_call *call)
{
    const marking *self = (marking *)call;
    el_error err;
    if (el_doubt_note_put(self->store, self->rollbacks, self->from, &err) != EL_OK)
        el_warn(UNMARKED, err.message);
}

static void destroy_marking(el_store_call *call)
{
    free(call);
}

void el_rollback_mark_spoilt(const el_state *state, const el_store *store, el_store_thread *thread,
                             el_wait wait)
{
    marking *self = malloc(sizeof *self);
    if (!self) {
        el_warn(UNMARKED, "out of memory");
        return;
    }
    *self = (marking){{mark, destroy_marking, .must_run = true},
                      store,
                      el_state_rollbacks(state),
                      state->run.doubt.convicted_from};
    el_error ignored;
    bool done;
    (void)el_store_thread_ask(thread, &self->call, &wait, EL_STORE_PATIENCE_MS, &done, &ignored);
    el_store_thread_release(thread, &self->call);
}

/* A doubt that reaches back beyond the checkpoint stays; el_state_adopt drops any other. So it is
 * with unchecked steps, of which the checkpoint still lists some that have passed since. */
el_status el_rollback_count(const el_run *ours, el_manifest *manifest, el_error *err)
{
    json_t *steps = ours->rollbacks ? json_copy(ours->rollbacks) : json_array();
    if (json_object_set_new(manifest->run, "rollbacks", steps) == 0 &&
        json_array_append_new(steps, json_integer((json_int_t)manifest->step)) == 0 &&
        json_object_set_new(manifest->run, "unchecked", el_unchecked_to_json(&ours->unchecked)) ==
            0 &&
        json_object_set_new(manifest->run, "in_doubt_from",
                            json_integer((json_int_t)ours->doubt.from)) == 0)
        return EL_OK;
    return el_fail_nomem(err, "going back to a checkpoint");
}
