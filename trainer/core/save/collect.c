/* Puts a checkpoint together from the parts on the nodes' disks. Each node's first rank reads its
 * folder; the group settles on one checkpoint at a time, and on one reader for each shard. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/machine.h"
#include "common/base/text.h"
#include "storage/part.h"
#include "trainer/comm/tree.h"
#include "trainer/core/job.h"
#include "trainer/core/save/spread.h"

typedef struct {
    elastic_job *job;
    el_links *links;
    el_wait wait;
    bool reads;         /* this rank reads its node's folder */
    el_catalog catalog; /* what it has yet to propose */
    el_collection *out;
} search;

/* A foreign copy is intact, but another version of LMDB wrote it. */
typedef enum { COPY_NONE, COPY_FOREIGN, COPY_UNREAD, COPY_READ } copy_state;

/* The work on one checkpoint. */
typedef struct {
    uint64_t step;
    el_path path;
    el_part part;
    el_manifest whole;
    copy_state *copies; /* this rank's, by shard */
    uint64_t *bids;     /* the winning one for each shard */
    uint8_t *bytes;
    el_error foreign; /* about one of this rank's foreign copies */
} attempt;

static el_status maximum(search *s, uint64_t *values, size_t count, el_error *err)
{
    return el_tree_reduce(s->links, EL_TREE_MAX, values, count, &s->wait, err);
}

static bool is_evaluated(const search *s, const el_catalog_entry *entry)
{
    el_path path;
    el_manifest manifest;
    el_error ignored;
    if (el_catalog_path(&path, s->job->work_dir.text, entry->name, &ignored) != EL_OK ||
        el_manifest_read(path.text, &manifest, &ignored) != EL_OK)
        return false;
    bool evaluated = (uint64_t)el_json_integer(manifest.run, "evaluated_step") == entry->step;
    el_manifest_deinit(&manifest);
    return evaluated;
}

/* Agrees on the newest checkpoint that has not been tried; *any says whether there is one. */
static el_status choose(search *s, uint64_t min_step, attempt *a, bool *any, el_error *err)
{
    const el_catalog_entry *entry = s->catalog.entries;
    bool proposes = s->catalog.count > 0 && entry->step >= min_step;
    uint64_t ours = proposes ? 1 + 2 * entry->step + is_evaluated(s, entry) : 0;
    uint64_t newest = ours;
    EL_TRY(maximum(s, &newest, 1, err));
    *any = newest > 0;
    if (!*any) return EL_OK;
    char *name;
    uint64_t proposer = ours == newest ? s->links->rank + 1 : 0;
    EL_TRY(maximum(s, &proposer, 1, err));
    bool speaks = proposes && proposer == s->links->rank + 1;
    EL_TRY(el_tree_share_text(s->links, speaks ? entry->name : NULL, &name, &s->wait, err));
    a->step = (newest - 1) / 2;
    el_catalog_drop(&s->catalog, name);
    el_status status = el_catalog_path(&a->path, s->job->work_dir.text, name, err);
    free(name);
    return status;
}

/* Leaves `whole` empty if no node has a sound manifest. All stop at one from a later release. */
static el_status share_manifest(search *s, attempt *a, el_error *err)
{
    enum { HOLDER, REFUSER, COUNT };
    uint64_t self = s->links->rank + 1;
    el_error why = {0};
    el_status opened = s->reads ? el_part_open(&a->part, a->path.text, &why) : EL_OK;
    if (opened != EL_OK && opened != EL_INVALID) el_warn("%s", why.message);
    bool sound = a->part.manifest.shard_count > 0 && a->part.manifest.step == a->step;
    uint64_t ranks[COUNT] = {sound ? self : 0, opened == EL_INVALID ? self : 0};
    EL_TRY(maximum(s, ranks, COUNT, err));
    if (!ranks[HOLDER] && !ranks[REFUSER]) return EL_OK;

    char *encoded = NULL;
    char *text;
    if (!ranks[REFUSER] && ranks[HOLDER] == self)
        EL_TRY(el_manifest_encode(&a->part.manifest, &encoded, err));
    el_status status = el_tree_share_text(s->links, ranks[REFUSER] == self ? why.message : encoded,
                                          &text, &s->wait, err);
    free(encoded);
    EL_TRY(status);
    status = ranks[REFUSER] ? el_fail(err, EL_INVALID, "%s", text)
                            : el_manifest_decode(text, &a->whole, err);
    free(text);
    return status;
}

/* The highest bid reads the shard. Bids differ by shard, to spread the work, and end in the rank.
 */
static uint64_t bid(size_t rank, size_t shard)
{
    return ((el_random(rank, shard) >> 32) + 1) * EL_MAX_WORLD + rank;
}

static el_status make_room(attempt *a, el_error *err)
{
    if (!a->bytes) a->bytes = el_allocate_aligned(a->whole.layout.total_bytes);
    return a->bytes ? EL_OK : el_fail_nomem(err, "putting a checkpoint together");
}

/* Returns whether every copy that fell to this rank was good. It bids no more for the others. */
static bool read_won_copies(const search *s, attempt *a)
{
    bool all_good = true;
    for (size_t i = 0; i < a->whole.shard_count; i++) {
        if (a->copies[i] != COPY_UNREAD || a->bids[i] != bid(s->links->rank, i)) continue;
        el_error why;
        el_status status = make_room(a, &why);
        if (status == EL_OK) status = el_part_read(&a->part, &a->whole, i, a->bytes, &why);
        bool good = status == EL_OK;
        if (!good) el_warn("%s", why.message);
        if (status == EL_INVALID) a->foreign = why;
        a->copies[i] = good ? COPY_READ : status == EL_INVALID ? COPY_FOREIGN : COPY_NONE;
        all_good &= good;
    }
    return all_good;
}

/* Goes on until each shard has been read by its highest bidder, or some shard has none. */
static el_status read_shards(search *s, attempt *a, el_shard_list *missing, el_error *err)
{
    size_t count = a->whole.shard_count;
    a->copies = calloc(count, sizeof *a->copies);
    a->bids = calloc(count, sizeof *a->bids);
    if (!a->copies || !a->bids) return el_fail_nomem(err, "putting a checkpoint together");
    for (size_t i = 0; s->reads && i < count; i++)
        a->copies[i] = el_part_offers(&a->part, &a->whole, i) ? COPY_UNREAD : COPY_NONE;
    for (uint64_t again = true; again;) {
        for (size_t i = 0; i < count; i++)
            a->bids[i] = a->copies[i] >= COPY_UNREAD ? bid(s->links->rank, i) : 0;
        EL_TRY(maximum(s, a->bids, count, err));
        for (size_t i = 0; i < count; i++)
            if (a->bids[i] == 0) el_shard_list_add(missing, i);
        if (missing->count > 0) break;
        again = !read_won_copies(s, a);
        EL_TRY(maximum(s, &again, 1, err));
    }
    return EL_OK;
}

/* All stop if a missing shard has a foreign copy: going back would lose a good checkpoint. */
static el_status refuse_foreign(search *s, const attempt *a, el_error *err)
{
    uint64_t self = s->links->rank + 1;
    uint64_t refuser = 0;
    for (size_t i = 0; i < a->whole.shard_count; i++)
        if (a->bids[i] == 0 && a->copies[i] == COPY_FOREIGN) refuser = self;
    EL_TRY(maximum(s, &refuser, 1, err));
    if (!refuser) return EL_OK;
    char *text;
    EL_TRY(el_tree_share_text(s->links, refuser == self ? a->foreign.message : NULL, &text,
                              &s->wait, err));
    el_status status = el_fail(err, EL_INVALID, "%s", text);
    free(text);
    return status;
}

static el_status send_shard(search *s, attempt *a, size_t index, el_error *err)
{
    const el_device *device = s->job->device;
    el_comm *comm = s->job->group.comm;
    void *transit = s->job->group.transit;
    size_t reader = a->bids[index] % EL_MAX_WORLD % s->links->world;
    size_t begin;
    size_t end;
    el_layout_share(&a->whole.layout, index, a->whole.shard_count, &begin, &end);
    for (size_t at = begin; reader != 0 && at < end; at += EL_TRANSIT_BYTES) {
        size_t bytes = EL_MIN(end - at, EL_TRANSIT_BYTES);
        if (s->links->rank == reader)
            EL_TRY(device->copy(device, transit, a->bytes + at, bytes, err));
        EL_TRY(comm->ops->broadcast_start(comm, transit, bytes, reader, err));
        EL_TRY(el_comm_finish(comm, &s->wait, err));
        if (s->links->rank == 0) EL_TRY(device->copy(device, a->bytes + at, transit, bytes, err));
    }
    return EL_OK;
}

static el_status send_shards(search *s, attempt *a, el_error *err)
{
    if (s->links->rank == 0) EL_TRY(make_room(a, err));
    for (size_t i = 0; i < a->whole.shard_count; i++)
        EL_TRY(send_shard(s, a, i, err));
    /* As with a sum, the bytes count only once every rank has finished. */
    uint64_t nothing = 0;
    return maximum(s, &nothing, 1, err);
}

static void hand_over(attempt *a, el_collection *out)
{
    el_manifest_deinit(&out->manifest);
    out->manifest = a->whole;
    out->path = a->path;
    a->whole = (el_manifest){0};
}

static void pass_over(search *s, attempt *a, const el_shard_list *missing)
{
    char why[sizeof missing->text + 80] = "no node has a sound manifest";
    if (missing->count > 0)
        el_format(why, sizeof why, "no node has a good copy of shard%s %s of %zu",
                  el_plural(missing->count), missing->text, a->whole.shard_count);
    if (s->reads) el_warn("passing over the checkpoint of step %" PRIu64 ": %s", a->step, why);
    el_append(s->out->missing, sizeof s->out->missing, "\n%s: %s", el_path_name(a->path.text), why);
    bool is_spread = false;
    for (size_t i = 0; i < a->whole.shard_count; i++)
        is_spread |= a->whole.shards[i].elsewhere;
    if (is_spread && s->out->manifest.shard_count == 0) hand_over(a, s->out);
}

static el_status try_checkpoint(search *s, attempt *a, el_error *err)
{
    el_shard_list missing = {0};
    EL_TRY(share_manifest(s, a, err));
    if (a->whole.shard_count > 0) EL_TRY(read_shards(s, a, &missing, err));
    if (missing.count > 0) EL_TRY(refuse_foreign(s, a, err));
    if (a->whole.shard_count == 0 || missing.count > 0) {
        pass_over(s, a, &missing);
        return EL_OK;
    }
    EL_TRY(send_shards(s, a, err));
    hand_over(a, s->out);
    s->out->found = true;
    if (s->links->rank != 0) return EL_OK;
    s->out->bytes = a->bytes;
    a->bytes = NULL;
    return EL_OK;
}

el_status el_collect(elastic_job *job, uint64_t min_step, el_collection *out, el_error *err)
{
    el_links *links = &job->group.links;
    search s = {.job = job,
                .links = links,
                .wait = el_group_wait(&job->group, "the other nodes to read their checkpoints"),
                .reads = el_spread_leads_node(&job->group.generation, links->rank),
                .out = out};
    el_status status = s.reads ? el_catalog_list(job->work_dir.text, &s.catalog, err) : EL_OK;
    if (status != EL_OK && min_step > 0) {
        el_warn("%s; going on without this node's checkpoints", err->message);
        status = EL_OK;
    }
    for (bool any = true; status == EL_OK && any && !out->found;) {
        attempt a = {0};
        status = choose(&s, min_step, &a, &any, err);
        if (status == EL_OK && any) status = try_checkpoint(&s, &a, err);
        el_part_close(&a.part);
        el_manifest_deinit(&a.whole);
        free(a.copies);
        free(a.bids);
        free(a.bytes);
    }
    el_catalog_deinit(&s.catalog);
    return status;
}

void el_collection_deinit(el_collection *collection)
{
    el_manifest_deinit(&collection->manifest);
    free(collection->bytes);
    collection->bytes = NULL;
}
