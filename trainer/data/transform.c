#include "trainer/data/transform.h"

#include <math.h>

#include "common/base/random.h"
#include "common/base/text.h"
#include "trainer/data/canvas.h"
#include "trainer/data/resample.h"

enum { CROP_ATTEMPTS = 10 };

const char *const el_transform_names[EL_TRANSFORM_OPS + 1] = {
    [EL_TRANSFORM_PAD] = "pad",
    [EL_TRANSFORM_RANDOM_CROP] = "random_crop",
    [EL_TRANSFORM_FLIP] = "flip",
    [EL_TRANSFORM_RESIZE] = "resize",
    [EL_TRANSFORM_CENTER_CROP] = "center_crop",
    [EL_TRANSFORM_RANDOM_RESIZED_CROP] = "random_resized_crop",
    [EL_TRANSFORM_NORMALIZE] = "normalize",
};

static double for_channel(const el_per_channel *numbers, size_t channel)
{
    return numbers->values[numbers->count == 1 ? 0 : channel];
}

/* Gives a height and width of 0 if they are 0 in `in`, and the transform does not fix them. */
static el_image_shape shape_after(const el_transform *transform, el_image_shape in)
{
    el_size size = transform->size;
    size_t frame = in.height == 0 ? 0 : 2 * transform->pixels;
    size_t shorter = EL_MAX(EL_MIN(in.height, in.width), 1);
    switch (transform->op) {
    case EL_TRANSFORM_PAD:
        return (el_image_shape){in.channels, in.height + frame, in.width + frame};
    case EL_TRANSFORM_FLIP:
    case EL_TRANSFORM_NORMALIZE: return in;
    case EL_TRANSFORM_RESIZE:
        if (size.width > 0) break;
        return (el_image_shape){in.channels, in.height * size.height / shorter,
                                in.width * size.height / shorter};
    case EL_TRANSFORM_RANDOM_CROP:
    case EL_TRANSFORM_CENTER_CROP:
    case EL_TRANSFORM_RANDOM_RESIZED_CROP: break;
    }
    return (el_image_shape){in.channels, size.height, size.width > 0 ? size.width : size.height};
}

static el_status check_count(const char *name, const el_per_channel *numbers, size_t channels,
                             el_error *err)
{
    if (numbers->count == 1 || numbers->count == channels) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "normalize has %zu values in \"%s\", but the images have %zu channel%s",
                   numbers->count, name, channels, el_plural(channels));
}

static el_status check_step(const el_transform *transform, el_image_shape in, bool normalized,
                            el_error *err)
{
    el_transform_op op = transform->op;
    el_image_shape out = shape_after(transform, in);
    if (op == EL_TRANSFORM_NORMALIZE) {
        EL_TRY(check_count("mean", &transform->mean, in.channels, err));
        EL_TRY(check_count("std", &transform->std, in.channels, err));
    }
    if (normalized && (op == EL_TRANSFORM_RESIZE || op == EL_TRANSFORM_RANDOM_RESIZED_CROP))
        return el_fail(err, EL_INVALID, "%s must come before normalize", el_transform_names[op]);
    if (op == EL_TRANSFORM_RANDOM_CROP && in.height > 0 &&
        (out.height > in.height || out.width > in.width))
        return el_fail(err, EL_INVALID,
                       "random_crop cannot cut %zux%zu out of %zux%zu; pad or resize first",
                       out.height, out.width, in.height, in.width);
    if (out.height > EL_SIDE_LIMIT || out.width > EL_SIDE_LIMIT)
        return el_fail(err, EL_INVALID, "the images become %zux%zu; the limit is %d pixels a side",
                       out.height, out.width, EL_SIDE_LIMIT);
    return EL_OK;
}

el_status el_transforms_shape(const el_transforms *transforms, el_image_shape in,
                              el_image_shape *out, el_error *err)
{
    bool normalized = false;
    for (size_t i = 0; i < transforms->count; i++) {
        const el_transform *transform = &transforms->items[i];
        EL_TRY(check_step(transform, in, normalized, err));
        normalized |= transform->op == EL_TRANSFORM_NORMALIZE;
        in = shape_after(transform, in);
    }
    if (in.height == 0)
        return el_fail(err, EL_INVALID,
                       "image files may have any size, and these transforms do not give them one; "
                       "add a crop, such as {\"op\": \"center_crop\", \"size\": 224}, or "
                       "{\"op\": \"resize\", \"size\": [HEIGHT, WIDTH]}");
    *out = in;
    return EL_OK;
}

/* A window that is longer than the image holds all of it, at a random place. */
static ptrdiff_t random_start(size_t image, size_t window, uint64_t random)
{
    if (window <= image) return (ptrdiff_t)(random % (image - window + 1));
    return -(ptrdiff_t)(random % (window - image + 1));
}

static el_crop random_window(el_image_shape in, size_t height, size_t width, uint64_t key)
{
    return (el_crop){random_start(in.height, height, el_random(key, 0)),
                     random_start(in.width, width, el_random(key, 1)), height, width};
}

/* Python rounds a half to the even side, as rint does. */
static ptrdiff_t central_start(size_t image, size_t window)
{
    if (window > image) return -(ptrdiff_t)((window - image) / 2);
    return (ptrdiff_t)rint((double)(image - window) / 2);
}

static double uniform(double low, double high, uint64_t key, uint64_t counter)
{
    return low + (high - low) * el_random_unit(key, counter);
}

/* Draws an area and a ratio until they fit, and failing that takes as much of the middle as the
 * range of ratios allows. */
static el_crop random_region(const el_transform *transform, el_image_shape in, uint64_t key)
{
    double height = (double)in.height;
    double width = (double)in.width;
    el_interval scale = transform->scale;
    el_interval ratio = transform->ratio;
    for (uint64_t attempt = 0; attempt < CROP_ATTEMPTS; attempt++) {
        uint64_t draw = el_random(key, attempt);
        double area = height * width * uniform(scale.low, scale.high, draw, 2);
        double aspect = exp(uniform(log(ratio.low), log(ratio.high), draw, 3));
        double rows = rint(sqrt(area / aspect));
        double columns = rint(sqrt(area * aspect));
        if (rows >= 1 && rows <= height && columns >= 1 && columns <= width)
            return random_window(in, (size_t)rows, (size_t)columns, draw);
    }
    size_t rows = (size_t)fmin(height, fmax(rint(width / ratio.low), 1));
    size_t columns = (size_t)fmin(width, fmax(rint(height * ratio.high), 1));
    return (el_crop){(ptrdiff_t)((in.height - rows) / 2), (ptrdiff_t)((in.width - columns) / 2),
                     rows, columns};
}

static const el_norm *make_norm(el_norm *out, const el_transform *transform, size_t channels)
{
    for (size_t channel = 0; channel < channels; channel++) {
        out->mean[channel] = (float)for_channel(&transform->mean, channel);
        out->std[channel] = (float)for_channel(&transform->std, channel);
    }
    return out;
}

static el_crop all_of(el_image_shape shape)
{
    return (el_crop){0, 0, shape.height, shape.width};
}

/* What the transform takes from an image of shape `in`. */
static el_crop window_of(const el_transform *transform, el_image_shape in, uint64_t key)
{
    el_image_shape out = shape_after(transform, in);
    ptrdiff_t frame = (ptrdiff_t)transform->pixels;
    switch (transform->op) {
    case EL_TRANSFORM_PAD: return (el_crop){-frame, -frame, out.height, out.width};
    case EL_TRANSFORM_RANDOM_CROP: return random_window(in, out.height, out.width, key);
    case EL_TRANSFORM_CENTER_CROP:
        return (el_crop){central_start(in.height, out.height), central_start(in.width, out.width),
                         out.height, out.width};
    case EL_TRANSFORM_RANDOM_RESIZED_CROP: return random_region(transform, in, key);
    case EL_TRANSFORM_FLIP:
    case EL_TRANSFORM_RESIZE:
    case EL_TRANSFORM_NORMALIZE: break;
    }
    return all_of(in);
}

static bool lies_within(el_crop window, el_image_shape shape)
{
    return window.top >= 0 && (size_t)window.top + window.height <= shape.height &&
           window.left >= 0 && (size_t)window.left + window.width <= shape.width;
}

/* Whether the transform after `index`, which gives `shape`, merely keeps a part. If so, a resize
 * need compute no more than that. *part is what is kept in either case. */
static bool is_cropped_next(const el_transforms *transforms, size_t index, el_image_shape shape,
                            uint64_t key, el_crop *part)
{
    *part = all_of(shape);
    if (index + 1 == transforms->count) return false;
    const el_transform *next = &transforms->items[index + 1];
    if (next->op != EL_TRANSFORM_RANDOM_CROP && next->op != EL_TRANSFORM_CENTER_CROP) return false;
    el_crop window = window_of(next, shape, el_random(key, index + 1));
    if (!lies_within(window, shape)) return false;
    *part = window;
    return true;
}

el_crop el_transforms_source(const el_transforms *transforms, el_image_shape in, uint64_t key)
{
    if (transforms->count == 0) return all_of(in);
    const el_transform *first = transforms->items;
    el_crop part = window_of(first, in, el_random(key, 0));
    if (first->op != EL_TRANSFORM_RESIZE) return lies_within(part, in) ? part : all_of(in);
    el_image_shape out = shape_after(first, in);
    (void)is_cropped_next(transforms, 0, out, key, &part);
    return el_resample_source(out.height, out.width, part, in);
}

/* Applies the transform at *index, or that and the next, and moves *index on. */
static el_status apply(el_canvas *canvas, const el_transforms *transforms, size_t *index,
                       size_t channels, uint64_t key, el_error *err)
{
    size_t i = (*index)++;
    const el_transform *transform = &transforms->items[i];
    el_image_shape out = shape_after(transform, canvas->shape);
    uint64_t own_key = el_random(key, i);
    el_crop window = window_of(transform, canvas->shape, own_key);
    switch (transform->op) {
    case EL_TRANSFORM_PAD:
    case EL_TRANSFORM_RANDOM_CROP:
    case EL_TRANSFORM_CENTER_CROP: return el_canvas_cut(canvas, window, err);
    case EL_TRANSFORM_FLIP: return el_random(own_key, 0) % 2 ? el_canvas_flip(canvas, err) : EL_OK;
    case EL_TRANSFORM_NORMALIZE:
        return el_canvas_normalize(canvas, channels, make_norm(&(el_norm){0}, transform, channels),
                                   err);
    case EL_TRANSFORM_RESIZE:
    case EL_TRANSFORM_RANDOM_RESIZED_CROP: break;
    }
    EL_TRY(el_canvas_cut(canvas, window, err));
    if (is_cropped_next(transforms, i, out, key, &window)) ++*index;
    return el_canvas_resize(canvas, out.height, out.width, window, err);
}

/* A normalize at the end is done while writing, which saves a copy in floats. Gives how many
 * transforms come before it. Without one, `out` changes no value. */
static size_t split_off_norm(const el_transforms *transforms, size_t channels, el_norm *out)
{
    static const el_transform none = {.mean = {{0}, 1}, .std = {{1}, 1}};
    size_t count = transforms->count;
    bool has_one = count > 0 && transforms->items[count - 1].op == EL_TRANSFORM_NORMALIZE;
    (void)make_norm(out, has_one ? &transforms->items[count - 1] : &none, channels);
    return count - has_one;
}

bool el_transforms_keep_bytes(const el_transforms *transforms, size_t channels, el_norm *out)
{
    size_t count = split_off_norm(transforms, channels, out);
    for (size_t i = 0; i < count; i++)
        if (transforms->items[i].op == EL_TRANSFORM_NORMALIZE) return false;
    return true;
}

static el_status apply_all(const el_transforms *transforms, void *out, bool as_bytes,
                           el_image_shape shape, const el_image *image, uint64_t key, el_error *err)
{
    el_norm norm;
    size_t count = split_off_norm(transforms, shape.channels, &norm);
    el_canvas canvas = el_canvas_of(image);
    el_status status = EL_OK;
    for (size_t i = 0; status == EL_OK && i < count;) {
        el_transform_op op = transforms->items[i].op;
        status = apply(&canvas, transforms, &i, shape.channels, key, err);
        if (status == EL_DAMAGED) el_error_prefix(err, "in %s", el_transform_names[op]);
    }
    if (status == EL_OK) {
        EL_ASSERT(canvas.shape.height == shape.height && canvas.shape.width == shape.width);
        if (as_bytes)
            el_canvas_write_bytes(&canvas, shape.channels, out);
        else
            el_canvas_write(&canvas, shape.channels, count < transforms->count ? &norm : NULL, out);
    }
    el_canvas_deinit(&canvas);
    return status;
}

el_status el_transforms_apply(const el_transforms *transforms, float *out, el_image_shape shape,
                              const el_image *image, uint64_t key, el_error *err)
{
    return apply_all(transforms, out, false, shape, image, key, err);
}

el_status el_transforms_apply_to_bytes(const el_transforms *transforms, uint8_t *out,
                                       el_image_shape shape, const el_image *image, uint64_t key,
                                       el_error *err)
{
    return apply_all(transforms, out, true, shape, image, key, err);
}

static void describe_arguments(char *out, const el_transform *transform, size_t channels)
{
    const size_t size = EL_TRANSFORMS_TEXT_BYTES;
    el_transform_op op = transform->op;
    el_image_shape fixed = shape_after(transform, (el_image_shape){0});
    if (op == EL_TRANSFORM_PAD) el_append(out, size, "%zu", (size_t)transform->pixels);
    if (fixed.height > 0)
        el_append(out, size, "%zux%zu", fixed.height, fixed.width);
    else if (op == EL_TRANSFORM_RESIZE)
        el_append(out, size, "%zu", (size_t)transform->size.height);
    if (op == EL_TRANSFORM_RANDOM_RESIZED_CROP)
        el_append(out, size, ", scale %.15g..%.15g, ratio %.15g..%.15g", transform->scale.low,
                  transform->scale.high, transform->ratio.low, transform->ratio.high);
    for (size_t c = 0; op == EL_TRANSFORM_NORMALIZE && c < channels; c++)
        el_append(out, size, "%s%.15g/%.15g", c == 0 ? "" : ", ", for_channel(&transform->mean, c),
                  for_channel(&transform->std, c));
}

void el_transforms_describe(char out[EL_TRANSFORMS_TEXT_BYTES], const el_transforms *transforms,
                            size_t channels)
{
    const size_t size = EL_TRANSFORMS_TEXT_BYTES;
    el_copy(out, size, transforms->count == 0 ? "none" : "");
    for (size_t i = 0; i < transforms->count; i++) {
        const el_transform *transform = &transforms->items[i];
        el_append(out, size, "%s%s(", i > 0 ? " " : "", el_transform_names[transform->op]);
        describe_arguments(out, transform, channels);
        el_append(out, size, ")");
    }
}
