#include "trainer/job/transform_list.h"

#include "common/base/text.h"
#include "trainer/data/transform.h"

static el_status read_per_channel(const el_field *field, json_t *value, void *member, el_error *err)
{
    el_per_channel *numbers = member;
    bool listed = json_is_array(value);
    numbers->count = listed ? json_array_size(value) : 1;
    if (numbers->count == 0 || numbers->count > EL_CHANNEL_LIMIT)
        return el_field_expected("one number, or one for each channel", value, err);
    for (size_t i = 0; i < numbers->count; i++) {
        json_t *number = listed ? json_array_get(value, i) : value;
        EL_TRY(el_field_real(field, number, &numbers->values[i], err));
    }
    return EL_OK;
}

static el_status read_size(const el_field *field, json_t *value, void *member, el_error *err)
{
    el_size *size = member;
    if (!json_is_array(value)) return el_field_integer(field, value, &size->height, err);
    if (json_array_size(value) != 2)
        return el_field_expected("one number, or [HEIGHT, WIDTH]", value, err);
    EL_TRY(el_field_integer(field, json_array_get(value, 0), &size->height, err));
    return el_field_integer(field, json_array_get(value, 1), &size->width, err);
}

static el_status read_range(const el_field *field, json_t *value, void *member, el_error *err)
{
    el_interval *range = member;
    if (json_array_size(value) == 2) {
        EL_TRY(el_field_real(field, json_array_get(value, 0), &range->low, err));
        EL_TRY(el_field_real(field, json_array_get(value, 1), &range->high, err));
        if (range->low <= range->high) return EL_OK;
    }
    return el_field_expected("[LOWEST, HIGHEST]", value, err);
}

#define AT(member) EL_MEMBER(el_transform, member)

static const el_field pad_fields[] = {
    {"pixels", el_field_integer, AT(pixels), .max = EL_SIDE_LIMIT},
};

/* All but random_resized_crop have only the first. */
static const el_field size_fields[] = {
    {"size", read_size, AT(size), .min = 1, .max = EL_SIDE_LIMIT},
    {"scale", read_range, AT(scale), "[0.08, 1]", .min = 1e-6, .max = 1},
    {"ratio", read_range, AT(ratio), "[0.75, 1.3333333333333333]", .min = 1e-3, .max = 1e3},
};

static const el_field normalize_fields[] = {
    {"mean", read_per_channel, AT(mean), .min = -1e6, .max = 1e6},
    {"std", read_per_channel, AT(std), .min = 1e-6, .max = 1e6},
};

/* A field without a default is required. */
typedef struct {
    const el_field *fields;
    size_t field_count;
} operation;

static const operation operations[EL_TRANSFORM_OPS] = {
    [EL_TRANSFORM_PAD] = {pad_fields, EL_COUNT(pad_fields)},
    [EL_TRANSFORM_RANDOM_CROP] = {size_fields, 1},
    [EL_TRANSFORM_RESIZE] = {size_fields, 1},
    [EL_TRANSFORM_CENTER_CROP] = {size_fields, 1},
    [EL_TRANSFORM_RANDOM_RESIZED_CROP] = {size_fields, EL_COUNT(size_fields)},
    [EL_TRANSFORM_NORMALIZE] = {normalize_fields, EL_COUNT(normalize_fields)},
};

static el_status check_key(el_transform_op op, const char *key, el_error *err)
{
    const operation *kind = &operations[op];
    if (el_same(key, "op") || el_field_find(kind->fields, kind->field_count, key)) return EL_OK;
    el_suggestion suggestion = {.typed = key};
    for (size_t i = 0; i < kind->field_count; i++)
        el_suggestion_offer(&suggestion, kind->fields[i].key);
    el_error_set(err, EL_INVALID, "unknown key \"%.100s\" for %s", key, el_transform_names[op]);
    if (op == EL_TRANSFORM_RANDOM_CROP && el_starts_with(key, "pad"))
        el_append(err->message, sizeof err->message, "; put a \"pad\" transform before it");
    else if (suggestion.best)
        el_append(err->message, sizeof err->message, "; did you mean \"%s\"?", suggestion.best);
    return EL_INVALID;
}

static el_status read_transform(json_t *item, el_transform *out, el_error *err)
{
    size_t op;
    EL_TRY(el_field_op(item, el_transform_names, "{\"op\": \"pad\", \"pixels\": 2}", &op, err));
    *out = (el_transform){.op = (el_transform_op)op};
    const char *key;
    json_t *value;
    json_object_foreach (item, key, value)
        EL_TRY(check_key(out->op, key, err));

    const operation *kind = &operations[out->op];
    for (size_t i = 0; i < kind->field_count; i++) {
        const el_field *field = &kind->fields[i];
        value = json_object_get(item, field->key);
        if (!value) value = json_null();
        if (json_is_null(value) && !field->fallback)
            return el_fail(err, EL_INVALID, "%s needs \"%s\"", el_transform_names[out->op],
                           field->key);
        EL_TRY(el_field_set(field, value, out, err));
    }
    return EL_OK;
}

el_status el_field_transforms(const el_field *field, json_t *value, void *member, el_error *err)
{
    (void)field;
    el_transforms *transforms = member;
    if (!json_is_array(value)) return el_field_expected("a list, from [ to ]", value, err);
    if (json_array_size(value) > EL_TRANSFORM_LIMIT)
        return el_fail(err, EL_INVALID, "it may have at most %d items", EL_TRANSFORM_LIMIT);
    transforms->count = json_array_size(value);
    for (size_t i = 0; i < transforms->count; i++) {
        el_status status = read_transform(json_array_get(value, i), &transforms->items[i], err);
        if (status != EL_OK) {
            el_error_prefix(err, "item %zu", i + 1);
            return status;
        }
    }
    return EL_OK;
}
