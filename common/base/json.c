#include "common/base/json.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

const char *el_json_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

int64_t el_json_integer(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

double el_json_real(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

bool el_json_flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

bool el_json_choice(const json_t *object, const char *key, const char *const *names, size_t count,
                    size_t *out_index)
{
    const char *text = el_json_text(object, key);
    for (size_t i = 0; i < count; i++) {
        if (!el_same(text, names[i])) continue;
        *out_index = i;
        return true;
    }
    return false;
}

json_t *el_json_string(const char *text)
{
    json_t *string = json_string(text);
    if (string) return string;
    char *plain = strdup(text);
    if (!plain) return NULL;
    for (char *next = plain; *next; next++)
        if ((unsigned char)*next >= 0x80) *next = '?';
    string = json_string(plain);
    free(plain);
    return string;
}

size_t el_json_exact_flags(const json_t *value)
{
    const size_t brief = JSON_ENCODE_ANY | JSON_REAL_PRECISION(15);
    char *text = json_dumps(value, brief);
    json_t *again = text ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    bool is_exact = json_equal(value, again);
    json_decref(again);
    free(text);
    return is_exact ? brief : JSON_ENCODE_ANY;
}

void el_json_show(char *out, size_t size, const json_t *value)
{
    char *text = value ? json_dumps(value, el_json_exact_flags(value)) : NULL;
    if (!el_copy(out, size, text ? text : "nothing") && size > 4) el_copy(out + size - 4, 4, "...");
    free(text);
}

bool el_json_values_agree(const json_t *a, const json_t *b)
{
    const json_t *path_a = json_object_get(a, EL_JSON_PATH);
    const json_t *path_b = json_object_get(b, EL_JSON_PATH);
    if (!path_a || !path_b) return json_equal(path_a ? path_a : a, path_b ? path_b : b);
    const json_t *contents_a = json_object_get(a, EL_JSON_CONTENTS);
    const json_t *contents_b = json_object_get(b, EL_JSON_CONTENTS);
    const json_t *input_a = json_object_get(a, EL_JSON_INPUT);
    const json_t *input_b = json_object_get(b, EL_JSON_INPUT);
    bool are_inputs = input_a && input_b;
    if (!contents_a || !contents_b) return !are_inputs || json_equal(input_a, input_b);
    return json_equal(contents_a, contents_b) || (!are_inputs && json_equal(path_a, path_b));
}

bool el_json_agree(json_t *a, json_t *b)
{
    if (!a || !b || json_object_size(a) != json_object_size(b)) return false;
    const char *key;
    json_t *value;
    json_object_foreach (a, key, value)
        if (!el_json_values_agree(value, json_object_get(b, key))) return false;
    return true;
}

static void add_difference(char *out, size_t size, const char *key, const json_t *here,
                           const json_t *other, const char *there)
{
    char mine[200];
    char theirs[200];
    el_json_show(mine, sizeof mine, here);
    el_json_show(theirs, sizeof theirs, other);
    el_append(out, size, "\n%s: %s here, %s %s", key, mine, theirs, there);
}

size_t el_json_differences(char *out, size_t size, json_t *here, json_t *other, const char *there)
{
    size_t count = 0;
    const char *key;
    json_t *value;
    json_object_foreach (here, key, value) {
        if (el_json_values_agree(value, json_object_get(other, key))) continue;
        add_difference(out, size, key, value, json_object_get(other, key), there);
        count++;
    }
    json_object_foreach (other, key, value) {
        if (json_object_get(here, key)) continue;
        add_difference(out, size, key, NULL, value, there);
        count++;
    }
    return count;
}
