#include "trainer/data/resident.h"

#include <stdlib.h>
#include <xxhash.h>

#include "common/base/text.h"

bool el_labels_vary(const uint8_t *labels, size_t count, uint8_t first)
{
    for (size_t i = 0; i < count; i++)
        if (labels[i] != first) return true;
    return false;
}

size_t el_resident_bytes(const el_sample_store *store)
{
    size_t samples = store->samples[EL_TRAIN_SET] + store->samples[EL_TEST_SET];
    return samples * (el_image_values(store->shape) + 1);
}

uint64_t el_resident_digest(const el_sample_store *store)
{
    const el_resident *self = store->state;
    uint64_t digest = store->shape.width; /* the same bytes in other rows are other images */
    for (size_t split = 0; split < el_sample_store_splits(store); split++) {
        size_t samples = store->samples[split];
        digest = XXH3_64bits_withSeed(self->pixels[split], samples * el_image_values(store->shape),
                                      digest);
        digest = XXH3_64bits_withSeed(self->labels[split], samples, digest);
    }
    return digest;
}

el_status el_resident_read(const el_sample_store *store, el_split split, size_t index,
                           const el_crop_hint *hint, el_image *image, int32_t *label, el_error *err)
{
    (void)hint, (void)err;
    const el_resident *self = store->state;
    EL_ASSERT(self->pixels[split]);
    *image = (el_image){.shape = store->shape,
                        .pixels = self->pixels[split] + index * el_image_values(store->shape)};
    *label = self->labels[split][index];
    return EL_OK;
}

void el_resident_name_sample(const el_sample_store *store, el_split split, size_t index,
                             el_path *out)
{
    el_format(out->text, sizeof out->text, "%s: %s sample %zu", store->config->path.text,
              split == EL_TRAIN_SET ? "training" : "test", index);
}

void el_resident_close(el_sample_store *store)
{
    el_resident *self = store->state;
    for (size_t split = 0; self && split < EL_SPLITS; split++) {
        free(self->pixels[split]);
        free(self->labels[split]);
    }
    free(self);
}
