/* The checkpoints' store, in memory: the table of storage/store/store.h, and in place of LMDB the
 * bytes themselves. A disk may be slow, stalled or failing. */
#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"
#include "sim.h"
#include "storage/catalog.h"

typedef struct object {
    char path[2]; /* as a local file; first, so that the path leads back to the object */
    struct object *next;
    char name[32];
    char *text; /* a manifest's */
    size_t begin, end;
    uint8_t bytes[sizeof(sim_weights)]; /* a shard's range of the state */
    uint64_t salt;                      /* for LMDB's freedom to write equal values differently */
} object;

#define OBJECT_PATH "\1"

struct sim_checkpoint {
    sim_checkpoint *next;
    el_checkpoint_name name;
    uint64_t step;
    bool published, removed;
    size_t shard_count; /* once it is published */
    object *objects;
};

static sim_checkpoint *find(const sim_disk *disk, const char *name, bool published)
{
    sim_checkpoint *c = disk->checkpoints;
    while (c && (c->removed || c->published != published || !el_same(c->name.text, name)))
        c = c->next;
    return c;
}

static sim_checkpoint *find_either(const sim_disk *disk, const char *name)
{
    sim_checkpoint *c = find(disk, name, true);
    return c ? c : find(disk, name, false);
}

static object *find_object(const sim_checkpoint *c, const char *name)
{
    object *o = c ? c->objects : NULL;
    while (o && !el_same(o->name, name))
        o = o->next;
    return o;
}

/* From any disk. */
static const object *find_copy(const char *checkpoint, const char *name, bool even_removed)
{
    for (const sim_disk *disk = sim.disks; disk < sim.disks + sim.node_count; disk++)
        for (const sim_checkpoint *c = disk->checkpoints; c; c = c->next)
            if ((even_removed || !c->removed) && el_same(c->name.text, checkpoint) &&
                find_object(c, name))
                return find_object(c, name);
    return NULL;
}

bool sim_can_restore(uint64_t step)
{
    for (const sim_disk *disk = sim.disks; disk < sim.disks + sim.node_count; disk++) {
        for (const sim_checkpoint *c = disk->checkpoints; c; c = c->next) {
            bool whole = c->published && !c->removed && c->step >= step;
            for (size_t i = 0; whole && i < c->shard_count; i++)
                whole = find_copy(c->name.text, el_shard_named(i, c->shard_count).file, false);
            if (whole) return true;
        }
    }
    return false;
}

static el_digest hash_of(const object *o)
{
    uint64_t words[SIM_WORDS + 1] = {[SIM_WORDS] = o->salt};
    memcpy(words, o->bytes, sizeof o->bytes);
    return el_hash(words, sizeof words);
}

static uint64_t length_of(const object *o)
{
    return o->text ? strlen(o->text) : 1 + o->end - o->begin;
}

/* Every call begins here, and takes up to `most_us`. */
static el_status reach(const el_store *store, uint64_t most_us, el_error *err)
{
    sim_disk *disk = store->context;
    if (sim_fiber_self() == sim.self->main) sim_fail("the training thread calls the store");
    if (sim.now_us < disk->until_us[DISK_SLOW]) {
        sim_landed(FAULT_STORE_SLOW, sim.self->node->name);
        most_us += 400 * MS;
    }
    if (most_us > 0) sim_sleep(sim_below(most_us));
    if (sim.now_us < disk->until_us[DISK_STALLED])
        sim_landed(FAULT_STORE_STALLED, sim.self->node->name);
    while (sim.now_us < disk->until_us[DISK_STALLED])
        sim_block(disk->until_us[DISK_STALLED]);
    if (sim.now_us >= disk->until_us[DISK_FAILING]) return EL_OK;
    sim_landed(FAULT_STORE_FAILING, sim.self->node->name);
    sim.store_failed = true;
    if (sim.self->generation) sim.self->generation->store_failed = true;
    return el_fail(err, EL_IO, SIM_STORE_ERROR);
}

static void drop_object(sim_checkpoint *c, const char *name)
{
    for (object **link = &c->objects; *link; link = &(*link)->next) {
        if (!el_same((*link)->name, name)) continue;
        *link = (*link)->next;
        return;
    }
}

static object *create_object(const char *name)
{
    object *o = sim_allocate(sizeof *o);
    el_copy(o->path, sizeof o->path, OBJECT_PATH);
    el_copy(o->name, sizeof o->name, name);
    return o;
}

static void add_object(sim_checkpoint *c, object *o)
{
    drop_object(c, o->name);
    o->next = c->objects;
    c->objects = o;
}

/* The top of the store is a checkpoint without a name. */
static sim_checkpoint *find_or_add(sim_disk *disk, const char *name)
{
    sim_checkpoint *c = find_either(disk, name);
    if (c) return c;
    c = sim_allocate(sizeof *c);
    EL_ASSERT(!*name || el_checkpoint_name_parse(name, &c->name, &c->step));
    c->next = disk->checkpoints;
    return disk->checkpoints = c;
}

static el_status put(const el_store *store, const el_store_key *key, const el_file_callback *writer,
                     const atomic_bool *cancelled, el_error *err)
{
    if (el_same(key->file, EL_DAMAGE_NOTE_FILE)) sim_fail("a sound checkpoint is called damaged");
    object *o = create_object(key->file);
    if (writer) {
        EL_TRY(writer->run(writer->user, &(el_local_file){o->path, o->name}, err));
        (void)el_fault_point(EL_POINT_SAVE_WRITING);
    }
    EL_TRY(reach(store, writer ? 20 * MS : MS, err));
    if (cancelled && *cancelled) return el_fail(err, EL_PEER_LOST, "the put was cancelled");
    add_object(find_or_add(store->context, key->checkpoint), o);
    return EL_OK;
}

/* The manifest must vouch for files that are there, and they must add up to the reference. A copy
 * on another disk was durable, but may have been pruned while this publisher was held up. */
static void check_published(sim_checkpoint *c, const el_manifest *manifest)
{
    sim_weights weights;
    memset(&weights, 0xff, sizeof weights);
    for (size_t i = 0; i < manifest->shard_count; i++) {
        const el_shard_info *info = &manifest->shards[i];
        const object *o = info->elsewhere ? find_copy(c->name.text, info->file, true)
                                          : find_object(c, info->file);
        if (!o || (info->elsewhere && sim.replicas == 0))
            sim_fail("step %" PRIu64 " is published without shard %zu", c->step, i);
        if (!info->elsewhere &&
            (info->bytes != length_of(o) || !el_same(info->hash.text, hash_of(o).text)))
            sim_fail("step %" PRIu64 " is published with a wrong record of shard %zu", c->step, i);
        memcpy((uint8_t *)&weights + o->begin, o->bytes, o->end - o->begin);
    }
    sim_check_weights(&weights, c->step, "a checkpoint");
}

static el_status publish(const el_store *store, const char *name, const char *text, el_error *err)
{
    (void)el_fault_point(EL_POINT_SAVE_PUBLISHING);
    EL_TRY(reach(store, 10 * MS, err));
    if (find(store->context, name, true)) return EL_OK;
    sim_checkpoint *c = find(store->context, name, false);
    if (!c) return el_fail(err, EL_IO, "%s was removed before it was complete", name);
    object *o = create_object(EL_MANIFEST_FILE);
    o->text = sim_allocate(strlen(text) + 1);
    memcpy(o->text, text, strlen(text));
    add_object(c, o);
    c->published = true;

    el_manifest manifest;
    if (el_manifest_decode(text, &manifest, err) != EL_OK) sim_fail("%s", err->message);
    c->shard_count = manifest.shard_count;
    sim_tell("publishes step %" PRIu64 ", in %zu shard%s", c->step, c->shard_count,
             el_plural(c->shard_count));
    check_published(c, &manifest);
    sim.totals->checkpoints++;
    sim_disk *disk = store->context;
    disk->has_published = true;
    disk->has_end |= json_is_true(json_object_get(manifest.run, "finished"));
    sim.finished |= disk->has_end;
    el_manifest_deinit(&manifest);
    sim_script_pass("save-published");
    sim_sleep(sim_below(5 * MS));
    return EL_OK;
}

static el_status get(const el_store *store, const el_store_key *key, const el_file_callback *reader,
                     uint64_t *out_bytes, el_error *err)
{
    if (reader) sim_script_pass("store-reading");
    EL_TRY(reach(store, reader ? 2 * MS : 0, err));
    const sim_checkpoint *c = find_either(store->context, key->checkpoint);
    object *o = key->file ? find_object(c, key->file) : NULL;
    if (key->file ? !o : !c || !c->published) return el_fail(err, EL_DAMAGED, "it is missing");
    *out_bytes = o ? length_of(o) : 0;
    return reader && o ? reader->run(reader->user, &(el_local_file){o->path, o->name}, err) : EL_OK;
}

static el_status list(const el_store *store, el_store_listing *out, el_error *err)
{
    EL_TRY(reach(store, 2 * MS, err));
    *out = (el_store_listing){0};
    for (const sim_checkpoint *c = ((sim_disk *)store->context)->checkpoints; c; c = c->next)
        if (!c->removed && *c->name.text)
            EL_TRY(el_store_listing_add(
                out, &(el_store_entry){c->name, c->step, c->published, false, false}, err));
    return EL_OK;
}

static el_status remove_key(const el_store *store, const el_store_key *key, el_error *err)
{
    EL_TRY(reach(store, 2 * MS, err));
    sim_checkpoint *c = key->file ? find_either(store->context, key->checkpoint)
                                  : find(store->context, key->checkpoint, !key->unpublished);
    if (c && key->file) drop_object(c, key->file);
    if (!c || key->file) return EL_OK;
    c->removed = true;
    sim_tell("removes %sstep %" PRIu64, c->published ? "" : "the unpublished ", c->step);
    sim_check_pruned();
    (void)el_fault_point(EL_POINT_SAVE_PRUNING);
    return EL_OK;
}

FAKE(el_status, el_work_dir_store, (const char *work_dir, el_store *out, el_error *err))
{
    static const el_store_ops ops = {put, publish, get, list, remove_key};
    *out = (el_store){&ops, {"store"}, sim.self->node->disk};
    return EL_OK;
}

static object *object_at(const char *path)
{
    if (!el_same(path, OBJECT_PATH)) sim_fail("the file %s is used", path);
    return (object *)path;
}

FAKE(el_status, el_read_file,
     (const char *path, size_t limit_bytes, el_status blame, char **out, size_t *out_bytes,
      el_error *err))
{
    *out = strdup(object_at(path)->text);
    EL_ASSERT(*out);
    *out_bytes = strlen(*out);
    return EL_OK;
}

FAKE(size_t, el_spare_memory_bytes, (void))
{
    return sim.now_us < sim.self->node->short_until_us ? 0 : SIZE_MAX;
}

FAKE(el_status, el_shard_file_write,
     (const el_local_file *file, const el_shard *shard, el_byte_source source,
      const atomic_bool *cancelled, el_error *err))
{
    object *o = object_at(file->path);
    el_layout_share(shard->layout, shard->index, shard->count, &o->begin, &o->end);
    EL_ASSERT(o->end <= sizeof o->bytes);
    if (el_layout_payload_bytes(shard->layout, o->begin, o->end) > 0)
        EL_TRY(source.read(source.user, o->begin, o->end, o->bytes, err));
    o->salt = sim.unequal_copies ? (uint64_t)sim.self->pid : 0;
    return EL_OK;
}

FAKE(el_status, el_shard_file_hash,
     (const el_local_file *file, const atomic_bool *cancelled, uint64_t *out_bytes,
      el_digest *out_hash, el_error *err))
{
    *out_bytes = length_of(object_at(file->path));
    *out_hash = hash_of(object_at(file->path));
    return EL_OK;
}

FAKE(el_status, el_shard_file_read,
     (const el_local_file *file, const el_shard *shard, uint8_t *state, el_error *err))
{
    const object *o = object_at(file->path);
    memcpy(state + o->begin, o->bytes, o->end - o->begin);
    return EL_OK;
}

/* Shards are cut at multiples of 64 bytes, which would leave the whole of this state to one. */
FAKE(void, el_layout_share,
     (const el_layout *layout, size_t index, size_t count, size_t *begin, size_t *end))
{
    *begin = layout->total_bytes * index / count;
    *end = layout->total_bytes * (index + 1) / count;
}
