/* Small additions to jansson. */
#ifndef EL_COMMON_BASE_JSON_H
#define EL_COMMON_BASE_JSON_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

/* A field's value, or "" or 0 if `object` is NULL or has no such field of that type. */
const char *el_json_text(const json_t *object, const char *key);
int64_t el_json_integer(const json_t *object, const char *key);
double el_json_real(const json_t *object, const char *key);
bool el_json_flag(const json_t *object, const char *key);
/* Finds a field's text among `names`, as for an enum. False if it is none of them. */
bool el_json_choice(const json_t *object, const char *key, const char *const *names, size_t count,
                    size_t *out_index);

/* As json_string, but for paths and messages: bytes that are not UTF-8 become '?'. */
json_t *el_json_string(const char *text);
/* The flags to dump `value` with, so that its reals are short and yet read back the same. */
size_t el_json_exact_flags(const json_t *value);
/* A short rendering of any value, for messages; "nothing" for NULL. */
void el_json_show(char *out, size_t size, const json_t *value);

/* In settings, {"a path": TEXT} stands for a file or a folder. It has its "contents" if the program
 * may read it, and under "input" its last part if the program surely does. */
#define EL_JSON_PATH "a path"
#define EL_JSON_CONTENTS "contents"
#define EL_JSON_INPUT "input"

/* As json_equal, but paths agree by their contents; only what may be an output may change in its
 * place. Without contents, as for a URL, inputs agree by their last parts and other paths always. A
 * path also agrees with its own text, which is what it was taken for while it did not exist. */
bool el_json_values_agree(const json_t *a, const json_t *b);
/* Whether two flat objects agree on every key. False if either is NULL. */
bool el_json_agree(json_t *a, json_t *b);
/* Appends a line "\nKEY: A here, B <there>" to `out` for each key on which two flat objects
 * differ, and returns how many do. */
size_t el_json_differences(char *out, size_t size, json_t *here, json_t *other, const char *there);

#endif
