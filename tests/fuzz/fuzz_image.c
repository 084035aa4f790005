/* A whole image file, which is then cropped and resized as well. */
#include "fuzz.h"
#include "trainer/data/decode.h"
#include "trainer/data/transform.h"

enum { SIDE = 5, QUICK_PIXELS = 1 << 16 };

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
el_status __real_el_image_init(el_image *image, el_image_shape shape, el_error *err);
el_status __wrap_el_image_init(el_image *image, el_image_shape shape, el_error *err);

/* A few bytes can describe a huge image, which would only slow the fuzzer down. */
el_status __wrap_el_image_init(el_image *image, el_image_shape shape, el_error *err)
{
    if (shape.height * shape.width > QUICK_PIXELS) return el_fail(err, EL_DAMAGED, "too large");
    return __real_el_image_init(image, shape, err);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static const el_transforms crop = {{{EL_TRANSFORM_RANDOM_RESIZED_CROP, .size = {SIDE, SIDE},
                                     .scale = {0.08, 1}, .ratio = {0.5, 2}}},
                                   1};

static el_crop part_used(const void *size, el_image_shape shape)
{
    return el_transforms_source(&crop, shape, *(const size_t *)size);
}

static el_status load(const uint8_t *data, size_t size, const el_crop_hint *focus)
{
    el_error err;
    el_image image = {0};
    float out[EL_RGB * SIDE * SIDE];
    el_status status = el_decode(&image, data, size, focus, &err);
    if (status == EL_OK)
        status = el_transforms_apply(&crop, out, (el_image_shape){EL_RGB, SIDE, SIDE}, &image, size,
                                     &err);
    el_image_deinit(&image);
    return status;
}

bool fuzz_one(const uint8_t *data, size_t size)
{
    el_status status = load(data, size, NULL);
    EL_ASSERT(status == load(data, size, &(el_crop_hint){part_used, &size}));
    EL_ASSERT(status == EL_OK || status == EL_DAMAGED);
    return status == EL_OK;
}
