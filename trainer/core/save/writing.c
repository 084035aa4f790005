#include "trainer/core/save/writing.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/fault_point.h"

#define LOOK_EVERY_SECONDS 0.1

el_status el_writing_init(el_writing *writing, uint64_t order, el_token token,
                          const el_shard_duty *duty, el_error *err)
{
    *writing = (el_writing){.name = el_checkpoint_named(order, token),
                            .order = order,
                            .duty = *duty,
                            .manifest = {.step = el_order_step(order),
                                         .shards = calloc(duty->shards, sizeof(el_shard_info)),
                                         .shard_count = duty->shards},
                            .records = calloc(duty->shards, sizeof(el_shard_record))};
    if (writing->manifest.shards && writing->records) return EL_OK;
    return el_fail_nomem(err, "saving a checkpoint");
}

void el_writing_deinit(el_writing *writing)
{
    el_manifest_deinit(&writing->manifest);
    free(writing->records);
    *writing = (el_writing){0};
}

size_t el_writing_range(const el_writing *writing, size_t nth, size_t *begin, size_t *end)
{
    const el_shard_duty *duty = &writing->duty;
    size_t index = (duty->written.first + nth) % duty->shards;
    el_layout_share(&writing->manifest.layout, index, duty->shards, begin, end);
    return index;
}

size_t el_writing_payload_bytes(const el_writing *writing)
{
    size_t bytes = 0;
    for (size_t nth = 0; nth < writing->duty.written.count; nth++) {
        size_t begin, end;
        (void)el_writing_range(writing, nth, &begin, &end);
        bytes += el_layout_payload_bytes(&writing->manifest.layout, begin, end);
    }
    return bytes;
}

el_status el_writing_put(el_writing *writing, const el_store *store, const atomic_bool *cancelled,
                         el_error *err)
{
    for (size_t nth = 0; nth < writing->duty.written.count; nth++) {
        size_t begin, end;
        size_t index = el_writing_range(writing, nth, &begin, &end);
        const el_shard shard = {&writing->manifest.layout, index, writing->duty.shards};
        EL_TRY(el_shard_put(store, writing->name.text, &shard, writing->source, cancelled,
                            &writing->records[index].info, err));
        (void)el_fault_point(EL_POINT_SAVE_WRITTEN);
    }
    return EL_OK;
}

bool el_stays_missing(const el_store *store, const char *checkpoint, const char *file)
{
    uint64_t deadline_ms = el_now_ms() + EL_APPEAR_PATIENCE_MS;
    for (;;) {
        bool last_look = el_now_ms() >= deadline_ms;
        bool missing = el_store_lacks(store, checkpoint, file);
        if (!missing || last_look) return missing;
        el_sleep_seconds(LOOK_EVERY_SECONDS);
    }
}

/* Nodes with replicas may share a store all the same. Then it has more shards than this node keeps,
 * and of each whichever copy was put last. */
static el_status describe_shard(el_writing *writing, const el_store *store, size_t index,
                                el_error *err)
{
    const char *name = writing->name.text;
    const el_shard_record *record = &writing->records[index];
    el_shard_info *info = &writing->manifest.shards[index];
    *info = record->info;
    if (!el_shard_duty_covers(&writing->duty, writing->duty.kept, index))
        info->elsewhere = !el_store_has(store, name, info->file);
    else if (el_stays_missing(store, name, info->file))
        return el_fail(err, EL_IO,
                       "every rank wrote its shard, but not all appeared in %s; do the nodes share "
                       "that folder?",
                       store->location.text);
    if (info->elsewhere) return EL_OK;
    return record->copies_differ ? el_shard_measure(store, name, info, err)
                                 : el_shard_check_length(store, name, info, err);
}

el_status el_writing_publish(el_writing *writing, const el_store *store, el_error *err)
{
    for (size_t i = 0; i < writing->duty.shards; i++)
        EL_TRY(describe_shard(writing, store, i, err));
    writing->manifest.time = el_unix_seconds();
    return el_manifest_publish(store, writing->name.text, &writing->manifest, err);
}
