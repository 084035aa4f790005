#include "storage/ckpt/commands.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "storage/ckpt/display.h"
#include "storage/weights/elements.h"

typedef struct {
    el_weights *weights;
    uint8_t *buffer;
    const el_tensor_info *tensor; /* the one that is being compared */
} side;

typedef struct {
    size_t count;
    size_t at;      /* the largest difference */
    double largest; /* infinite if one of the two is a NaN */
    double values[2];
} differences;

static double distance(double a, double b)
{
    if (a == b || (isnan(a) && isnan(b))) return 0;
    return isnan(a - b) ? INFINITY : fabs(a - b);
}

/* With one type and no tolerance, bits count: -0 is not 0, and no large integer is rounded. */
static differences compare_values(const side sides[2], double tolerance)
{
    const char *types[] = {sides[0].tensor->dtype, sides[1].tensor->dtype};
    bool same_type = el_same(types[0], types[1]);
    size_t widths[] = {el_dtype_bytes(types[0]), el_dtype_bytes(types[1])};
    el_element_reader *firsts[] = {el_element_reader_for(types[0]),
                                   el_element_reader_for(types[1])};
    el_element_reader *seconds[] = {el_second_reader_for(types[0]), el_second_reader_for(types[1])};
    differences found = {.largest = -1};
    if (same_type && memcmp(sides[0].buffer, sides[1].buffer, sides[0].tensor->bytes) == 0)
        return found;
    for (size_t i = 0; i < sides[0].tensor->bytes / widths[0]; i++) {
        const uint8_t *a = sides[0].buffer + i * widths[0];
        const uint8_t *b = sides[1].buffer + i * widths[1];
        if (same_type && memcmp(a, b, widths[0]) == 0) continue;
        const double values[] = {firsts[0](a), firsts[1](b)};
        double apart =
            hypot(distance(values[0], values[1]),
                  distance(seconds[0] ? seconds[0](a) : 0, seconds[1] ? seconds[1](b) : 0));
        if (apart <= tolerance && (tolerance > 0 || !same_type)) continue;
        found.count++;
        if (apart > found.largest)
            found = (differences){found.count, i, apart, {values[0], values[1]}};
    }
    return found;
}

static el_form show_position(const el_tensor_info *tensor, size_t index)
{
    el_tensor_info position = {.dims = tensor->dims};
    for (size_t dim = tensor->dims; dim-- > 0; index /= tensor->shape[dim])
        position.shape[dim] = index % tensor->shape[dim];
    return el_show_shape(&position);
}

static size_t index_of(const side *s)
{
    return (size_t)(s->tensor - s->weights->layout.tensors);
}

static const el_object *object_of(const side *s)
{
    return s->tensor ? s->weights->origins[index_of(s)].object : NULL;
}

/* Bit for bit, whatever the tolerance: the bytes of a quantized tensor are not its values. */
static el_status compare_objects(side sides[2], bool *differs, el_error *err)
{
    const el_object *objects[] = {object_of(&sides[0]), object_of(&sides[1])};
    size_t count = json_array_size(objects[0]->pieces);
    *differs = objects[0]->pickle_bytes != objects[1]->pickle_bytes ||
               count != json_array_size(objects[1]->pieces) ||
               memcmp(objects[0]->pickle, objects[1]->pickle, objects[0]->pickle_bytes) != 0;
    for (size_t i = 0; i < count && !*differs; i++) {
        size_t bytes[2];
        for (size_t own = 0; own < 2; own++) {
            size_t piece = el_weights_piece(sides[own].weights, objects[own], i);
            bytes[own] = sides[own].weights->layout.tensors[piece].bytes;
            EL_TRY(el_weights_read(sides[own].weights, piece, sides[own].buffer, err));
        }
        *differs = bytes[0] != bytes[1] || memcmp(sides[0].buffer, sides[1].buffer, bytes[0]) != 0;
    }
    if (*differs) el_print_line("%s: differs (%s)", sides[0].tensor->name, objects[0]->kind);
    return EL_OK;
}

static el_status compare_tensor(side sides[2], double tolerance, bool *differs, el_error *err)
{
    const el_tensor_info *a = sides[0].tensor;
    const el_tensor_info *b = sides[1].tensor;
    if (object_of(&sides[0]) && object_of(&sides[1])) return compare_objects(sides, differs, err);
    bool comparable =
        a && b && el_same_shape(a, b) && !object_of(&sides[0]) && !object_of(&sides[1]);
    *differs = !comparable || (tolerance == 0 && !el_same(a->dtype, b->dtype));
    if (*differs)
        el_print_line("%s: %s in A, %s in B", (a ? a : b)->name, el_show_form(a).text,
                      el_show_form(b).text);
    if (!comparable) return EL_OK;
    for (side *s = sides; s < sides + 2; s++)
        EL_TRY(el_weights_read(s->weights, index_of(s), s->buffer, err));
    differences found = compare_values(sides, tolerance);
    if (found.count == 0) return EL_OK;
    *differs = true;
    el_print_line("%s: %zu of %zu values differ, by at most %.3g, at %s: %.9g in A, %.9g in B",
                  a->name, found.count, a->bytes / el_dtype_bytes(a->dtype), found.largest,
                  show_position(a, found.at).text, found.values[0], found.values[1]);
    return EL_OK;
}

static const el_tensor_info *find_in_model(const el_weights *weights, const char *name)
{
    const el_tensor_info *tensor = el_layout_find(&weights->layout, name);
    return tensor && tensor->role == EL_ROLE_MODEL ? tensor : NULL;
}

static el_status compare(side sides[2], double tolerance, bool *differ, el_error *err)
{
    size_t total = 0;
    size_t different = 0;
    for (size_t own = 0; own < 2; own++) {
        const el_layout *layout = &sides[own].weights->layout;
        for (size_t i = 0; i < layout->count; i++) {
            if (layout->tensors[i].role != EL_ROLE_MODEL) continue;
            for (side *s = sides; s < sides + 2; s++)
                s->tensor = find_in_model(s->weights, layout->tensors[i].name);
            if (own == 1 && sides[0].tensor) continue;
            bool differs;
            EL_TRY(compare_tensor(sides, tolerance, &differs, err));
            total++;
            different += differs;
        }
    }
    for (size_t own = 0; own < 2; own++)
        if (*sides[own].weights->other_keys)
            el_print_line("not compared: %s in %c", sides[own].weights->other_keys, "AB"[own]);
    *differ = different > 0;
    if (*differ)
        el_print_line("different: %zu of %zu tensor%s", different, total, el_plural(total));
    else if (tolerance > 0)
        el_print_line("equal within %g: %zu tensor%s", tolerance, total, el_plural(total));
    else
        el_print_line("identical: %zu tensor%s", total, el_plural(total));
    return EL_OK;
}

el_status el_ckpt_diff(const char *const sources[2], const el_source_options options[2],
                       double tolerance, bool *differ, el_error *err)
{
    side sides[2] = {0};
    el_status status = EL_OK;
    for (size_t i = 0; i < 2 && status == EL_OK; i++) {
        status = el_source_open(sources[i], &options[i], &sides[i].weights, err);
        if (status == EL_OK) status = el_weights_check_whole(sides[i].weights, NULL, err);
        if (status == EL_OK)
            status = el_weights_buffer(sides[i].weights, EL_ROLE_MODEL, &sides[i].buffer, err);
    }
    if (status == EL_OK) status = compare(sides, tolerance, differ, err);
    for (size_t i = 0; i < 2; i++) {
        el_weights_destroy(sides[i].weights);
        free(sides[i].buffer);
    }
    return status;
}
