#include "storage/weights/fit.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "storage/weights/adapter.h"
#include "storage/weights/backbone.h"
#include "storage/weights/differences.h"
#include "storage/weights/elements.h"
#include "storage/weights/kinds.h"
#include "storage/weights/match.h"
#include "storage/weights/names.h"

typedef struct {
    el_weights *weights;
    const el_fit_rules *rules;
    const el_layout *model;
    el_match match;
    el_fit_report *report;
    el_differences differences;
    el_error *err;
} fitting;

static bool fits(const el_tensor_info *ours, const el_tensor_info *theirs)
{
    /* Early releases of PyTorch kept a scalar as a vector of one. */
    bool both_scalar = ours->dims == 0 && theirs->dims == 1 && theirs->shape[0] == 1;
    return (both_scalar || el_same_shape(ours, theirs)) &&
           el_elements_convertible(theirs->dtype, ours->dtype);
}

static bool in_optional_head(const el_fit_rules *rules, const char *name)
{
    return rules->head && !rules->needs_head && el_name_is_inside(name, rules->head);
}

static const char *allowed_option(const el_fit_rules *rules)
{
    return rules->allowed_option ? rules->allowed_option : "--allow-mismatch";
}

static bool is_allowed(const el_fit_rules *rules, const char *name)
{
    for (const char *next = rules->allowed; next && *next; next += strspn(next, ", ")) {
        char pattern[EL_NAME_TEXT_BYTES];
        size_t length = strcspn(next, ", ");
        el_format(pattern, sizeof pattern, "%.*s", (int)length, next);
        if (fnmatch(pattern, name, 0) == 0) return true;
        el_append(pattern, sizeof pattern, ".*");
        if (fnmatch(pattern, name, 0) == 0) return true;
        next += length;
    }
    return false;
}

static const el_tensor_info *stored_for(const fitting *f, size_t index)
{
    size_t stored = f->match.stored[index];
    return stored == EL_NO_MATCH ? NULL : &f->weights->layout.tensors[stored];
}

static size_t first_tied(const fitting *f, size_t index)
{
    return f->rules->tied_to ? f->rules->tied_to[index] : index;
}

/* A name that the user lets differ gives way to one that must fit. */
static int claim_to_fill(const fitting *f, size_t index)
{
    const el_tensor_info *ours = &f->model->tensors[index];
    if (!stored_for(f, index) || !fits(ours, stored_for(f, index))) return 0;
    return is_allowed(f->rules, ours->name) ? 1 : 2;
}

/* Fills the tied tensors that lack values from those that have them. */
static el_status match_tied(fitting *f)
{
    size_t *best = calloc(f->model->count + 1, sizeof *best);
    if (!best) return el_fail_nomem(f->err, "matching tied tensors");
    for (size_t i = 0; i < f->model->count; i++) {
        size_t first = first_tied(f, i);
        if (first == i || claim_to_fill(f, i) > claim_to_fill(f, best[first])) best[first] = i;
    }
    for (size_t i = 0; i < f->model->count; i++) {
        size_t source = best[first_tied(f, i)];
        bool gives_way = !stored_for(f, i) || is_allowed(f->rules, f->model->tensors[i].name);
        if (gives_way && claim_to_fill(f, source) > 0) f->match.stored[i] = f->match.stored[source];
    }
    free(best);
    return EL_OK;
}

static el_status check_tied(const fitting *f, const uint8_t *bytes)
{
    for (size_t i = 0; i < f->model->count; i++) {
        const el_tensor_info *ours = &f->model->tensors[i];
        const el_tensor_info *first = &f->model->tensors[first_tied(f, i)];
        if (ours == first || memcmp(bytes + ours->offset, bytes + first->offset, ours->bytes) == 0)
            continue;
        if (!stored_for(f, i) || !stored_for(f, first_tied(f, i)))
            return el_fail(f->err, EL_INVALID,
                           "%s and %s are one tensor in the model, so neither can be new alone",
                           first->name, ours->name);
        return el_fail(
            f->err, EL_INVALID,
            "%s: %s and %s are one tensor in the model, but differ there.\nUntie them in "
            "the model, or name the one to leave out in %s.",
            f->weights->path.text, first->name, ours->name, allowed_option(f->rules));
    }
    return EL_OK;
}

/* A head is taken whole or not at all: a bias is no use without its weight. */
static bool head_fits(const fitting *f)
{
    for (size_t i = 0; i < f->model->count; i++) {
        const el_tensor_info *ours = &f->model->tensors[i];
        if (in_optional_head(f->rules, ours->name) && !el_name_is_batch_counter(ours->name) &&
            !(stored_for(f, i) && fits(ours, stored_for(f, i))))
            return false;
    }
    return true;
}

static void judge_model(fitting *f)
{
    bool new_head = f->rules->renews_head || !head_fits(f);
    for (size_t i = 0; i < f->model->count; i++) {
        const el_tensor_info *ours = &f->model->tensors[i];
        const el_tensor_info *theirs = stored_for(f, i);
        if (ours->role != EL_ROLE_MODEL) continue;
        bool renewed = new_head && in_optional_head(f->rules, ours->name);
        if (theirs && fits(ours, theirs) && !renewed) {
            f->report->loaded++;
            continue;
        }
        /* The base model stays as the program has loaded it. */
        if (!theirs && f->weights->is_adapter && !el_adapter_owns(ours->name)) continue;
        if (!theirs && el_name_is_batch_counter(ours->name)) {
            f->report->new_counters++;
            continue;
        }
        if (!renewed && !is_allowed(f->rules, ours->name))
            el_differences_add(&f->differences, ours->name, ours, theirs);
        el_shown_names_add(&f->report->kept, ours->name);
        if (theirs) el_shown_names_add(&f->report->left_out, theirs->name);
        f->match.stored[i] = EL_NO_MATCH;
    }
}

/* A layer that is loaded needs its extra state, even if it is named like a head. */
static bool is_state_of_loaded_layer(const fitting *f, const char *name)
{
    if (!el_name_is_extra_state(name)) return false;
    char layer[EL_NAME_TEXT_BYTES];
    el_format(layer, sizeof layer, "%.*s", (int)(strlen(name) - strlen("_extra_state")), name);
    for (size_t i = 0; i < f->model->count; i++)
        if (stored_for(f, i) && el_starts_with(f->model->tensors[i].name, layer)) return true;
    return false;
}

/* Spare layers within the prefix mean another network, as when a ResNet-34 meets a ResNet-18. */
static void judge_leftovers(fitting *f)
{
    const el_layout *stored = &f->weights->layout;
    for (size_t i = 0; i < stored->count; i++) {
        const el_tensor_info *theirs = &stored->tensors[i];
        if (theirs->role != EL_ROLE_MODEL || f->match.taken[i]) continue;
        el_shown_names_add(&f->report->left_out, theirs->name);
        char canonical[EL_NAME_TEXT_BYTES];
        el_name_canonical(canonical, theirs->name);
        if (!el_starts_with(canonical, f->match.prefix)) continue;
        const char *name = canonical + strlen(f->match.prefix);
        bool is_spare = el_name_is_auxiliary(name) || el_name_is_batch_counter(name) ||
                        in_optional_head(f->rules, name);
        if ((!is_spare || is_state_of_loaded_layer(f, name)) && !is_allowed(f->rules, name))
            el_differences_add(&f->differences, name, NULL, theirs);
    }
}

static el_status judge(fitting *f)
{
    el_error *err = f->err;
    f->differences = el_differences_begin(err);
    judge_model(f);
    judge_leftovers(f);
    if (el_differences_end(&f->differences) == EL_OK && f->report->loaded > 0) return EL_OK;
    if (f->report->loaded > 0)
        el_append(err->message, sizeof err->message,
                  "\nTo go on without some of them, name those in %s.", allowed_option(f->rules));
    else
        el_append(err->message, sizeof err->message,
                  "\nNot one of them has a name and a shape that the model has.");
    return EL_INVALID;
}

static el_status copy_tensor(const fitting *f, const el_tensor_info *ours,
                             const el_tensor_info *theirs, uint8_t *bytes)
{
    size_t index = (size_t)(theirs - f->weights->layout.tensors);
    uint8_t *to = bytes + ours->offset;
    if (el_same(ours->dtype, theirs->dtype)) return el_weights_read(f->weights, index, to, f->err);
    uint8_t *from = malloc(theirs->bytes + 1);
    if (!from) return el_fail_nomem(f->err, "converting a tensor");
    el_status status = el_weights_read(f->weights, index, from, f->err);
    if (status == EL_OK)
        el_elements_convert(to, ours->dtype, from, theirs->dtype,
                            theirs->bytes / el_dtype_bytes(theirs->dtype));
    free(from);
    f->report->converted_from = theirs->dtype;
    return status;
}

/* The index of the model's parameter that a slot belongs to, or else the slot's own. */
static size_t owner_of(const fitting *f, const el_tensor_info *ours)
{
    char name[EL_NAME_TEXT_BYTES];
    const char *slot;
    const el_tensor_info *parameter =
        el_optimizer_split(ours->name, name, &slot) ? el_layout_find(f->model, name) : NULL;
    return (size_t)((parameter ? parameter : ours) - f->model->tensors);
}

/* The same slot of the stored parameter that fills ours. */
static const el_tensor_info *stored_slot(const fitting *f, const el_tensor_info *ours)
{
    const el_tensor_info *parameter = stored_for(f, owner_of(f, ours));
    if (!parameter || f->report->other_optimizer) return NULL;
    char name[2 * EL_NAME_TEXT_BYTES];
    el_format(name, sizeof name, EL_OPTIMIZER_PREFIX "%s%s", parameter->name,
              strrchr(ours->name, '/'));
    const el_tensor_info *theirs = el_layout_find(&f->weights->layout, name);
    return theirs && fits(ours, theirs) ? theirs : NULL;
}

/* A parameter gets all of its slots or none: Adam's averages are wrong without their step. */
static el_status copy_optimizer(const fitting *f, uint8_t *bytes)
{
    enum { FOUND = 1, LACKING = 2 };
    const el_layout *model = f->model;
    const char *kind = el_kind_of_groups(f->weights->groups);
    if (f->weights->groups && !el_same(kind, el_kind_of_slots(model)))
        f->report->other_optimizer = kind;
    uint8_t *slots = calloc(model->count + 1, 1);
    if (!slots) return el_fail_nomem(f->err, "loading the optimizer");
    for (const el_tensor_info *ours = model->tensors; ours < model->tensors + model->count; ours++)
        if (ours->role == EL_ROLE_OPTIMIZER)
            slots[owner_of(f, ours)] |= stored_slot(f, ours) ? FOUND : LACKING;
    el_status status = EL_OK;
    for (size_t i = 0; status == EL_OK && i < model->count; i++) {
        const el_tensor_info *ours = &model->tensors[i];
        f->report->optimizer_loaded += slots[i] == FOUND;
        f->report->optimizer_kept += slots[i] >= LACKING;
        if (ours->role == EL_ROLE_OPTIMIZER && slots[owner_of(f, ours)] == FOUND)
            status = copy_tensor(f, ours, stored_slot(f, ours), bytes);
    }
    free(slots);
    return status;
}

static el_status copy_all(const fitting *f, uint8_t *bytes)
{
    for (size_t i = 0; i < f->model->count; i++)
        if (stored_for(f, i))
            EL_TRY(copy_tensor(f, &f->model->tensors[i], stored_for(f, i), bytes));
    EL_TRY(check_tied(f, bytes));
    return f->rules->with_optimizer ? copy_optimizer(f, bytes) : EL_OK;
}

static el_status match(fitting *f)
{
    bool changed;
    if (f->weights->is_adapter) EL_TRY(el_adapter_rename(f->weights, f->model, f->err));
    if (el_has_numbered_resnet(&f->weights->layout) && !el_has_numbered_resnet(f->model))
        EL_TRY(el_backbone_take(f->weights, &changed, f->err));
    f->report->left_out = f->weights->left_out;
    f->weights->left_out = (el_shown_names){0};
    EL_TRY(el_match_names(f->model, &f->weights->layout, f->rules->head, &f->match, f->err));
    return match_tied(f);
}

el_status el_weights_fit(el_weights *weights, const el_fit_rules *rules, el_snapshot *model,
                         el_fit_report *out, el_error *err)
{
    *out = (el_fit_report){0};
    fitting f = {
        .weights = weights, .rules = rules, .model = &model->layout, .report = out, .err = err};
    el_status status = match(&f);
    if (status == EL_OK) status = judge(&f);
    if (status != EL_OK) el_error_prefix(err, "%s", weights->path.text);
    if (status == EL_OK) status = copy_all(&f, model->bytes);
    el_copy(out->prefix, sizeof out->prefix, f.match.prefix);
    el_match_deinit(&f.match);
    return status;
}
