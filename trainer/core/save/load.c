#include "trainer/core/save/load.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "storage/doubt_note.h"
#include "trainer/core/save/reading.h"

/* For a group that has a state, and knows of a newer checkpoint. */
enum { NEWER_PATIENCE_MS = 600000 };

typedef struct {
    const el_load_request *request;
    el_links *links;
    el_wait wait;
    bool reads;          /* until this rank gives its store up */
    el_reading *reading; /* the thread's, for good, once `gave_up` is set */
    bool gave_up;        /* this rank has, or after `agree` any has */
    uint64_t *bids;      /* the winning one for each shard */
    el_loaded *out;
} search;

/* A worker outside a group takes no vote, so these two keep it from the tree's fault point. */

static el_status maximum(search *s, uint64_t *values, size_t count, el_error *err)
{
    if (!s->request->group) return EL_OK;
    return el_tree_reduce(s->links, EL_TREE_MAX, values, count, &s->wait, err);
}

static el_status share_text(search *s, const char *text, char **out, el_error *err)
{
    if (s->request->group) return el_tree_share_text(s->links, text, out, &s->wait, err);
    *out = strdup(text ? text : "");
    return *out ? EL_OK : el_fail_nomem(err, "looking for a checkpoint");
}

static uint64_t patience_ms(const search *s)
{
    if (!s->request->has_fallback) return EL_NEVER;
    return s->out->known_order >= s->request->min_order ? NEWER_PATIENCE_MS : EL_STORE_PATIENCE_MS;
}

/* Has the thread run one step of reading.h, if this rank reads. `agree` must come next. */
static el_status ask(search *s, void (*run)(el_store_call *), el_error *err)
{
    const el_load_request *request = s->request;
    if (!s->reads) return EL_OK;
    bool done;
    s->reading->call.run = run;
    EL_TRY(el_store_thread_ask(request->thread, &s->reading->call, &s->wait, patience_ms(s), &done,
                               err));
    if (done && s->reading->failure.status == EL_OK) return EL_OK;
    if (done)
        *err = s->reading->failure;
    else
        el_error_set(err, EL_IO, "%s does not answer", request->store->location.text);
    if (!request->has_fallback) return err->status;
    el_warn("%s; going on %s", err->message,
            request->is_only_store ? "with the state in memory"
                                   : "without this node's checkpoints");
    s->reads = false;
    s->gave_up = true;
    return EL_OK;
}

/* A max-reduction whose first value is kept for `gave_up`. */
static el_status agree(search *s, uint64_t *values, size_t count, el_error *err)
{
    values[0] = s->gave_up;
    EL_TRY(maximum(s, values, count, err));
    s->gave_up = values[0];
    return EL_OK;
}

/* Fails on every rank, in the words of the one that has a `refusal`. */
static el_status refuse(search *s, const el_error *refusal, el_error *err)
{
    char *text;
    EL_TRY(share_text(s, refusal ? refusal->message : NULL, &text, err));
    el_error_set(err, EL_INVALID, "%s", text);
    free(text);
    return EL_INVALID;
}

/* Begins an attempt at the newest checkpoint that has not been tried, if there is *any. */
static el_status choose(search *s, bool *any, el_error *err)
{
    enum { NEWEST = 1, PASSED_OVER, UNREADABLE, COUNT };
    EL_TRY(ask(s, el_reading_propose, err));
    el_reading *reading = s->reading;
    uint64_t values[COUNT] = {[NEWEST] = s->gave_up ? 0 : reading->proposal,
                              [PASSED_OVER] = s->gave_up ? 0 : reading->passed_over,
                              [UNREADABLE] = !s->gave_up && reading->unreadable};
    EL_TRY(agree(s, values, COUNT, err));
    s->out->passed_over = values[PASSED_OVER] > 0;
    s->out->unreadable = s->out->passed_over && values[UNREADABLE];
    *any = !s->gave_up && values[NEWEST] > 0;
    if (!*any) return EL_OK;

    uint64_t self = s->links->rank + 1;
    uint64_t proposer = reading->proposal == values[NEWEST] ? self : 0;
    EL_TRY(maximum(s, &proposer, 1, err));
    char *name;
    bool speaks = proposer == self && reading->catalog.count > 0;
    EL_TRY(share_text(s, speaks ? reading->catalog.entries->name.text : NULL, &name, err));
    el_load_attempt_deinit(&reading->attempt);
    bool valid = el_checkpoint_name_parse(name, &reading->attempt.name, &reading->attempt.order);
    free(name);
    if (!valid) return el_fail(err, EL_PEER_LOST, "a peer proposed no checkpoint's name");
    s->out->known_order = EL_MAX(s->out->known_order, reading->attempt.order);
    return EL_OK;
}

/* Leaves `whole` empty if no store has a sound manifest. */
static el_status share_manifest(search *s, el_load_attempt *a, el_error *err)
{
    enum { HOLDER = 1, REFUSER, NOT_DOUBTED, COUNT };
    EL_TRY(ask(s, el_reading_open, err));
    uint64_t self = s->links->rank + 1;
    uint64_t ranks[COUNT] = {[HOLDER] = !s->gave_up && a->local.manifest.shard_count > 0 ? self : 0,
                             [REFUSER] = !s->gave_up && a->refusal.status != EL_OK ? self : 0};
    /* The maximum of the negatives gives the earliest step, and 0 stays 0. */
    if (!s->gave_up) ranks[NOT_DOUBTED] = -a->in_doubt_from;
    EL_TRY(agree(s, ranks, COUNT, err));
    if (s->gave_up) return EL_OK;
    if (ranks[REFUSER]) return refuse(s, ranks[REFUSER] == self ? &a->refusal : NULL, err);
    if (!ranks[HOLDER]) return EL_OK;

    char *encoded = NULL;
    char *text;
    if (ranks[HOLDER] == self) EL_TRY(el_manifest_encode(&a->local.manifest, &encoded, err));
    el_status status = share_text(s, encoded, &text, err);
    free(encoded);
    EL_TRY(status);
    status = el_manifest_decode(text, &a->whole, err);
    free(text);
    EL_TRY(status);
    return el_doubt_note_apply(&a->whole, -ranks[NOT_DOUBTED], err);
}

/* The highest bid reads the shard. Bids differ by shard, to spread the work, and end in the rank.
 */
static uint64_t bid(size_t rank, size_t shard)
{
    return ((el_random(rank, shard) >> 32) + 1) * EL_MAX_WORLD + rank;
}

/* Chooses a reader for each shard, and lists those that have none. *unread says whether any rank
 * has something left to read. */
static el_status take_bids(search *s, el_load_attempt *a, size_t count, el_shard_list *missing,
                           bool *unread, el_error *err)
{
    size_t rank = s->links->rank;
    uint64_t *bids = s->bids + 1;
    for (size_t i = 0; i < count; i++)
        bids[i] = !s->gave_up && a->copies[i] >= EL_COPY_UNREAD ? bid(rank, i) : 0;
    EL_TRY(agree(s, s->bids, 1 + count, err));
    if (s->gave_up) return EL_OK;
    uint64_t any_chosen = false;
    for (size_t i = 0; i < count; i++) {
        if (bids[i] == 0) el_shard_list_add(missing, i);
        if (bids[i] != bid(rank, i) || a->copies[i] == EL_COPY_READ) continue;
        a->copies[i] = EL_COPY_CHOSEN;
        any_chosen = true;
    }
    EL_TRY(maximum(s, &any_chosen, 1, err));
    *unread = any_chosen;
    return EL_OK;
}

/* Goes on until each shard has been read by its highest bidder, or some shard has none. A rank bids
 * no more for a copy that has proved bad. */
static el_status read_shards(search *s, el_load_attempt *a, el_shard_list *missing, el_error *err)
{
    size_t count = a->whole.shard_count;
    free(s->bids);
    s->bids = calloc(1 + count, sizeof *s->bids);
    a->copies = calloc(count, sizeof *a->copies);
    if (!a->copies || !s->bids) return el_fail_nomem(err, "putting a checkpoint together");
    EL_TRY(ask(s, el_reading_offer, err));
    for (;;) {
        bool unread = false;
        EL_TRY(take_bids(s, a, count, missing, &unread, err));
        if (!unread || missing->count > 0) return EL_OK;
        EL_TRY(ask(s, el_reading_read, err));
    }
}

static el_status refuse_foreign(search *s, const el_load_attempt *a, el_error *err)
{
    uint64_t self = s->links->rank + 1;
    uint64_t refuser = 0;
    for (size_t i = 0; i < a->whole.shard_count; i++)
        if (s->bids[1 + i] == 0 && a->copies[i] == EL_COPY_FOREIGN && a->refusal.status != EL_OK)
            refuser = self;
    EL_TRY(maximum(s, &refuser, 1, err));
    return refuser ? refuse(s, refuser == self ? &a->refusal : NULL, err) : EL_OK;
}

static el_status send_shard(search *s, el_load_attempt *a, size_t index, size_t reader,
                            el_error *err)
{
    el_group *group = s->request->group;
    const el_device *device = group->options.device;
    size_t begin, end;
    el_layout_share(&a->whole.layout, index, a->whole.shard_count, &begin, &end);
    for (size_t at = begin; at < end; at += EL_TRANSIT_BYTES) {
        size_t bytes = EL_MIN(end - at, EL_TRANSIT_BYTES);
        if (s->links->rank == reader)
            EL_TRY(device->copy(device, group->transit, a->bytes + at, bytes, err));
        EL_TRY(group->comm->ops->broadcast_start(group->comm, group->transit, bytes, reader, err));
        EL_TRY(el_comm_finish(group->comm, &s->wait, err));
        if (s->links->rank == 0)
            EL_TRY(device->copy(device, a->bytes + at, group->transit, bytes, err));
    }
    return EL_OK;
}

static el_status send_shards(search *s, el_load_attempt *a, el_error *err)
{
    if (s->links->rank == 0) EL_TRY(el_load_attempt_make_room(a, err));
    for (size_t i = 0; i < a->whole.shard_count; i++) {
        size_t reader = s->bids[1 + i] % EL_MAX_WORLD % s->links->world;
        if (reader != 0) EL_TRY(send_shard(s, a, i, reader, err));
    }
    /* As with a sum, the bytes count only once every rank has finished. */
    uint64_t nothing = 0;
    return maximum(s, &nothing, 1, err);
}

static void take_manifest(el_load_attempt *a, el_loaded *out)
{
    el_manifest_deinit(&out->manifest);
    out->manifest = a->whole;
    out->name = a->name;
    a->whole = (el_manifest){0};
}

static void pass_over(el_load_attempt *a, const el_shard_list *missing, el_loaded *out)
{
    if (missing->count == 0)
        el_copy(a->verdict, sizeof a->verdict, "no node has a sound manifest");
    else
        el_format(a->verdict, sizeof a->verdict, "no node has a good copy of shard%s %s of %zu",
                  el_plural(missing->count), missing->text, a->whole.shard_count);
    el_append(out->reasons, sizeof out->reasons, "\n%s: %s", a->name.text, a->verdict);
    bool has_remote_shards = false;
    for (size_t i = 0; i < a->whole.shard_count; i++)
        has_remote_shards |= a->whole.shards[i].elsewhere;
    if (has_remote_shards && out->manifest.shard_count == 0) take_manifest(a, out);
}

static el_status try_checkpoint(search *s, el_load_attempt *a, el_error *err)
{
    el_shard_list missing = {0};
    EL_TRY(share_manifest(s, a, err));
    if (!s->gave_up && a->whole.shard_count > 0) EL_TRY(read_shards(s, a, &missing, err));
    if (s->gave_up) return EL_OK;
    if (missing.count > 0) EL_TRY(refuse_foreign(s, a, err));
    if (a->whole.shard_count == 0 || missing.count > 0) {
        pass_over(a, &missing, s->out);
        return EL_OK;
    }
    EL_TRY(send_shards(s, a, err));
    take_manifest(a, s->out);
    s->out->found = true;
    if (s->links->rank != 0) return EL_OK;
    s->out->bytes = a->bytes;
    a->bytes = NULL;
    return EL_OK;
}

static el_status search_stores(search *s, el_error *err)
{
    const el_load_request *request = s->request;
    s->reading = el_reading_create(request->store, request->min_order, request->max_order,
                                   request->is_only_store);
    if (!s->reading) return el_fail_nomem(err, "looking for a checkpoint");
    el_status status = EL_OK;
    for (bool any = true; status == EL_OK && any && !s->out->found && !s->gave_up;) {
        status = choose(s, &any, err);
        if (status == EL_OK && any) status = try_checkpoint(s, &s->reading->attempt, err);
    }
    el_store_thread_release(request->thread, &s->reading->call);
    free(s->bids);
    return status;
}

el_status el_load(const el_load_request *request, el_loaded *out, el_error *err)
{
    *out = (el_loaded){.known_order = request->known_order};
    el_links alone = el_links_init(0, 1);
    for (bool reads = request->reads;;) {
        search s = {.request = request,
                    .links = request->group ? &request->group->links : &alone,
                    .wait = request->wait,
                    .reads = reads,
                    .out = out};
        EL_TRY(search_stores(&s, err));
        out->store_failed |= s.gave_up;
        if (!s.gave_up || request->is_only_store) return EL_OK;
        /* The other stores may make up for that one. Each round has fewer readers than the last. */
        reads = s.reads;
        el_loaded_deinit(out);
        *out = (el_loaded){.known_order = out->known_order, .store_failed = true};
    }
}

void el_loaded_deinit(el_loaded *loaded)
{
    el_manifest_deinit(&loaded->manifest);
    free(loaded->bytes);
    loaded->bytes = NULL;
}
