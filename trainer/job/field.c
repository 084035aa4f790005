#include "trainer/job/field.h"

#include <math.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"

el_status el_field_expected(const char *what, const json_t *value, el_error *err)
{
    char shown[120];
    el_json_show(shown, sizeof shown, value);
    return el_fail(err, EL_INVALID, "expected %s, not %s", what, shown);
}

el_status el_field_flag(const el_field *field, json_t *value, void *member, el_error *err)
{
    (void)field;
    if (!json_is_boolean(value)) return el_field_expected("true or false", value, err);
    *(bool *)member = json_is_true(value);
    return EL_OK;
}

static bool in_range(const el_field *field, const json_t *value)
{
    double number = json_number_value(value);
    return json_is_number(value) && number >= field->min && number <= field->max;
}

el_status el_field_integer(const el_field *field, json_t *value, void *member, el_error *err)
{
    double number = json_number_value(value);
    if (in_range(field, value) && number == floor(number)) {
        *(uint64_t *)member = (uint64_t)number;
        return EL_OK;
    }
    char what[80];
    el_format(what, sizeof what, "a whole number from %.0f to %.0f", field->min, field->max);
    return el_field_expected(what, value, err);
}

el_status el_field_real(const el_field *field, json_t *value, void *member, el_error *err)
{
    if (in_range(field, value)) {
        *(double *)member = json_number_value(value) + 0.0; /* -0 becomes 0 */
        return EL_OK;
    }
    char what[80];
    el_format(what, sizeof what, "a number from %.10g to %.10g", field->min, field->max);
    return el_field_expected(what, value, err);
}

el_status el_field_text(const el_field *field, json_t *value, void *member, el_error *err)
{
    const char *text = json_string_value(value);
    if (!text) return el_field_expected("text in quotes", value, err);
    if (!*text) return el_fail(err, EL_INVALID, "it is empty");
    if (el_copy(member, field->bytes, text)) return EL_OK;
    return el_fail(err, EL_INVALID, "it may have at most %zu bytes", field->bytes - 1);
}

el_status el_field_text_or_false(const el_field *field, json_t *value, void *member, el_error *err)
{
    if (json_is_string(value)) return el_field_text(field, value, member, err);
    if (!json_is_false(value)) return el_field_expected("text in quotes, or false", value, err);
    *(char *)member = '\0';
    return EL_OK;
}

bool el_field_is_text(const el_field *field)
{
    return field->read == el_field_text || field->read == el_field_text_or_false;
}

el_status el_field_choice(const el_field *field, json_t *value, void *member, el_error *err)
{
    const char *text = json_string_value(value);
    el_suggestion suggestion = {.typed = text ? text : ""};
    char what[256] = "";
    for (const char *const *choice = field->choices; *choice; choice++) {
        if (el_same(*choice, suggestion.typed)) {
            *(const char **)member = *choice;
            return EL_OK;
        }
        el_suggestion_offer(&suggestion, *choice);
        const char *joint = choice[1] ? ", " : " or ";
        el_append(what, sizeof what, "%s\"%s\"", *what ? joint : "", *choice);
    }
    el_status status = el_field_expected(what, value, err);
    if (text && el_suggestion_is_close(&suggestion))
        el_append(err->message, sizeof err->message, "; did you mean \"%s\"?", suggestion.best);
    return status;
}

el_status el_field_list(const el_field *field, json_t *value, void *member, el_error *err)
{
    if (!json_is_array(value)) return el_field_expected("a list, from [ to ]", value, err);
    if ((double)json_array_size(value) > field->max)
        return el_fail(err, EL_INVALID, "it may have at most %.0f items", field->max);
    *(json_t **)member = value;
    return EL_OK;
}

json_t *el_field_get(const el_field *field, const void *record)
{
    const char *member = (const char *)record + field->offset;
    if (field->read == el_field_flag) return json_boolean(*(const bool *)member);
    if (el_field_is_text(field)) return *member ? el_json_string(member) : NULL;
    if (field->read == el_field_choice) return json_string(*(const char *const *)member);
    json_t *number = NULL;
    if (field->read == el_field_integer)
        number = json_integer((json_int_t) * (const uint64_t *)member);
    if (field->read == el_field_real) number = json_real(*(const double *)member);
    if (in_range(field, number)) return number;
    json_decref(number);
    return NULL;
}

static el_status reset(const el_field *field, void *member, el_error *err)
{
    memset(member, 0, field->bytes);
    if (!field->fallback) return EL_OK;
    json_t *value = json_loads(field->fallback, JSON_DECODE_ANY, NULL);
    if (!value) return el_fail_nomem(err, "reading its default");
    el_status status = field->read(field, value, member, err);
    json_decref(value);
    return status;
}

el_status el_field_set(const el_field *field, json_t *value, void *record, el_error *err)
{
    void *member = (char *)record + field->offset;
    el_status status =
        json_is_null(value) ? reset(field, member, err) : field->read(field, value, member, err);
    if (status != EL_OK) el_error_prefix(err, "%s", field->key);
    return status;
}

el_status el_field_op(json_t *item, const char *const *names, const char *example, size_t *out,
                      el_error *err)
{
    json_t *value = json_object_get(item, "op");
    if (!value || json_is_null(value)) {
        char what[120];
        el_format(what, sizeof what, "an object with \"op\", such as %s", example);
        return el_field_expected(what, item, err);
    }
    const char *name;
    el_field field = {"op", el_field_choice, .bytes = sizeof name, .choices = names};
    EL_TRY(el_field_set(&field, value, &name, err));
    for (*out = 0; names[*out] != name;)
        ++*out;
    return EL_OK;
}

const el_field *el_field_find(const el_field *fields, size_t count, const char *key)
{
    for (size_t i = 0; i < count; i++)
        if (el_same(fields[i].key, key)) return &fields[i];
    return NULL;
}
