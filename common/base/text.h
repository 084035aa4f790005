/* Bounded strings and strict number parsing. Output is always terminated, and cut if need be. */
#ifndef EL_COMMON_BASE_TEXT_H
#define EL_COMMON_BASE_TEXT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

/* Each returns whether all of the text fitted. */
bool el_format(char *out, size_t size, const char *format, ...) EL_PRINTF(3);
bool el_vformat(char *out, size_t size, const char *format, va_list args)
    __attribute__((format(printf, 3, 0)));
bool el_append(char *out, size_t size, const char *format, ...) EL_PRINTF(3);
bool el_copy(char *out, size_t size, const char *text);

bool el_same(const char *a, const char *b);
bool el_starts_with(const char *text, const char *prefix);
bool el_ends_with(const char *text, const char *suffix);
/* "" for one and "s" for any other count. */
const char *el_plural(size_t count);
/* As in "45s" or "1h05m". */
void el_append_duration(char *out, size_t size, double seconds);
/* Replaces control characters other than newline with '?', so that text cannot drive a terminal. */
void el_make_printable(char *text);

/* The whole text must be one decimal number; infinities and NaN are not numbers. */
bool el_parse_integer(const char *text, int64_t *out);
bool el_parse_real(const char *text, double *out);

/* The environment variable as a number from 0 to INT_MAX, or else `fallback`. */
int el_variable_number(const char *variable, int fallback);

/* Finds the valid name nearest to a mistyped one: start with {.typed = ...}, offer every name, and
 * read `best`. A name that starts with what was typed beats any that does not. */
typedef struct {
    const char *typed;
    const char *best;
    size_t distance;
    bool completes;
} el_suggestion;

void el_suggestion_offer(el_suggestion *suggestion, const char *name);
/* Whether `best` is likely to be what was meant. */
bool el_suggestion_is_close(const el_suggestion *suggestion);

#endif
