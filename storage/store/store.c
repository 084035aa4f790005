#include "storage/store/store.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

#define NAME_START "step-"

uint64_t el_order_of(uint64_t rollbacks, uint64_t step)
{
    return (rollbacks << EL_STEP_BITS) + step;
}

uint64_t el_order_rollbacks(uint64_t order)
{
    return order >> EL_STEP_BITS;
}

uint64_t el_order_step(uint64_t order)
{
    return order - el_order_of(el_order_rollbacks(order), 0);
}

el_checkpoint_name el_checkpoint_named(uint64_t order, el_token token)
{
    el_checkpoint_name name;
    el_format(name.text, sizeof name.text, NAME_START "%08" PRIu64 "-%014" PRIx64,
              el_order_step(order), (uint64_t)token);
    if (el_order_rollbacks(order) > 0)
        el_append(name.text, sizeof name.text, "-r%" PRIu64, el_order_rollbacks(order));
    return name;
}

bool el_checkpoint_name_parse(const char *text, el_checkpoint_name *out, uint64_t *out_order)
{
    if (!el_starts_with(text, NAME_START)) return false;
    char *rest;
    uint64_t step = strtoull(text + strlen(NAME_START), &rest, 10);
    if (*rest != '-') return false;
    el_token token = (el_token)strtoull(rest + 1, &rest, 16);
    uint64_t rollbacks = el_starts_with(rest, "-r") ? strtoull(rest + 2, NULL, 10) : 0;
    uint64_t order = el_order_of(EL_MIN(rollbacks, EL_ROLLBACK_LIMIT), step);
    el_checkpoint_name name = el_checkpoint_named(order, token);
    if (!el_same(name.text, text)) return false;
    *out = name;
    *out_order = order;
    return true;
}

static void append_name(el_path *path, const char *name)
{
    if (!name || !*name) return;
    el_append(path->text, sizeof path->text, "%s%s", el_ends_with(path->text, "/") ? "" : "/",
              name);
}

el_path el_store_show(const el_store *store, const char *checkpoint, const char *file)
{
    el_path path = store->location;
    append_name(&path, checkpoint);
    append_name(&path, file);
    return path;
}

el_status el_store_length(const el_store *store, const char *checkpoint, const char *file,
                          uint64_t *out, el_error *err)
{
    const el_store_key key = {.checkpoint = checkpoint, .file = file};
    return store->ops->get(store, &key, NULL, out, err);
}

static el_status look_up(const el_store *store, const char *checkpoint, const char *file)
{
    uint64_t bytes;
    el_error ignored;
    return el_store_length(store, checkpoint, file, &bytes, &ignored);
}

bool el_store_has(const el_store *store, const char *checkpoint, const char *file)
{
    return look_up(store, checkpoint, file) == EL_OK;
}

bool el_store_lacks(const el_store *store, const char *checkpoint, const char *file)
{
    return look_up(store, checkpoint, file) == EL_DAMAGED;
}

el_status el_store_listing_add(el_store_listing *listing, const el_store_entry *entry,
                               el_error *err)
{
    el_store_entry *grown = realloc(listing->entries, (listing->count + 1) * sizeof *grown);
    if (!grown) return el_fail_nomem(err, "listing the checkpoints");
    listing->entries = grown;
    listing->entries[listing->count++] = *entry;
    return EL_OK;
}

static el_status write_text(void *text, const el_local_file *file, el_error *err)
{
    int fd = open(file->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    el_status status = fd >= 0 && el_write_all(fd, text, strlen(text))
                           ? EL_OK
                           : el_fail_errno(err, EL_IO, "cannot write %s", file->name);
    el_close(&fd);
    return status;
}

el_status el_store_put_text(const el_store *store, const el_store_key *key, char *text,
                            el_error *err)
{
    return store->ops->put(store, key, &(el_file_callback){write_text, text}, NULL, err);
}
