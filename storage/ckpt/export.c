#include "storage/ckpt/commands.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "storage/ckpt/display.h"
#include "storage/torch/write.h"
#include "storage/weights/safetensors.h"

typedef el_status writer(el_atomic_file *, el_weights *, bool with_optimizer, uint8_t *,
                         el_error *);

static writer *writer_for(const char *path)
{
    static const char *const torch_endings[] = {".pt", ".pth", ".pth.tar", ".bin", ".ckpt"};
    for (size_t i = 0; i < EL_COUNT(torch_endings); i++)
        if (el_ends_with(path, torch_endings[i])) return el_torch_write;
    return el_ends_with(path, ".safetensors") ? el_safetensors_write : NULL;
}

/* Done before the load, which may take a while. */
static el_status check_destination(const char *path, el_error *err)
{
    el_path parent;
    el_path_parent(&parent, path);
    if (!writer_for(path))
        return el_fail(err, EL_INVALID,
                       "cannot export to %s: its name must end in .safetensors, .pt or .pth", path);
    if (!el_is_folder(parent.text))
        return el_fail(err, EL_INVALID, "cannot export to %s: there is no folder %s", path,
                       parent.text);
    if (el_is_folder(path))
        return el_fail(err, EL_INVALID, "cannot export to %s: it is a folder", path);
    return EL_OK;
}

/* An export keeps only some of what a file holds, so it never takes that file's place. */
static el_status check_distinct(const el_weights *weights, const char *out_path, el_error *err)
{
    el_path from;
    el_path to;
    EL_TRY(el_path_resolve(&from, weights->path.text, err));
    EL_TRY(el_path_resolve(&to, out_path, err));
    if (!el_same(from.text, to.text)) return EL_OK;
    return el_fail(err, EL_INVALID, "cannot export to %s: it is the source", out_path);
}

static el_status check_ties(const el_weights *weights, el_error *err)
{
    if (!weights->may_lack_ties) return EL_OK;
    return el_fail(
        err, EL_INVALID,
        "%s may lack the names of tied weights, which save_pretrained leaves out, and "
        "config.json does not tell them.\nSave the model's state_dict() with torch.save; "
        "or, to export just what is stored, give this file in place of its folder.",
        weights->path.text);
}

static el_status check_optimizer(const el_weights *weights, el_error *err)
{
    if (!weights->groups && weights->checkpoint.manifest.run)
        return el_fail(err, EL_INVALID,
                       "%s has an optimizer that only the program which saved it can restore",
                       weights->path.text);
    if (!weights->groups)
        return el_fail(err, EL_INVALID, "%s holds no optimizer for these weights",
                       weights->path.text);
    int64_t position = el_json_integer(weights->checkpoint.manifest.run, "position");
    if (position > 0)
        el_warn("step %" PRId64 " is %" PRId64 " samples into an epoch; a resume from the export "
                "begins that epoch again",
                weights->progress.step, position);
    return EL_OK;
}

static el_status write_file(el_weights *weights, bool with_optimizer, const char *path,
                            el_error *err)
{
    uint8_t *buffer;
    EL_TRY(el_weights_buffer(weights, with_optimizer ? EL_ROLE_OPTIMIZER : EL_ROLE_MODEL, &buffer,
                             err));
    el_atomic_file draft;
    el_status status = el_atomic_file_open(&draft, path, err);
    if (status == EL_OK)
        status = el_atomic_file_close(
            &draft, writer_for(path)(&draft, weights, with_optimizer, buffer, err), err);
    free(buffer);
    return status;
}

static void report(const el_weights *weights, bool with_optimizer, const char *path)
{
    char details[96] = "";
    size_t count = el_weights_count(weights, EL_ROLE_MODEL);
    if (weights->checkpoint.bytes)
        el_append(details, sizeof details, "the model at step %" PRId64, weights->progress.step);
    else
        el_append(details, sizeof details, "%zu tensor%s", count, el_plural(count));
    if (with_optimizer) el_append(details, sizeof details, " and the optimizer");
    el_print_line("wrote %s: %s, from %s%s", path, details, weights->path.text,
                  el_weights_describe_origin(weights).text);
}

el_status el_ckpt_export(const char *source, const el_source_options *options, bool with_optimizer,
                         const char *out_path, el_error *err)
{
    el_weights *weights;
    if (with_optimizer && options->backbone)
        return el_fail(err, EL_INVALID,
                       "a backbone has no optimizer of its own; give only one of "
                       "--backbone and --optimizer");
    EL_TRY(check_destination(out_path, err));
    EL_TRY(el_source_open(source, options, &weights, err));
    el_status status = check_distinct(weights, out_path, err);
    for (size_t i = 0; status == EL_OK && i < weights->shard_count; i++)
        status = check_distinct(weights->shards[i], out_path, err);
    if (status == EL_OK) status = el_weights_check_whole(weights, NULL, err);
    if (status == EL_OK) status = check_ties(weights, err);
    if (status == EL_OK && with_optimizer) status = check_optimizer(weights, err);
    if (status == EL_OK) status = write_file(weights, with_optimizer, out_path, err);
    if (status == EL_OK) report(weights, with_optimizer, out_path);
    el_weights_destroy(weights);
    return status;
}
