#include "trainer/core/save/shared_store.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/core/save/writing.h"

#define WAITING_FOR "the other nodes to look at the work folder"

typedef enum { PUT, MISS, FIND, REMOVE } mark_verb;

/* An empty object, under a name that no cache has heard of. */
typedef struct {
    el_store_call call;
    const el_store *store;
    char name[32];
    mark_verb verb;
    bool succeeded;
} mark_call;

static void run(el_store_call *call)
{
    mark_call *self = (mark_call *)call;
    const el_store *store = self->store;
    const el_store_key key = {.checkpoint = "", .file = self->name};
    el_error ignored;
    switch (self->verb) {
    case PUT: self->succeeded = store->ops->put(store, &key, NULL, NULL, &ignored) == EL_OK; break;
    case MISS: self->succeeded = el_stays_missing(store, "", self->name); break;
    case FIND: self->succeeded = el_store_has(store, "", self->name); break;
    case REMOVE: self->succeeded = store->ops->remove(store, &key, &ignored) == EL_OK; break;
    }
}

static void destroy(el_store_call *call)
{
    free(call);
}

/* *succeeded is false also if the store does not answer in time. A removal is not waited for. */
static el_status ask(const el_shared_store_check *check, mark_verb verb, uint64_t mark,
                     bool *succeeded, el_error *err)
{
    mark_call *call = malloc(sizeof *call);
    if (!call) return el_fail_nomem(err, "looking at the work folder");
    *call = (mark_call){{run, destroy, .must_run = verb == REMOVE}, check->store, .verb = verb};
    el_format(call->name, sizeof call->name, EL_MARK_PREFIX "%" PRIx64, mark);
    uint64_t patience_ms = EL_STORE_PATIENCE_MS + (verb == MISS ? EL_APPEAR_PATIENCE_MS : 0);
    el_wait wait = el_group_wait(check->group, WAITING_FOR);
    bool done;
    el_status status = el_store_thread_ask(check->thread, &call->call, &wait,
                                           verb == REMOVE ? 0 : patience_ms, &done, err);
    *succeeded = status == EL_OK && done && call->succeeded;
    el_store_thread_release(check->thread, &call->call);
    return status;
}

static el_status maximum(const el_shared_store_check *check, uint64_t *values, size_t count,
                         el_error *err)
{
    return el_group_reduce(check->group, EL_TREE_MAX, values, count, WAITING_FOR, err);
}

/* `mark` is 0 but on the rank `marker`. */
static el_status probe(const el_shared_store_check *check, size_t marker, uint64_t mark,
                       el_error *err)
{
    const el_links *links = &check->group->links;
    const el_seat *seats = check->group->generation.seats;
    bool marks = links->rank == marker;
    bool is_there = false;
    if (marks) EL_TRY(ask(check, PUT, mark, &is_there, err));
    if (!is_there) mark = 0;
    EL_TRY(maximum(check, &mark, 1, err));
    if (mark == 0) return EL_OK;

    bool missed = false;
    if (!check->holds_state && !el_same(seats[links->rank].node, seats[marker].node))
        EL_TRY(ask(check, MISS, mark, &missed, err));
    uint64_t misser = missed ? links->rank + 1 : 0;
    EL_TRY(maximum(check, &misser, 1, err));
    if (misser == 0) return EL_OK;

    if (marks) EL_TRY(ask(check, FIND, mark, &is_there, err));
    uint64_t stayed = is_there;
    EL_TRY(maximum(check, &stayed, 1, err));
    if (stayed && marks && misser <= links->world)
        el_warn("node %s does not share %s and checkpoint.replicas is not set, so it is refused",
                seats[misser - 1].node, check->work_dir);
    if (!stayed || !missed) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "this node does not share its work folder %s with node %s, so no checkpoint "
                   "could be completed.\nGive every node the same folder on a shared file system, "
                   "or set checkpoint.replicas on all of them (2 survives the loss of one disk).",
                   check->work_dir, seats[marker].node);
}

el_status el_check_shared_store(const el_shared_store_check *check, el_error *err)
{
    enum { NEWCOMER, BEST_CLAIM, COUNT };
    const el_links *links = &check->group->links;
    /* The run's store is that of its first holder, or else the one with the newest checkpoint. */
    const uint64_t holder = UINT64_MAX / EL_MAX_WORLD;
    uint64_t claim = check->holds_state ? holder : EL_MIN(check->newest_step, holder - 1);
    uint64_t values[COUNT] = {!check->holds_state,
                              claim * EL_MAX_WORLD + links->world - 1 - links->rank};
    EL_TRY(maximum(check, values, COUNT, err));
    if (!values[NEWCOMER]) return EL_OK;

    size_t marker = links->world - 1 - values[BEST_CLAIM] % EL_MAX_WORLD % links->world;
    uint64_t mark = links->rank == marker ? (uint64_t)el_token_create() : 0;
    el_status status = probe(check, marker, mark, err);
    bool removed;
    el_error ignored;
    if (mark != 0) (void)ask(check, REMOVE, mark, &removed, &ignored);
    return status;
}
