#include "trainer/data/classes.h"

#include <ctype.h>
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

enum { TEXT_BYTES = 3 * NAME_MAX + 1, ACCENTED = 1 };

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

/* pandas writes 7.0 in a column that once had a gap, and NumPy 7.000e+00. */
static bool is_label(const char *name, size_t *out)
{
    double number;
    if (!el_parse_real(name, &number) || number < 0 || number >= EL_CLASS_LIMIT) return false;
    *out = (size_t)number;
    return number == floor(number);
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

static bool is_repeat(const el_name_list *sorted, size_t i)
{
    return i > 0 && i < sorted->count &&
           el_same(el_name_list_at(sorted, i), el_name_list_at(sorted, i - 1));
}

/* Numbers may stand beside names, as digits do beside letters, but not only beside one-offs. */
static el_status check_strays(const el_name_list *sorted, el_error *err)
{
    size_t numbers = 0;
    size_t stray = sorted->count;
    for (size_t i = 0; i < sorted->count; i++) {
        const char *name = el_name_list_at(sorted, i);
        double ignored;
        if (el_parse_real(name, &ignored))
            numbers++;
        else if (is_repeat(sorted, i) && !el_same(name, "NA"))
            return EL_OK;
        else
            stray = i;
    }
    if (numbers == 0 || stray == sorted->count) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "line %" PRIu32 " has the class \"%.200s\", where other rows have numbers",
                   sorted->items[stray].tag, el_name_list_at(sorted, stray));
}

/* Writes a name in lower case and without a final full stop, with full-width forms as ASCII and
 * each accented Latin letter as ACCENTED. Returns whether it had accents as separate characters. */
static bool fold(const char *name, char *out)
{
    bool decomposed = false;
    size_t count = 0;
    for (const uint8_t *at = (const uint8_t *)name; *at; at++) {
        if ((*at == 0xCC || (*at == 0xCD && at[1] < 0xB0)) && at[1] && count > 0) {
            out[count - 1] = ACCENTED; /* U+0300 to U+036F */
            decomposed = true;
            at++;
        } else if (*at >= 0xC3 && *at <= 0xC8 && at[1]) {
            out[count++] = ACCENTED; /* U+00C0 to U+023F */
            at++;
        } else if (*at == 0xEF && (at[1] == 0xBC || at[1] == 0xBD) && at[2]) {
            int wide = (at[1] & 1) << 6 | (at[2] & 0x3F); /* from U+FF00 */
            out[count++] = (char)tolower(wide + ' ');
            at += 2;
        } else {
            out[count++] = (char)tolower(*at);
        }
    }
    out[count - (count > 1 && out[count - 1] == '.')] = '\0';
    return decomposed;
}

/* Single letters may well differ only in case. */
static el_status check_spellings(const el_name_list *names, el_name_list *folded, el_error *err)
{
    for (size_t i = 0; i < names->count; i++) {
        const char *name = el_name_list_at(names, i);
        char key[TEXT_BYTES];
        if (strlen(name) >= sizeof key) continue;
        bool decomposed = fold(name, key);
        if (strlen(key) > 1) EL_TRY(el_name_list_add(folded, key, (uint32_t)i, decomposed, err));
    }
    el_name_list_sort(folded);
    for (size_t i = 1; i < folded->count; i++) {
        const el_name *pair = &folded->items[i - 1];
        if (is_repeat(folded, i) &&
            (pair[0].flag != pair[1].flag || !strchr(el_name_list_at(folded, i), ACCENTED)))
            return el_fail(err, EL_INVALID,
                           "\"%.200s\" and \"%.200s\" seem to be two spellings of one class; spell "
                           "them alike, or rename one",
                           el_name_list_at(names, pair[0].tag),
                           el_name_list_at(names, pair[1].tag));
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
    el_status status = check_strays(&sorted, err);
    for (size_t i = 0; status == EL_OK && i < sorted.count; i++)
        if (!is_repeat(&sorted, i)) status = add(self, el_name_list_at(&sorted, i), err);
    free(sorted.items);
    el_name_list folded = {0};
    if (status == EL_OK) status = check_spellings(&self->names, &folded, err);
    el_name_list_deinit(&folded);
    return status;
}

/* Beside classes that are -1 and 1 it is a class. Beside outputs' indices it often means "none". */
static el_status check_minus_one(const el_name_list *column, el_error *err)
{
    const el_name *unlabelled = NULL;
    bool has_zero = false;
    for (size_t i = 0; i < column->count; i++) {
        const char *name = el_name_list_at(column, i);
        double number;
        size_t label;
        if (is_label(name, &label))
            has_zero |= label == 0;
        else if (!el_parse_real(name, &number) || number != -1)
            return EL_OK;
        else if (!unlabelled)
            unlabelled = &column->items[i];
    }
    if (!unlabelled || !has_zero) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "line %" PRIu32 " has the class -1, which may mean that it has none; remove "
                   "such rows, or number the classes from 0",
                   unlabelled->tag);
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
    if (!out->numbered) EL_TRY(check_minus_one(column, err));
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
