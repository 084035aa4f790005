#include "trainer/core/save/reading.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/machine.h"
#include "storage/doubt_note.h"

void el_load_attempt_deinit(el_load_attempt *attempt)
{
    el_local_shards_close(&attempt->local);
    el_manifest_deinit(&attempt->whole);
    free(attempt->copies);
    free(attempt->bytes);
    *attempt = (el_load_attempt){0};
}

el_status el_load_attempt_make_room(el_load_attempt *attempt, el_error *err)
{
    size_t bytes = attempt->whole.layout.total_bytes;
    if (!attempt->bytes) attempt->bytes = el_allocate_aligned(bytes);
    if (attempt->bytes) return EL_OK;
    return el_fail(err, EL_NOMEM, "out of memory while loading the %zu bytes of %s", bytes,
                   attempt->name.text);
}

static void destroy(el_store_call *call)
{
    el_reading *self = (el_reading *)call;
    el_load_attempt_deinit(&self->attempt);
    el_catalog_deinit(&self->catalog);
    free(self);
}

el_reading *el_reading_create(const el_store *store, uint64_t min_order, uint64_t max_order,
                              bool is_only_store)
{
    el_reading *self = calloc(1, sizeof *self);
    if (!self) return NULL;
    self->call.destroy = destroy;
    self->store = store;
    self->min_order = min_order;
    self->max_order = max_order > 0 ? max_order : UINT64_MAX;
    self->is_only_store = is_only_store;
    return self;
}

/* Whether the attempt's checkpoint has been pruned since it was listed, which explains any failure
 * to read it, and means that there is a newer one. */
static bool is_overtaken(const el_reading *self)
{
    const char *name = self->attempt.name.text;
    return el_catalog_find(&self->catalog, name) && el_store_lacks(self->store, name, NULL);
}

static void note_trouble(el_reading *self, const el_error *why)
{
    el_load_attempt *attempt = &self->attempt;
    if (is_overtaken(self)) return;
    self->unreadable |= !self->is_only_store && why->status == EL_IO;
    if (why->status == EL_INVALID)
        attempt->refusal = *why;
    else if (!self->is_only_store)
        el_warn("%s", why->message);
    else if (why->status == EL_DAMAGED)
        attempt->damage = *why;
    else
        self->failure = *why;
}

static el_status list(el_reading *self, el_error *err)
{
    if (self->listings++ == EL_LISTING_LIMIT)
        return el_fail(err, EL_IO, "the checkpoints in %s are pruned faster than they load",
                       self->store->location.text);
    el_catalog *catalog = &self->catalog;
    el_catalog_deinit(catalog);
    self->passed_over = 0;
    EL_TRY(el_catalog_list(self->store, catalog, err));
    /* A group with nothing else to go on tries the damaged ones again, as they may be mended. */
    size_t kept = 0;
    for (size_t i = 0; i < catalog->count; i++) {
        const el_catalog_entry *entry = &catalog->entries[i];
        if (entry->order >= self->min_order && entry->order <= self->max_order &&
            (!entry->damaged || self->min_order == 0))
            catalog->entries[kept++] = *entry;
    }
    catalog->count = kept;
    return EL_OK;
}

static void pass_over(el_reading *self)
{
    const el_load_attempt *attempt = &self->attempt;
    const char *name = attempt->name.text;
    bool damaged = attempt->damage.status != EL_OK;
    el_warn("passing over the checkpoint of step %" PRIu64 ": %s", el_order_step(attempt->order),
            damaged ? attempt->damage.message : attempt->verdict);
    if (damaged && !el_has_remote_shards(self->store, name))
        el_catalog_note_damage(self->store, name, attempt->damage.message);
    el_catalog_drop(&self->catalog, name);
    self->passed_over++;
}

void el_reading_propose(el_store_call *reading)
{
    el_reading *self = (el_reading *)reading;
    self->proposal = 0;
    if (self->listings > 0 && !is_overtaken(self))
        pass_over(self);
    else if (list(self, &self->failure) != EL_OK)
        return;
    if (self->catalog.count == 0) return;
    const el_catalog_entry *newest = self->catalog.entries;
    int64_t tie_break =
        self->is_only_store ? 0 : el_catalog_tie_break(self->store, newest->name.text);
    self->proposal = 1 + EL_TIE_BREAKS * newest->order + (uint64_t)tie_break;
}

void el_reading_open(el_store_call *reading)
{
    el_reading *self = (el_reading *)reading;
    el_load_attempt *attempt = &self->attempt;
    el_local_shards *local = &attempt->local;
    const el_catalog_entry entry = {.name = attempt->name, .step = el_order_step(attempt->order)};
    el_error why;
    el_status status = el_local_shards_open(local, self->store, &attempt->name, &why);
    if (status == EL_OK && local->manifest.shard_count > 0)
        status = el_catalog_check_name(self->store, &entry, &local->manifest, &why);
    const el_catalog_entry *listed = el_catalog_find(&self->catalog, attempt->name.text);
    if (status == EL_OK && listed && listed->doubted)
        status = el_doubt_note_get(self->store, attempt->name.text, &attempt->in_doubt_from, &why);
    if (status == EL_OK) return;
    el_manifest_deinit(&local->manifest);
    note_trouble(self, &why);
}

/* Only once the files bear the manifest out is its size fit to be allocated. */
static el_status check_whole(const el_reading *self, el_error *err)
{
    const el_load_attempt *attempt = &self->attempt;
    const char *name = attempt->name.text;
    EL_TRY(el_refuse_remote_shards(self->store, name, &attempt->whole, err));
    for (size_t i = 0; i < attempt->whole.shard_count; i++)
        EL_TRY(el_shard_check_length(self->store, name, &attempt->whole.shards[i], err));
    return EL_OK;
}

void el_reading_offer(el_store_call *reading)
{
    el_reading *self = (el_reading *)reading;
    el_load_attempt *attempt = &self->attempt;
    el_error why;
    if (self->is_only_store && check_whole(self, &why) != EL_OK) {
        note_trouble(self, &why);
        return;
    }
    for (size_t i = 0; i < attempt->whole.shard_count; i++)
        if (el_local_shards_offer(&attempt->local, &attempt->whole, i))
            attempt->copies[i] = EL_COPY_UNREAD;
}

void el_reading_read(el_store_call *reading)
{
    el_reading *self = (el_reading *)reading;
    el_load_attempt *attempt = &self->attempt;
    for (size_t i = 0; i < attempt->whole.shard_count; i++) {
        if (attempt->copies[i] != EL_COPY_CHOSEN) continue;
        el_error why;
        el_status status = el_load_attempt_make_room(attempt, &why);
        if (status == EL_OK)
            status = el_local_shards_get(&attempt->local, &attempt->whole, i, attempt->bytes, &why);
        attempt->copies[i] = status == EL_OK ? EL_COPY_READ : EL_COPY_NONE;
        if (status == EL_OK) continue;
        if (status == EL_INVALID) attempt->copies[i] = EL_COPY_FOREIGN;
        note_trouble(self, &why);
        if (self->is_only_store) return;
    }
    const el_catalog_entry *entry = el_catalog_find(&self->catalog, attempt->name.text);
    if (self->is_only_store && entry && entry->damaged)
        el_catalog_note_damage(self->store, attempt->name.text, NULL);
}
