#include "storage/torch/alignment.h"

#include <stdlib.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "storage/weights/names.h"

enum { PASS_LIMIT = 3 };

typedef struct {
    const el_layout *layout;
    bool *free; /* for each tensor: it may be a parameter, and no group has it yet */
} pool;

static bool can_be(const pool *p, const el_numbered *parameter, size_t tensor)
{
    return p->free[tensor] &&
           (!parameter->has_shape || el_same_shape(&parameter->form, &p->layout->tensors[tensor]));
}

/* The earliest and the latest match in order are the same only if there is no other. */
static bool align_group(const pool *p, el_numbered *group, size_t count)
{
    size_t tensor = 0;
    for (size_t i = 0; i < count; i++) {
        while (tensor < p->layout->count && !can_be(p, &group[i], tensor))
            tensor++;
        if (tensor == p->layout->count) return false;
        group[i].tensor = tensor++;
    }
    tensor = p->layout->count;
    for (size_t i = count; i-- > 0;) {
        while (!can_be(p, &group[i], --tensor)) {
        }
        if (tensor != group[i].tensor) return false;
    }
    for (size_t i = 0; i < count; i++)
        p->free[group[i].tensor] = false;
    return true;
}

static void forget(el_numbered *parameters, size_t count)
{
    for (size_t i = 0; i < count; i++)
        parameters[i].tensor = EL_UNMATCHED;
}

/* A group that is settled leaves fewer choices for the others. */
static bool align_groups(const pool *p, el_numbered *parameters, size_t count)
{
    bool settled = false;
    forget(parameters, count);
    for (size_t pass = 0; pass < PASS_LIMIT && !settled; pass++) {
        settled = true;
        for (size_t begin = 0, end = 0; begin < count; begin = end) {
            while (end < count && parameters[end].group == parameters[begin].group)
                end++;
            el_numbered *group = &parameters[begin];
            if (group->tensor != EL_UNMATCHED || align_group(p, group, end - begin)) continue;
            forget(group, end - begin);
            settled = false;
        }
    }
    if (!settled) forget(parameters, count);
    return settled;
}

/* Tied weights are one parameter, under the first of their names. */
static el_status fill_pool(const pool *p, const el_weights *weights, bool with_targets,
                           el_error *err)
{
    json_t *places = json_object();
    bool whole = true;
    for (size_t i = 0; whole && i < p->layout->count; i++) {
        const el_tensor_info *tensor = &p->layout->tensors[i];
        el_placement_id place = el_placement_identify(&weights->origins[i].place);
        p->free[i] = el_is_parameter(tensor) &&
                     (with_targets || !el_name_is_target(tensor->name)) &&
                     !json_object_get(places, place.text);
        whole = !p->free[i] || json_object_set_new(places, place.text, json_null()) == 0;
    }
    json_decref(places);
    return whole ? EL_OK : el_fail_nomem(err, "reading the optimizer");
}

/* For each shape, a list of the free tensors that have it. */
static bool list_by_shape(const pool *p, json_t *shapes)
{
    for (size_t i = 0; i < p->layout->count; i++) {
        if (!p->free[i]) continue;
        el_form shape = el_show_shape(&p->layout->tensors[i]);
        if (!json_object_get(shapes, shape.text) &&
            json_object_set_new(shapes, shape.text, json_array()) != 0)
            return false;
        if (json_array_append_new(json_object_get(shapes, shape.text),
                                  json_integer((json_int_t)i)) != 0)
            return false;
    }
    return true;
}

/* A parameter for which no tensor is left shows that the optimizer is another model's. */
static el_status match_unique_shapes(const pool *p, el_numbered *parameters, size_t count,
                                     el_error *err)
{
    json_t *shapes = json_object();
    bool whole = list_by_shape(p, shapes);
    for (size_t i = 0; whole && i < count; i++) {
        if (!parameters[i].has_shape) continue;
        const json_t *tensors = json_object_get(shapes, el_show_shape(&parameters[i].form).text);
        if (json_array_size(tensors) > 1) continue;
        size_t tensor = (size_t)json_integer_value(json_array_get(tensors, 0));
        if (!tensors || !p->free[tensor]) {
            forget(parameters, count);
            break;
        }
        p->free[tensor] = false;
        parameters[i].tensor = tensor;
    }
    json_decref(shapes);
    return whole ? EL_OK : el_fail_nomem(err, "reading the optimizer");
}

static el_status find_shared_shape(const pool *p, const el_numbered *parameters, size_t count,
                                   bool *found, el_error *err)
{
    json_t *shapes = json_object();
    bool whole = list_by_shape(p, shapes);
    for (size_t i = 0; whole && i < count; i++)
        *found |=
            parameters[i].has_shape &&
            json_array_size(json_object_get(shapes, el_show_shape(&parameters[i].form).text)) > 1;
    json_decref(shapes);
    return whole ? EL_OK : el_fail_nomem(err, "reading the optimizer");
}

el_status el_align_parameters(const el_weights *weights, el_numbered *parameters, size_t count,
                              bool *aligned, bool *assumed, el_error *err)
{
    const pool p = {&weights->layout, calloc(weights->layout.count + 1, sizeof *p.free)};
    if (!p.free) return el_fail_nomem(err, "reading the optimizer");
    el_status status = EL_OK;
    *aligned = *assumed = false;
    for (int with_targets = 1; status == EL_OK && !*aligned && with_targets >= 0; with_targets--) {
        status = fill_pool(&p, weights, with_targets, err);
        *aligned = status == EL_OK && align_groups(&p, parameters, count);
    }
    bool has_groups = count > 0 && parameters[0].group != parameters[count - 1].group;
    if (status == EL_OK) status = fill_pool(&p, weights, false, err);
    if (status == EL_OK && !*aligned) status = match_unique_shapes(&p, parameters, count, err);
    if (status == EL_OK && *aligned && has_groups)
        status = find_shared_shape(&p, parameters, count, assumed, err);
    free(p.free);
    return status;
}
