#include "storage/weights/backbone.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "storage/weights/names.h"

#define FIRST_BLOCK ".0.conv1.weight"

enum { ENCODER_DEPTH_LIMIT = 6, NUMBER_LIMIT = 64, STEM_LAYERS = 2 };

/* These hold the backbone only if nothing but auxiliaries stands beside them. */
static const char *const holders[] = {
    "backbone", "encoder", "net", "model", "convnet", "trunk", "resnet", "feature_extractor", NULL};

static bool holds_backbone(const el_layout *layout, const char *layer, bool must_be_alone)
{
    bool found = false;
    for (size_t i = 0; i < layout->count; i++) {
        const el_tensor_info *tensor = &layout->tensors[i];
        if (tensor->role != EL_ROLE_MODEL) continue;
        if (el_name_is_inside(tensor->name, layer))
            found = true;
        else if (must_be_alone && !el_name_is_auxiliary(tensor->name))
            return false;
    }
    return found;
}

static const char *find_encoder(const el_layout *layout)
{
    for (const char *const *layer = el_online_names; *layer; layer++)
        if (holds_backbone(layout, *layer, false)) return *layer;
    for (const char *const *layer = holders; *layer; layer++)
        if (holds_backbone(layout, *layer, !el_same(*layer, "backbone"))) return *layer;
    return NULL;
}

static void list_dropped(el_weights *weights, el_renamer *rename, const void *context)
{
    for (size_t i = 0; i < weights->layout.count; i++) {
        const el_tensor_info *tensor = &weights->layout.tensors[i];
        char name[EL_NAME_TEXT_BYTES];
        el_copy(name, sizeof name, tensor->name);
        if (tensor->role == EL_ROLE_MODEL && !rename(name, context))
            el_shown_names_add(&weights->left_out, el_weights_stored_name(weights, i));
    }
}

static bool keep_inside(char *name, const void *layer)
{
    return el_name_is_inside(name, layer);
}

static el_status enter(el_weights *weights, const char *layer, bool *changed, el_error *err)
{
    list_dropped(weights, keep_inside, layer);
    return el_names_enter(weights, layer, changed, err);
}

static bool drop_auxiliary(char *name, const void *unused)
{
    (void)unused;
    return !el_name_is_auxiliary(name);
}

/* The number that is the name's first part, and what follows it; NUMBER_LIMIT if there is none. */
static size_t number_of(const char *name, const char **rest)
{
    char *end;
    size_t number = strtoul(name, &end, 10);
    *rest = end;
    return isdigit((unsigned char)*name) && *end == '.' ? EL_MIN(number, NUMBER_LIMIT)
                                                        : NUMBER_LIMIT;
}

/* nn.Sequential(*resnet.children()), the usual way to cut a head off, numbers the layers. Gives the
 * prefix, with its dot, if the name is that of a stage's first tensor there. */
static bool starts_stage(const el_layout *layout, const char *name, char prefix[EL_NAME_TEXT_BYTES])
{
    if (!el_ends_with(name, FIRST_BLOCK)) return false;
    const char *part = name + strlen(name) - strlen(FIRST_BLOCK);
    while (part > name && part[-1] != '.')
        part--;
    const char *rest;
    char norm[EL_NAME_TEXT_BYTES];
    el_format(prefix, EL_NAME_TEXT_BYTES, "%.*s", (int)(part - name), name);
    el_format(norm, sizeof norm, "%s1.running_mean", prefix);
    return number_of(part, &rest) < NUMBER_LIMIT && el_layout_find(layout, norm);
}

/* Counts up to two, and gives the prefix of the first. */
static size_t count_numbered_resnets(const el_layout *layout, char first[EL_NAME_TEXT_BYTES])
{
    size_t count = 0;
    for (size_t i = 0; i < layout->count && count < 2; i++) {
        char prefix[EL_NAME_TEXT_BYTES];
        if (!starts_stage(layout, layout->tensors[i].name, prefix)) continue;
        if (count == 0) el_copy(first, EL_NAME_TEXT_BYTES, prefix);
        count = el_same(first, prefix) ? 1 : 2;
    }
    return count;
}

bool el_has_numbered_resnet(const el_layout *layout)
{
    char prefix[EL_NAME_TEXT_BYTES];
    return count_numbered_resnets(layout, prefix) > 0;
}

/* For each number, the stage that it is, from 1, or else 0. Which numbers those are depends on the
 * layers without tensors: CIFAR's ResNets have no maxpool, and some have no ReLU. */
typedef struct {
    size_t of[NUMBER_LIMIT + 1];
} stages;

/* False if other layers with tensors stand before the last stage, as in a deep stem. */
static bool find_stages(const el_layout *layout, const char *prefix, stages *out)
{
    bool used[NUMBER_LIMIT + 1] = {0};
    *out = (stages){0};
    for (size_t i = 0; i < layout->count; i++) {
        const char *rest;
        if (!el_starts_with(layout->tensors[i].name, prefix)) continue;
        size_t number = number_of(layout->tensors[i].name + strlen(prefix), &rest);
        used[number] = true;
        out->of[number] |= el_same(rest, FIRST_BLOCK);
    }
    size_t count = 0;
    bool in_head = false;
    for (size_t number = STEM_LAYERS; number < NUMBER_LIMIT; number++) {
        if (out->of[number] && in_head) return false;
        if (out->of[number]) out->of[number] = ++count;
        in_head |= used[number] && !out->of[number];
    }
    return true;
}

/* A numbered layer after the stages is a head. */
static bool name_layer(char *name, const void *context)
{
    const stages *found = context;
    const char *rest;
    size_t number = number_of(name, &rest);
    if (number == NUMBER_LIMIT) return !el_name_is_auxiliary(name);
    char tail[EL_NAME_TEXT_BYTES];
    el_copy(tail, sizeof tail, rest);
    if (number < STEM_LAYERS)
        return el_format(name, EL_NAME_TEXT_BYTES, "%s%s", number ? "bn1" : "conv1", tail);
    return found->of[number] &&
           el_format(name, EL_NAME_TEXT_BYTES, "layer%zu%s", found->of[number], tail);
}

static el_status name_numbered_resnet(el_weights *weights, bool *changed, el_error *err)
{
    char layer[EL_NAME_TEXT_BYTES];
    stages found;
    if (count_numbered_resnets(&weights->layout, layer) != 1 ||
        !find_stages(&weights->layout, layer, &found))
        return EL_OK;
    if (*layer) {
        layer[strlen(layer) - 1] = '\0';
        EL_TRY(enter(weights, layer, changed, err));
    }
    *changed = true;
    list_dropped(weights, name_layer, &found);
    return el_weights_rename(weights, name_layer, &found, err);
}

el_status el_backbone_take(el_weights *weights, bool *changed, el_error *err)
{
    *changed = false;
    for (size_t depth = 0; depth < ENCODER_DEPTH_LIMIT; depth++) {
        const char *layer = find_encoder(&weights->layout);
        if (!layer) break;
        EL_TRY(enter(weights, layer, changed, err));
    }
    list_dropped(weights, drop_auxiliary, NULL);
    EL_TRY(el_weights_rename(weights, drop_auxiliary, NULL, err));
    *changed |= weights->left_out.count > 0;
    return name_numbered_resnet(weights, changed, err);
}
