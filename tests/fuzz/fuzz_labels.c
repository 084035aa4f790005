/* A CSV or text file of images and their classes, which are then numbered. */
#include "fuzz.h"
#include "trainer/data/classes.h"
#include "trainer/data/labels.h"

static void number_classes(const el_labels *labels)
{
    el_error err;
    el_classes classes = {0};
    EL_ASSERT(labels->files.count > 0 && labels->files.count == labels->classes.count);
    el_status status = el_classes_from_column(&classes, &labels->classes, &err);
    for (size_t i = 0; status == EL_OK && i < labels->classes.count; i++) {
        uint32_t label;
        EL_ASSERT(el_classes_find(&classes, el_name_list_at(&labels->classes, i), &label));
        EL_ASSERT(label < classes.names.count);
    }
    el_classes_deinit(&classes);
}

bool fuzz_one(const uint8_t *data, size_t size)
{
    el_error err;
    el_labels labels = {0};
    el_status status = el_labels_parse(&labels, data, size, &err);
    EL_ASSERT(status == EL_OK || status == EL_INVALID);
    if (status == EL_OK) number_classes(&labels);
    el_labels_deinit(&labels);
    return status == EL_OK;
}
