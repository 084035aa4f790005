#include "storage/weights/weights.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/text.h"

enum { LISTED_NAMES = 6, OVERLAP_LIMIT_BYTES = 256 << 20 };

void el_shown_names_add(el_shown_names *list, const char *name)
{
    if (++list->count <= LISTED_NAMES)
        el_append(list->text, sizeof list->text, "%s%.100s", list->count > 1 ? ", " : "", name);
    else if (list->count == LISTED_NAMES + 1)
        el_append(list->text, sizeof list->text, ", ...");
}

el_weights *el_weights_create(void)
{
    el_weights *weights = calloc(1, sizeof *weights);
    if (!weights) return NULL;
    weights->layout.is_foreign = true;
    weights->progress =
        (el_stored_progress){.epoch = -1, .step = -1, .scheduler_steps = -1, .loop_epochs = -1};
    return weights;
}

void el_object_destroy(el_object *object)
{
    if (!object) return;
    free(object->pickle);
    json_decref(object->pieces);
    free(object);
}

static void release_tensors(el_layout *layout, el_origin *origins)
{
    for (size_t i = 0; i < layout->count; i++) {
        free(origins[i].stored_as);
        el_object_destroy(origins[i].object);
    }
    free(origins);
    el_layout_deinit(layout);
}

/* NOLINTNEXTLINE(misc-no-recursion): a shard has no shards */
void el_weights_destroy(el_weights *weights)
{
    if (!weights) return;
    for (size_t i = 0; i < weights->shard_count; i++)
        el_weights_destroy(weights->shards[i]);
    free(weights->shards);
    json_decref(weights->class_names);
    release_tensors(&weights->layout, weights->origins);
    el_input_close(weights->input);
    el_checkpoint_deinit(&weights->checkpoint);
    json_decref(weights->groups);
    json_decref(weights->versions);
    free(weights);
}

static el_status make_room(el_weights *weights, el_error *err)
{
    if (weights->layout.count == EL_WEIGHTS_LIMIT)
        return el_fail(err, EL_DAMAGED, "it has more than %d tensors", EL_WEIGHTS_LIMIT);
    if (weights->layout.count < weights->origin_capacity) return EL_OK;
    size_t capacity = 2 * weights->origin_capacity + 16;
    el_origin *grown = realloc(weights->origins, capacity * sizeof *grown);
    if (!grown) return el_fail_nomem(err, "listing the tensors");
    weights->origins = grown;
    weights->origin_capacity = capacity;
    return EL_OK;
}

/* Copies `from`, and moves its object. */
static el_status append(el_weights *weights, const el_tensor_info *tensor, const char *stored_as,
                        el_origin *from, el_error *err)
{
    el_layout *layout = &weights->layout;
    EL_TRY(make_room(weights, err));
    el_status status = el_layout_add(layout, tensor, err);
    if (status != EL_OK) return err->status = status == EL_INVALID ? EL_DAMAGED : status;

    el_origin *origin = &weights->origins[layout->count - 1];
    bool renamed = !el_same(stored_as, tensor->name);
    *origin = *from;
    from->object = NULL;
    origin->stored_as = renamed ? strdup(stored_as) : NULL;
    return renamed && !origin->stored_as ? el_fail_nomem(err, "listing the tensors") : EL_OK;
}

static el_status check_total(const el_weights *weights, const char *last_name, el_error *err)
{
    uint64_t limit = el_input_unpacked_limit(weights->input);
    for (size_t i = 0; i < weights->shard_count; i++)
        limit += el_input_unpacked_limit(weights->shards[i]->input);
    if (weights->layout.total_bytes <= limit) return EL_OK;
    return el_fail(err, EL_DAMAGED,
                   "its tensors up to %s claim %zu bytes, which is absurd for a file of %" PRIu64,
                   last_name, weights->layout.total_bytes, el_input_bytes(weights->input));
}

el_status el_weights_add(el_weights *weights, const el_tensor_info *tensor, const char *stored_as,
                         const el_placement *place, el_error *err)
{
    const el_layout *layout = &weights->layout;
    EL_TRY(append(weights, tensor, stored_as, &(el_origin){.place = *place}, err));
    size_t bytes = layout->tensors[layout->count - 1].bytes;
    if (!el_placement_fits(place, tensor))
        return el_fail(err, EL_DAMAGED,
                       "tensor %s claims %zu bytes that lie outside the %" PRIu64 " stored for it",
                       stored_as, bytes, place->storage.bytes);
    EL_TRY(check_total(weights, stored_as, err));
    if (bytes > place->storage.bytes + OVERLAP_LIMIT_BYTES)
        return el_fail(err, EL_DAMAGED,
                       "tensor %s repeats the %" PRIu64 " bytes stored for it to fill %zu, and may "
                       "add at most %d MiB",
                       stored_as, place->storage.bytes, bytes, OVERLAP_LIMIT_BYTES >> 20);
    return EL_OK;
}

el_status el_weights_add_object(el_weights *weights, const char *name, const char *stored_as,
                                el_object *object, el_error *err)
{
    /* At a place of its own, it is not taken for a tensor that is tied to another. */
    el_origin origin = {.place.storage.start = UINT64_MAX, .object = object};
    const el_tensor_info entry = {.name = name, .dtype = EL_DTYPE_OBJECT};
    el_status status = append(weights, &entry, stored_as, &origin, err);
    el_object_destroy(origin.object);
    return status;
}

el_status el_weights_add_unreadable(el_weights *weights, const char *name, const char *stored_as,
                                    const char *reason, el_error *err)
{
    el_object *object = calloc(1, sizeof *object);
    if (!object) return el_fail_nomem(err, "listing the tensors");
    el_copy(object->kind, sizeof object->kind, reason);
    return el_weights_add_object(weights, name, stored_as, object, err);
}

el_status el_weights_take(el_weights *weights, el_weights *shard, size_t index, el_error *err)
{
    el_tensor_info tensor = shard->layout.tensors[index];
    tensor.name = el_weights_stored_name(shard, index);
    shard->origins[index].shard = shard;
    return append(weights, &tensor, tensor.name, &shard->origins[index], err);
}

el_status el_weights_tie(el_weights *weights, size_t index, const char *name, el_error *err)
{
    el_tensor_info tensor = weights->layout.tensors[index];
    el_origin origin = weights->origins[index];
    if (origin.object)
        return el_weights_add_unreadable(weights, name, name, origin.object->kind, err);
    tensor.name = name;
    EL_TRY(append(weights, &tensor, name, &origin, err));
    return check_total(weights, name, err);
}

el_status el_weights_check_whole(const el_weights *weights, const char *holder, el_error *err)
{
    char list[EL_MESSAGE_BYTES / 2] = "";
    size_t count = 0;
    for (size_t i = 0; i < weights->layout.count; i++) {
        const el_object *object = weights->origins[i].object;
        if (!object || (object->pickle && !holder)) continue;
        if (++count <= LISTED_NAMES)
            el_append(list, sizeof list, "%s%.100s (%s)", count > 1 ? ", " : "",
                      weights->layout.tensors[i].name, object->kind);
    }
    if (count == 0) return EL_OK;
    if (count > LISTED_NAMES) el_append(list, sizeof list, " and %zu more", count - LISTED_NAMES);
    if (!holder) return el_fail(err, EL_INVALID, "%s: cannot read %s", weights->path.text, list);
    return el_fail(err, EL_INVALID, "%s: %s cannot hold %s; export to a .pt file",
                   weights->path.text, holder, list);
}

size_t el_weights_piece(const el_weights *weights, const el_object *object, size_t number)
{
    const char *name = json_string_value(json_array_get(json_array_get(object->pieces, number), 1));
    const el_tensor_info *piece = el_layout_find(&weights->layout, name);
    EL_ASSERT(piece);
    return (size_t)(piece - weights->layout.tensors);
}

size_t el_weights_count(const el_weights *weights, el_role role)
{
    size_t count = 0;
    for (size_t i = 0; i < weights->layout.count; i++)
        count += weights->layout.tensors[i].role == role;
    return count;
}

const char *el_weights_stored_name(const el_weights *weights, size_t index)
{
    const char *stored_as = weights->origins[index].stored_as;
    return stored_as ? stored_as : weights->layout.tensors[index].name;
}

el_origin_note el_weights_describe_origin(const el_weights *weights)
{
    el_origin_note note = {""};
    char *text = note.text;
    if (*weights->key) el_append(text, sizeof note.text, " (key %s", weights->key);
    if (*weights->commit)
        el_append(text, sizeof note.text, "%scommit %s", *text ? "; " : " (", weights->commit);
    if (weights->is_adapter)
        el_append(text, sizeof note.text, "%san adapter, without its base model%s%s",
                  *text ? "; " : " (", *weights->base_model ? " " : "", weights->base_model);
    if (*weights->wrappers)
        el_append(text, sizeof note.text, "%swrappers \"%s\" removed", *text ? "; " : " (",
                  weights->wrappers);
    if (*weights->other_keys)
        el_append(text, sizeof note.text, "%sit also has: %s", *text ? "; " : " (",
                  weights->other_keys);
    if (weights->left_out.count > 0)
        el_append(text, sizeof note.text, "%sleft out %zu: %s", *text ? "; " : " (",
                  weights->left_out.count, weights->left_out.text);
    if (*text) el_append(text, sizeof note.text, ")");
    return note;
}

/* Or a bad transfer, or an error page, would stand in for the weights for ever. */
void el_weights_evict(const el_weights *weights, el_error *err)
{
    const char *path = weights->cached.text;
    if (!*path) return;
    el_path record;
    if (el_format(record.text, sizeof record.text, "%s" EL_DOWNLOAD_RECORD_ENDING, path))
        (void)unlink(record.text);
    if (unlink(path) == 0 || !el_exists(path))
        el_append(err->message, sizeof err->message, "; the next try downloads it again");
    else
        el_append(err->message, sizeof err->message, "; delete %s to download it again", path);
}

el_status el_weights_read(el_weights *weights, size_t index, uint8_t *out, el_error *err)
{
    const el_weights *file =
        weights->origins[index].shard ? weights->origins[index].shard : weights;
    el_status status = el_placement_read(file->input, &weights->origins[index].place,
                                         &weights->layout.tensors[index], out, err);
    if (status != EL_OK)
        el_error_prefix(err, "%s: tensor %s", file->path.text,
                        el_weights_stored_name(weights, index));
    if (status == EL_DAMAGED) el_weights_evict(file, err);
    return status;
}

el_status el_weights_buffer(const el_weights *weights, el_role last_role, uint8_t **out,
                            el_error *err)
{
    size_t largest = 1;
    for (size_t i = 0; i < weights->layout.count; i++)
        if (weights->layout.tensors[i].role <= last_role ||
            weights->layout.tensors[i].role == EL_ROLE_BLOB)
            largest = EL_MAX(largest, weights->layout.tensors[i].bytes);
    *out = malloc(largest);
    if (*out) return EL_OK;
    return el_fail(err, EL_NOMEM, "%s: out of memory for its largest tensor, of %zu bytes",
                   weights->path.text, largest);
}

bool el_optimizer_split(const char *name, char parameter[EL_NAME_TEXT_BYTES], const char **slot)
{
    if (!el_starts_with(name, EL_OPTIMIZER_PREFIX)) return false;
    name += strlen(EL_OPTIMIZER_PREFIX);
    const char *slash = strrchr(name, '/');
    if (!slash || slash == name) return false;
    *slot = slash + 1;
    return el_format(parameter, EL_NAME_TEXT_BYTES, "%.*s", (int)(slash - name), name);
}

typedef struct {
    el_renamer *rename;
    const void *context;
} renaming;

static bool rename_parameter(const renaming *r, char *name)
{
    return name[0] == EL_NUMBERED_MARK || r->rename(name, r->context);
}

static bool rename_tensor(const renaming *r, const el_tensor_info *tensor, char *out, size_t size)
{
    el_copy(out, size, tensor->name);
    if (tensor->role == EL_ROLE_MODEL) return r->rename(out, r->context);
    char parameter[EL_NAME_TEXT_BYTES];
    const char *slot;
    if (tensor->role == EL_ROLE_BLOB || !el_optimizer_split(tensor->name, parameter, &slot))
        return true;
    return rename_parameter(r, parameter) &&
           el_format(out, size, EL_OPTIMIZER_PREFIX "%s/%s", parameter, slot);
}

static el_status rename_group(const renaming *r, json_t *group, el_error *err)
{
    const json_t *before = json_object_get(group, "params");
    json_t *after = json_array();
    bool whole = true;
    for (size_t i = 0; whole && i < json_array_size(before); i++) {
        char name[EL_NAME_TEXT_BYTES];
        el_copy(name, sizeof name, json_string_value(json_array_get(before, i)));
        if (rename_parameter(r, name)) whole = json_array_append_new(after, json_string(name)) == 0;
    }
    whole &= json_object_set_new(group, "params", after) == 0;
    return whole ? EL_OK : el_fail_nomem(err, "renaming the tensors");
}

/* A wrapper comes before its layer, whose version therefore takes its place. */
static el_status rename_versions(const renaming *r, json_t **versions, el_error *err)
{
    json_t *renamed = json_object();
    bool whole = true;
    const char *key;
    json_t *version;
    json_object_foreach (*versions, key, version) {
        char name[EL_NAME_TEXT_BYTES];
        el_copy(name, sizeof name, key);
        if (r->rename(name, r->context)) whole &= json_object_set(renamed, name, version) == 0;
    }
    json_decref(*versions);
    *versions = renamed;
    return whole ? EL_OK : el_fail_nomem(err, "renaming the tensors");
}

el_status el_weights_rename(el_weights *weights, el_renamer *rename, const void *context,
                            el_error *err)
{
    const renaming r = {rename, context};
    el_layout layout = weights->layout;
    el_origin *origins = weights->origins;
    weights->layout = (el_layout){.is_foreign = true};
    weights->origins = NULL;
    weights->origin_capacity = 0;
    el_status status = EL_OK;
    for (size_t i = 0; status == EL_OK && i < layout.count; i++) {
        el_tensor_info tensor = layout.tensors[i];
        const char *stored_as = origins[i].stored_as ? origins[i].stored_as : tensor.name;
        char name[2 * EL_NAME_TEXT_BYTES];
        if (!rename_tensor(&r, &tensor, name, sizeof name)) continue;
        tensor.name = name;
        status = append(weights, &tensor, stored_as, &origins[i], err);
    }
    release_tensors(&layout, origins);
    for (size_t i = 0; status == EL_OK && i < json_array_size(weights->groups); i++)
        status = rename_group(&r, json_array_get(weights->groups, i), err);
    if (status == EL_OK && weights->versions) status = rename_versions(&r, &weights->versions, err);
    return status;
}
