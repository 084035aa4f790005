/* The classes of a data set: which of the model's outputs each name has. */
#ifndef EL_TRAINER_DATA_CLASSES_H
#define EL_TRAINER_DATA_CLASSES_H

#include "trainer/data/name_list.h"

enum { EL_CLASS_LIMIT = 1000000 };

/* Zero is an empty one. */
typedef struct {
    el_name_list names; /* by label, as they were given */
    /* By label, in UTF-8: in a name that is not, each byte beyond ASCII is written as %XX. */
    const char **texts;
    el_name_list sorted; /* holds the texts, tagged with their label */
    bool numbered;       /* each name is its own label */
} el_classes;

void el_classes_deinit(el_classes *classes);

/* Each fills empty classes. The first gives the names their labels in order. */
el_status el_classes_from_names(el_classes *out, const el_name_list *names, el_error *err);
/* From each image's class, tagged with its line. Whole numbers are their own labels; other names
 * are sorted. EL_INVALID for a name that looks like a slip, which would become a class of its own.
 */
el_status el_classes_from_column(el_classes *out, const el_name_list *column, el_error *err);

/* "07" and "7.0" also find "7". */
bool el_classes_find(const el_classes *classes, const char *name, uint32_t *out);

#endif
