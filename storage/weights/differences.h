/* The error that lists how stored tensors differ from a model's. What counts as a difference is for
 * the caller to say. */
#ifndef EL_STORAGE_WEIGHTS_DIFFERENCES_H
#define EL_STORAGE_WEIGHTS_DIFFERENCES_H

#include "storage/layout.h"

typedef struct {
    el_error *err; /* is written to even if there turns out to be no difference */
    size_t count;
} el_differences;

el_differences el_differences_begin(el_error *err);
/* Either tensor is NULL if it is missing. */
void el_differences_add(el_differences *list, const char *name, const el_tensor_info *ours,
                        const el_tensor_info *theirs);
/* EL_INVALID if there were any. */
el_status el_differences_end(const el_differences *list);

#endif
