#include "common/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool el_vformat(char *out, size_t size, const char *format, va_list args)
{
    int length = vsnprintf(out, size, format, args);
    if (length < 0) out[0] = '\0';
    return length >= 0 && (size_t)length < size;
}

bool el_format(char *out, size_t size, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    bool fitted = el_vformat(out, size, format, args);
    va_end(args);
    return fitted;
}

bool el_append(char *out, size_t size, const char *format, ...)
{
    size_t used = strlen(out);
    va_list args;
    va_start(args, format);
    bool fitted = el_vformat(out + used, size - used, format, args);
    va_end(args);
    return fitted;
}

bool el_copy(char *out, size_t size, const char *text)
{
    return el_format(out, size, "%s", text);
}

bool el_same(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

bool el_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool el_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text);
    size_t tail = strlen(suffix);
    return length >= tail && el_same(text + length - tail, suffix);
}

const char *el_plural(size_t count)
{
    return count == 1 ? "" : "s";
}

void el_make_printable(char *text)
{
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        if ((byte < ' ' && byte != '\n') || byte == 0x7f) *text = '?';
    }
}

void el_append_duration(char *out, size_t size, double seconds)
{
    uint64_t whole = (uint64_t)EL_MIN(seconds + 0.999, 1e12);
    uint64_t minutes = whole / 60;
    uint64_t hours = minutes / 60;
    if (minutes == 0)
        el_append(out, size, "%" PRIu64 "s", whole);
    else if (hours == 0)
        el_append(out, size, "%" PRIu64 "m%02" PRIu64 "s", minutes, whole % 60);
    else
        el_append(out, size, "%" PRIu64 "h%02" PRIu64 "m", hours, minutes % 60);
}

bool el_parse_integer(const char *text, int64_t *out)
{
    char *end;
    errno = 0;
    long long value = strtoll(text, &end, 10);
    if (errno != 0 || end == text || *end != '\0') return false;
    *out = value;
    return true;
}

int el_variable_number(const char *variable, int fallback)
{
    const char *text = getenv(variable);
    int64_t value;
    bool valid = text && el_parse_integer(text, &value) && value >= 0 && value <= INT_MAX;
    return valid ? (int)value : fallback;
}

bool el_parse_real(const char *text, double *out)
{
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end != '\0' || !isfinite(value)) return false;
    *out = value;
    return true;
}

/* Edit distance between the first 63 bytes of each, ignoring case. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t row[64];
    size_t a_length = strnlen(a, EL_COUNT(row) - 1);
    size_t b_length = strnlen(b, EL_COUNT(row) - 1);
    for (size_t j = 0; j < EL_COUNT(row); j++)
        row[j] = j;
    for (size_t i = 0; i < a_length; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < b_length; j++) {
            bool differ = tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]);
            size_t replace = diagonal + differ;
            size_t insert = EL_MIN(row[j], row[j + 1]) + 1;
            diagonal = row[j + 1];
            row[j + 1] = EL_MIN(replace, insert);
        }
    }
    return row[b_length];
}

void el_suggestion_offer(el_suggestion *suggestion, const char *name)
{
    size_t distance = edit_distance(suggestion->typed, name);
    bool completes = *suggestion->typed && el_starts_with(name, suggestion->typed);
    bool better = completes != suggestion->completes ? completes : distance < suggestion->distance;
    if (suggestion->best && !better) return;
    suggestion->best = name;
    suggestion->distance = distance;
    suggestion->completes = completes;
}

bool el_suggestion_is_close(const el_suggestion *suggestion)
{
    return suggestion->completes || suggestion->distance <= strlen(suggestion->typed) / 2;
}
