#include "storage/weights/names.h"

#include <string.h>

#include "common/base/text.h"
#include "storage/weights/elements.h"

/* In these lists, a final '*' stands for any ending. */
static const char *const wrappers[] = {
    "_orig_mod",       "_fsdp_wrapped_module", "_fpw_module", "_checkpoint_wrapped_module",
    "_forward_module", "_original_module",     NULL};
static const char *const targets[] = {
    "encoder_k", "key_encoder", "target*", "teacher*", "momentum*",         "ema",
    "ema_*",     "model_ema",   "net_ema", "swa_*",    "backbone_momentum", NULL};
const char *const el_online_names[] = {"encoder_q",      "query_encoder",  "base_encoder",
                                       "online_encoder", "online_network", "online_backbone",
                                       "online_net",     "student",        NULL};
static const char *const heads[] = {"fc",
                                    "head",
                                    "heads",
                                    "classifier",
                                    "linear",
                                    "project*",
                                    "predict*",
                                    "queue*",
                                    "contrastive_head",
                                    "online_project*",
                                    "online_predict*",
                                    "prototypes",
                                    "criterion",
                                    NULL};

static size_t part_length(const char *name)
{
    return strcspn(name, ".");
}

static const char *next_part(const char *name)
{
    name += part_length(name);
    return *name ? name + 1 : name;
}

static bool starts_with_part(const char *name, const char *word)
{
    size_t length = strcspn(word, "*");
    return strncmp(name, word, length) == 0 && (word[length] || part_length(name) == length);
}

static bool starts_with_any(const char *name, const char *const *words)
{
    while (*words && !starts_with_part(name, *words))
        words++;
    return *words != NULL;
}

bool el_name_is_wrapper(const char *part)
{
    return starts_with_any(part, wrappers);
}

bool el_name_is_target(const char *name)
{
    while (*name && !starts_with_any(name, targets))
        name = next_part(name);
    return *name != '\0';
}

bool el_name_is_online(const char *name)
{
    for (; *name; name = next_part(name))
        for (const char *const *word = el_online_names; *word; word++)
            if (el_starts_with(name, *word)) return true;
    return false;
}

bool el_name_is_auxiliary(const char *name)
{
    return starts_with_any(name, heads) || starts_with_any(name, targets);
}

bool el_name_is_batch_counter(const char *name)
{
    return el_ends_with(name, "num_batches_tracked");
}

bool el_name_is_extra_state(const char *name)
{
    return el_same(name, "_extra_state") || el_ends_with(name, "._extra_state");
}

bool el_is_parameter(const el_tensor_info *tensor)
{
    const char *name = tensor->name;
    return tensor->role == EL_ROLE_MODEL && el_dtype_is_real(tensor->dtype) &&
           !el_name_is_batch_counter(name) && !el_name_is_extra_state(name) &&
           !el_ends_with(name, "running_mean") && !el_ends_with(name, "running_var");
}

static void cut(char *text, size_t count)
{
    memmove(text, text + count, strlen(text + count) + 1);
}

/* The last part is the tensor's own name, and stays. */
static bool drop_parts(char *name, const void *words)
{
    while (strchr(name, '.')) {
        if (starts_with_any(name, words))
            cut(name, part_length(name) + 1);
        else
            name += part_length(name) + 1;
    }
    return true;
}

void el_name_canonical(char out[EL_NAME_TEXT_BYTES], const char *name)
{
    el_copy(out, EL_NAME_TEXT_BYTES, name);
    drop_parts(out, (const char *const[]){"module", NULL});
    /* DenseNet's denselayer1.norm.1.weight, from when a layer's name could hold a dot. */
    char *layer = strstr(out, "denselayer");
    if (!layer) return;
    layer += next_part(layer) - layer;
    if (!starts_with_any(layer, (const char *const[]){"norm", "conv", NULL})) return;
    char *dot = layer + part_length(layer);
    if (el_starts_with(dot, ".1.") || el_starts_with(dot, ".2.")) cut(dot, 1);
}

bool el_name_is_inside(const char *name, const char *layer)
{
    size_t length = strlen(layer);
    return strncmp(name, layer, length) == 0 && name[length] == '.' && name[length + 1];
}

static bool enter(char *name, const void *layer)
{
    if (!el_name_is_inside(name, layer)) return false;
    cut(name, strlen(layer) + 1);
    return true;
}

static size_t count_modules(const char *name)
{
    size_t count = 0;
    for (; el_name_is_inside(name, "module"); name = next_part(name))
        count++;
    return count;
}

/* How many times every tensor is inside a "module". */
static size_t count_common_modules(const el_layout *layout)
{
    size_t common = SIZE_MAX;
    for (size_t i = 0; i < layout->count; i++) {
        const char *name = layout->tensors[i].name;
        size_t count = count_modules(name);
        if (layout->tensors[i].role == EL_ROLE_MODEL &&
            !el_same(name + count * strlen("module."), EL_AVERAGING_COUNTER))
            common = EL_MIN(common, count);
    }
    return common == SIZE_MAX ? 0 : common;
}

static bool drop_modules(char *name, const void *count)
{
    if (count_modules(name) < *(const size_t *)count) return false;
    cut(name, *(const size_t *)count * strlen("module."));
    return true;
}

el_status el_names_unwrap(el_weights *weights, el_error *err)
{
    EL_TRY(el_weights_rename(weights, drop_parts, wrappers, err));
    size_t count = count_common_modules(&weights->layout);
    return count > 0 ? el_weights_rename(weights, drop_modules, &count, err) : EL_OK;
}

static bool has_part(const char *name, const char *part)
{
    size_t length = part_length(part);
    while (*name && !(part_length(name) == length && strncmp(name, part, length) == 0))
        name = next_part(name);
    return *name != '\0';
}

void el_names_note_wrappers(el_weights *weights)
{
    char *found = weights->wrappers;
    for (size_t i = 0; i < weights->layout.count; i++) {
        const char *name = weights->layout.tensors[i].name;
        if (weights->layout.tensors[i].role != EL_ROLE_MODEL) continue;
        bool first = !*found; /* which shows a wrapper as often as it was applied */
        for (const char *part = el_weights_stored_name(weights, i); *part; part = next_part(part)) {
            size_t length = part_length(part);
            if (part_length(name) == length && strncmp(name, part, length) == 0)
                name = next_part(name);
            else if (first || !has_part(found, part))
                el_append(found, sizeof weights->wrappers, "%.*s.", (int)length, part);
        }
    }
}

el_status el_names_enter(el_weights *weights, const char *prefix, bool *found, el_error *err)
{
    *found = false;
    for (size_t i = 0; i < weights->layout.count; i++)
        *found |= weights->layout.tensors[i].role == EL_ROLE_MODEL &&
                  el_name_is_inside(weights->layout.tensors[i].name, prefix);
    if (!*found) return EL_OK;
    EL_TRY(el_weights_rename(weights, enter, prefix, err));
    return el_names_unwrap(weights, err);
}
