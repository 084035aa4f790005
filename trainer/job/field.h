/* A key of a JSON object, the values that it may have, and the struct member that takes them. */
#ifndef EL_TRAINER_JOB_FIELD_H
#define EL_TRAINER_JOB_FIELD_H

#include <jansson.h>
#include <stdbool.h>

#include "common/base/error.h"

typedef struct el_field el_field;

/* Checks a value and stores it in `member`. The error does not name the key. */
typedef el_status el_field_reader(const el_field *field, json_t *value, void *member,
                                  el_error *err);

struct el_field {
    const char *key;
    el_field_reader *read;
    size_t offset, bytes;
    const char *fallback; /* the default, in JSON; without one the member is all zeros */
    double min, max;
    const char *const *choices; /* ends with NULL */
};

#define EL_MEMBER(type, member)                                                                    \
    .offset = offsetof(type, member), .bytes = sizeof(((type *)0)->member)
#define EL_CHOICES(...)                                                                            \
    .choices = (const char *const[])                                                               \
    {                                                                                              \
        __VA_ARGS__, NULL                                                                          \
    }

el_field_reader el_field_flag;          /* into a bool */
el_field_reader el_field_integer;       /* into a uint64_t; 2.0 and 1e3 are whole numbers too */
el_field_reader el_field_real;          /* into a double */
el_field_reader el_field_text;          /* into an array of char; never empty */
el_field_reader el_field_text_or_false; /* likewise, but false leaves it empty */
el_field_reader el_field_choice; /* into a const char *, which then points at one of `choices` */

el_field_reader el_field_list; /* into a json_t *, which borrows the value */

/* Sets the field in `record`; null stands for the default. The error starts with the key. */
el_status el_field_set(const el_field *field, json_t *value, void *record, el_error *err);
/* The member as JSON, for a field with one of the first six readers above, and if its value could
 * be given for it; otherwise, and if memory runs out, NULL. */
json_t *el_field_get(const el_field *field, const void *record);
/* Which of `names`, a list that ends with NULL, is the "op" of a list's item. `example` is such an
 * item. */
el_status el_field_op(json_t *item, const char *const *names, const char *example, size_t *out,
                      el_error *err);
/* Whether the member is an array of char. */
bool el_field_is_text(const el_field *field);
/* NULL if there is no such key. */
const el_field *el_field_find(const el_field *fields, size_t count, const char *key);
/* Fails with "expected WHAT, not VALUE". */
el_status el_field_expected(const char *what, const json_t *value, el_error *err);

#endif
