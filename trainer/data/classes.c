#include "trainer/data/classes.h"

#include <jansson.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

enum { TEXT_BYTES = 3 * NAME_MAX + 1 };

void el_classes_deinit(el_classes *classes)
{
    el_name_list_deinit(&classes->names);
    el_name_list_deinit(&classes->sorted);
    free(classes->texts);
}

/* Only a folder's name can be other than UTF-8, so it fits. */
static const char *as_utf8(const char *name, char scratch[TEXT_BYTES])
{
    json_t *valid = json_string(name);
    json_decref(valid);
    if (valid) return name;
    *scratch = '\0';
    for (const uint8_t *byte = (const uint8_t *)name; *byte; byte++)
        el_append(scratch, TEXT_BYTES, *byte < 0x80 ? "%c" : "%%%02X", *byte);
    return scratch;
}

static el_status add(el_classes *self, const char *name, el_error *err)
{
    if (self->names.count == EL_CLASS_LIMIT)
        return el_fail(err, EL_INVALID, "it has more than %d classes", EL_CLASS_LIMIT);
    char scratch[TEXT_BYTES];
    EL_TRY(el_name_list_add(&self->sorted, as_utf8(name, scratch), (uint32_t)self->names.count,
                            false, err));
    return el_name_list_add(&self->names, name, 0, false, err);
}

static el_status finish(el_classes *self, el_error *err)
{
    self->texts = calloc(self->names.count + 1, sizeof *self->texts);
    if (!self->texts) return el_fail_nomem(err, "listing the classes");
    for (size_t label = 0; label < self->names.count; label++)
        self->texts[label] = el_name_list_at(&self->sorted, label);
    el_name_list_sort(&self->sorted);
    return EL_OK;
}

el_status el_classes_from_names(el_classes *out, const el_name_list *names, el_error *err)
{
    for (size_t i = 0; i < names->count; i++)
        EL_TRY(add(out, el_name_list_at(names, i), err));
    return finish(out, err);
}

/* Digits, and then perhaps ".0", as pandas writes a column that once had a gap. */
static bool is_label(const char *name, size_t *out)
{
    const char *rest = name + strspn(name, "0123456789");
    if (rest == name) return false;
    if (*rest == '.') rest += 1 + strspn(rest + 1, "0");
    *out = strtoul(name, NULL, 10);
    return *rest == '\0' && *out < EL_CLASS_LIMIT;
}

static el_status add_numbers(el_classes *self, size_t highest, el_error *err)
{
    for (size_t label = 0; label <= highest; label++) {
        char name[24];
        el_format(name, sizeof name, "%zu", label);
        EL_TRY(add(self, name, err));
    }
    return EL_OK;
}

static el_status add_distinct(el_classes *self, const el_name_list *column, el_error *err)
{
    el_name_list sorted = *column;
    sorted.items = reallocarray(NULL, column->count, sizeof *sorted.items);
    if (!sorted.items) return el_fail_nomem(err, "listing the classes");
    memcpy(sorted.items, column->items, column->count * sizeof *sorted.items);
    el_name_list_sort(&sorted);
    el_status status = EL_OK;
    for (size_t i = 0; status == EL_OK && i < sorted.count; i++)
        if (i == 0 || !el_same(el_name_list_at(&sorted, i), el_name_list_at(&sorted, i - 1)))
            status = add(self, el_name_list_at(&sorted, i), err);
    free(sorted.items);
    return status;
}

el_status el_classes_from_column(el_classes *out, const el_name_list *column, el_error *err)
{
    EL_ASSERT(column->count > 0);
    size_t highest = 0;
    out->numbered = true;
    for (size_t i = 0; out->numbered && i < column->count; i++) {
        size_t label = 0;
        out->numbered = is_label(el_name_list_at(column, i), &label);
        highest = EL_MAX(highest, label);
    }
    EL_TRY(out->numbered ? add_numbers(out, highest, err) : add_distinct(out, column, err));
    return finish(out, err);
}

bool el_classes_find(const el_classes *classes, const char *name, uint32_t *out)
{
    const el_name_list *sorted = &classes->sorted;
    char scratch[TEXT_BYTES];
    size_t place = el_name_list_find(sorted, as_utf8(name, scratch));
    size_t number;
    if (place == sorted->count && is_label(name, &number)) {
        el_format(scratch, sizeof scratch, "%zu", number);
        place = el_name_list_find(sorted, scratch);
    }
    if (place < sorted->count) *out = sorted->items[place].tag;
    return place < sorted->count;
}
