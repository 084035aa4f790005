#include "storage/source/source.h"

#include <string.h>

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "storage/catalog_source.h"
#include "storage/source/fetch.h"
#include "storage/source/format.h"
#include "storage/source/hub.h"
#include "storage/source/own.h"
#include "storage/source/pretrained.h"
#include "storage/source/sharded_model.h"
#include "storage/source/url.h"
#include "storage/torch/read.h"
#include "storage/weights/backbone.h"
#include "storage/weights/names.h"
#include "storage/weights/safetensors.h"

#define ADAPTER_NAME "adapter_model."

/* The file that stands for a folder which is not ours. */
static bool find_model_file(const char *folder, el_path *out)
{
    el_error ignored;
    const char *const ours[] = {EL_CHECKPOINTS_FOLDER, EL_MANIFEST_FILE};
    for (size_t i = 0; i < EL_COUNT(ours); i++)
        if (el_path_join(out, folder, ours[i], &ignored) != EL_OK || el_exists(out->text))
            return false;
    for (size_t i = 0; el_hub_file(i); i++)
        if (el_path_join(out, folder, el_hub_file(i), &ignored) == EL_OK && el_exists(out->text))
            return true;
    if (el_path_join(out, folder, ".metadata", &ignored) == EL_OK && el_exists(out->text) &&
        !el_is_folder(out->text))
        return true;
    return el_sharded_model_find_part(folder, out); /* to be refused with the cause */
}

bool el_source_is_ours(const char *source)
{
    el_path file;
    return !el_is_url(source) && el_is_folder(source) && !find_model_file(source, &file);
}

static el_status name_in_error(const el_weights *weights, el_status status, el_error *err)
{
    if (status != EL_OK) el_error_prefix(err, "%s", weights->path.text);
    return status;
}

static void note_base_model(el_weights *weights)
{
    el_path path;
    el_error ignored;
    el_path_parent(&path, weights->path.text);
    if (el_path_join(&path, path.text, "adapter_config.json", &ignored) != EL_OK) return;
    json_t *config = json_load_file(path.text, 0, NULL);
    el_copy(weights->base_model, sizeof weights->base_model,
            el_json_text(config, "base_model_name_or_path"));
    json_decref(config);
}

/* Opens the input of weights that have their path, after a download if `address` is not NULL. */
static el_status open_input(el_weights *weights, const char *address, const el_file_format **out,
                            el_error *err)
{
    el_fetched fetched = {.path = weights->path};
    if (address) {
        EL_TRY(el_fetch(address, &fetched, err));
        weights->cached = fetched.path;
        el_copy(weights->commit, sizeof weights->commit, fetched.commit);
    }
    const char *name = *fetched.file ? fetched.file : el_path_name(weights->path.text);
    weights->is_adapter = el_starts_with(name, ADAPTER_NAME);
    /* A pytorch_model.bin has every name. */
    weights->is_from_save_pretrained = el_starts_with(name, "model.safetensors");
    if (weights->is_adapter && !address) note_base_model(weights);
    EL_TRY(el_input_open(fetched.path.text, &weights->input, err));
    EL_TRY(el_file_format_detect(weights->input, out, err));
    weights->format = (*out)->name;
    if (address && (*out)->read_container == el_torch_read_distributed)
        return el_fail(
            err, EL_INVALID,
            "a torch.distributed.checkpoint is read only from a folder; download all of it");
    return EL_OK;
}

static el_status read_one_file(el_weights *weights, const el_file_format *format, const char **key,
                               bool prefer_online, el_error *err)
{
    if (!format->read_container) return el_safetensors_read(weights, err);
    return el_torch_read(weights, format->read_container, key, prefer_online, err);
}

typedef struct {
    const el_weights *weights;
    const char *address; /* or NULL */
} index_place;

static el_status open_shard(el_weights *shard, const char *name, const void *context, el_error *err)
{
    const index_place *index = context;
    char address[EL_URL_BYTES];
    if (index->address) {
        /* At the index's commit, so that a push meanwhile cannot mix two versions of the model. */
        EL_TRY(el_url_beside(index->address, index->weights->commit, name, address, err));
        el_url_show(&shard->path, address);
    } else {
        el_path_parent(&shard->path, index->weights->path.text);
        EL_TRY(el_path_join(&shard->path, shard->path.text, name, err));
        if (!el_exists(shard->path.text))
            return el_fail(err, EL_DAMAGED, "its shard %s is missing", shard->path.text);
    }
    const el_file_format *format;
    el_status status = open_input(shard, index->address ? address : NULL, &format, err);
    if (status == EL_OK &&
        (format->is_index || format->read_container == el_torch_read_distributed))
        status = el_fail(err, EL_DAMAGED, "it is JSON text or another index, not weights");
    if (status == EL_OK) status = read_one_file(shard, format, &(const char *){"/"}, false, err);
    if (status == EL_DAMAGED) el_weights_evict(shard, &(el_error){0});
    return name_in_error(shard, status, err);
}

static el_status read_file(el_weights *weights, const char *address, const char **key,
                           bool prefer_online, el_error *err)
{
    const el_file_format *format;
    if (!el_ends_with(weights->path.text, ".json"))
        EL_TRY(el_sharded_model_refuse_part(weights->path.text, err));
    EL_TRY(open_input(weights, address, &format, err));
    if (!format->is_index) return read_one_file(weights, format, key, prefer_online, err);
    return el_sharded_model_read(weights, open_shard, &(index_place){weights, address}, err);
}

static el_status refuse_key(const el_weights *weights, const char *key, el_error *err)
{
    el_error_set(err, EL_INVALID, "it has no tensors under --key %.400s", key);
    if (*weights->other_keys)
        el_append(err->message, sizeof err->message, "; it has some under: %s",
                  weights->other_keys);
    return EL_INVALID;
}

/* What is left of a key after the file's containers names a layer. */
static el_status enter_layer(el_weights *weights, const char *rest, bool *found, el_error *err)
{
    char layer[EL_NAME_TEXT_BYTES];
    el_copy(layer, sizeof layer, rest + (*rest == '/'));
    for (char *slash = strchr(layer, '/'); slash; slash = strchr(slash, '/'))
        *slash = '.';
    if (el_ends_with(layer, ".")) layer[strlen(layer) - 1] = '\0';
    *found = weights->layout.count > 0;
    if (!*layer) return EL_OK;
    EL_TRY(el_names_enter(weights, layer, found, err));
    el_append(weights->key, sizeof weights->key, "%s%s", *weights->key ? "/" : "", layer);
    return EL_OK;
}

static el_status take_backbone(el_weights *weights, el_error *err)
{
    bool changed;
    EL_TRY(el_backbone_take(weights, &changed, err));
    json_decref(weights->class_names); /* they go with the head */
    weights->class_names = NULL;
    if (el_weights_count(weights, EL_ROLE_MODEL) == 0)
        return el_fail(err, EL_INVALID, "it holds only heads, and no backbone");
    if (!changed && !el_name_is_online(weights->key))
        el_warn("%s: --backbone changed nothing, as no layer is named like an encoder or a head; "
                "if the backbone is only a part, choose it with --key %s%sLAYER",
                weights->path.text, weights->key, *weights->key ? "/" : "");
    return EL_OK;
}

static el_status select_tensors(el_weights *weights, const el_source_options *options,
                                const char *rest_of_key, el_error *err)
{
    el_names_note_wrappers(weights);
    if (options->key) {
        bool found;
        EL_TRY(enter_layer(weights, rest_of_key, &found, err));
        if (!found) return refuse_key(weights, options->key, err);
    }
    if (el_weights_count(weights, EL_ROLE_MODEL) == 0 && !weights->checkpoint.bytes)
        return el_fail(err, EL_DAMAGED, "it holds no tensors");
    return options->backbone ? take_backbone(weights, err) : EL_OK;
}

/* For weights that have their path. `address` is NULL for a local file. */
static el_status open_file(el_weights *weights, const char *address,
                           const el_source_options *options, el_error *err)
{
    const char *key = options->key;
    el_status status =
        read_file(weights, address, &key, options->prefer_online || options->backbone, err);
    if (status == EL_OK && options->with_ties && weights->is_from_save_pretrained)
        status = el_pretrained_tie(weights, address, err);
    if (status == EL_OK) status = select_tensors(weights, options, key, err);
    if (status == EL_DAMAGED) el_weights_evict(weights, err);
    return name_in_error(weights, status, err);
}

static el_status open_address(el_weights *weights, const char *address,
                              const el_source_options *options, el_error *err)
{
    el_path snapshot;
    if (el_is_hub_url(address) && el_hub_is_offline() && !el_is_fetched(address) &&
        el_hub_find_snapshot(address, &snapshot)) {
        weights->path = snapshot;
        if (!el_is_folder(snapshot.text) || find_model_file(snapshot.text, &weights->path))
            return open_file(weights, NULL, options, err);
    }
    el_url_show(&weights->path, address);
    return open_file(weights, address, options, err);
}

/* A file stands for just what it holds. */
static bool names_a_model(const char *source)
{
    el_hub_url hub;
    if (el_is_hub_url(source)) return el_hub_url_parse(source, &hub) && !hub.file;
    return el_ends_with(source, ".index.json") ? !el_is_url(source) : el_is_folder(source);
}

static el_status open_any(el_weights *weights, const char *source, const el_source_options *options,
                          el_error *err)
{
    if (el_source_is_ours(source)) {
        EL_TRY(el_own_read(weights, source, options->has_step ? &options->step : NULL, err));
        return name_in_error(weights, select_tensors(weights, options, options->key, err), err);
    }
    if (!el_is_url(source) && !el_exists(source))
        return el_fail_errno(err, EL_INVALID, "%s", source);
    if (options->has_step)
        return el_fail(err, EL_INVALID, "--step chooses among a work folder's checkpoints");
    el_source_options chosen = *options;
    chosen.with_ties &= names_a_model(source);
    if (el_is_url(source)) return open_address(weights, source, &chosen, err);
    if (!el_is_folder(source) || !find_model_file(source, &weights->path))
        EL_TRY(el_path_format(&weights->path, err, "%s", source));
    return open_file(weights, NULL, &chosen, err);
}

el_status el_source_open(const char *source, const el_source_options *options, el_weights **out,
                         el_error *err)
{
    el_weights *weights = el_weights_create();
    if (!weights) return el_fail_nomem(err, "opening the weights");
    el_status status = open_any(weights, source, options, err);
    if (status == EL_OK)
        *out = weights;
    else
        el_weights_destroy(weights);
    return status;
}
