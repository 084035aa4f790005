/* A folder of four IDX files, as MNIST has them. */
#include <stdlib.h>

#include "common/base/text.h"
#include "trainer/data/idx.h"
#include "trainer/data/resident.h"

typedef struct {
    el_resident resident;
    el_idx images[EL_SPLITS];
} idx_state;

static el_status count_classes(el_sample_store *store, const el_idx *file, const uint8_t *labels,
                               el_error *err)
{
    size_t given = store->config->classes;
    size_t highest = 0;
    for (size_t i = 1; i < file->count; i++)
        if (labels[i] > labels[highest]) highest = i;
    size_t needed = (size_t)labels[highest] + 1;
    if (given != 0 && needed > given)
        return el_fail(err, EL_INVALID,
                       "%s: sample %zu has the label %d, but model.classes is %zu, which allows "
                       "0 to %zu",
                       file->path.text, highest, labels[highest], given, given - 1);
    store->classes = EL_MAX(store->classes, needed);
    return EL_OK;
}

static el_status open_split(el_sample_store *store, el_split split, el_error *err)
{
    idx_state *self = store->state;
    const char *folder = store->config->path.text;
    el_idx *images = &self->images[split];
    el_idx labels;
    EL_TRY(el_idx_find(images, folder, split == EL_TRAIN_SET, EL_IDX_IMAGES, err));
    EL_TRY(el_idx_find(&labels, folder, split == EL_TRAIN_SET, EL_IDX_LABELS, err));
    if (labels.count != images->count)
        return el_fail(err, EL_INVALID, "%s: it has %zu label%s, but %s has %zu image%s",
                       labels.path.text, labels.count, el_plural(labels.count),
                       el_path_name(images->path.text), images->count, el_plural(images->count));
    store->samples[split] = el_sample_store_limited(store, split, images->count);
    EL_TRY(el_idx_read(&labels, labels.count, &self->resident.labels[split], err));
    return count_classes(store, &labels, self->resident.labels[split], err);
}

static el_status open_store(el_sample_store *store, el_error *err)
{
    idx_state *self = store->state = calloc(1, sizeof *self);
    if (!self) return el_fail_nomem(err, "opening the data");
    EL_TRY(open_split(store, EL_TRAIN_SET, err));
    const uint8_t *labels = self->resident.labels[EL_TRAIN_SET];
    store->has_two_classes = el_labels_vary(labels, store->samples[EL_TRAIN_SET], labels[0]);
    if (!store->config->no_test_set) EL_TRY(open_split(store, EL_TEST_SET, err));
    const el_idx *train = &self->images[EL_TRAIN_SET];
    const el_idx *test = store->config->no_test_set ? train : &self->images[EL_TEST_SET];
    if (test->height != train->height || test->width != train->width)
        return el_fail(err, EL_INVALID, "%s: its images are %zux%zu, but those of %s are %zux%zu",
                       test->path.text, test->height, test->width, el_path_name(train->path.text),
                       train->height, train->width);
    store->shape = (el_image_shape){1, train->height, train->width};
    store->memory_bytes = el_resident_bytes(store);
    return EL_OK;
}

static el_status load(el_sample_store *store, el_error *err)
{
    idx_state *self = store->state;
    for (size_t split = 0; split < el_sample_store_splits(store); split++)
        EL_TRY(el_idx_read(&self->images[split], store->samples[split],
                           &self->resident.pixels[split], err));
    store->digest = el_resident_digest(store);
    return EL_OK;
}

const el_sample_store_ops el_idx_store = {"idx",
                                          el_idx_any_in,
                                          open_store,
                                          load,
                                          el_resident_read,
                                          el_resident_name_sample,
                                          el_resident_close};
