#include "storage/weights/differences.h"

#include "common/base/text.h"

enum { LISTED = 10 };

el_differences el_differences_begin(el_error *err)
{
    el_error_set(err, EL_INVALID, "its tensors do not fit the job's model:");
    return (el_differences){.err = err};
}

void el_differences_add(el_differences *list, const char *name, const el_tensor_info *ours,
                        const el_tensor_info *theirs)
{
    el_error *err = list->err;
    if (++list->count > LISTED) return;
    if (theirs && el_same(theirs->dtype, EL_DTYPE_OBJECT))
        el_append(err->message, sizeof err->message,
                  "\n%.100s: no plain tensor there, and only those are loaded", name);
    else
        el_append(err->message, sizeof err->message, "\n%.100s: %s in the model, %s there", name,
                  el_show_form(ours).text, el_show_form(theirs).text);
}

el_status el_differences_end(const el_differences *list)
{
    el_error *err = list->err;
    if (list->count > LISTED)
        el_append(err->message, sizeof err->message, "\nand %zu more", list->count - LISTED);
    return list->count == 0 ? EL_OK : EL_INVALID;
}
