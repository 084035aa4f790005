/* Convolution as a matrix product: the inputs under each output's window are copied into a row,
 * some hundreds of rows at a time. Cells of the window that only ever lie on padding are left out,
 * which is most of them on the tiny images deep in a network. */
#include <string.h>

#include "trainer/backend/cpu/ops.h"
#include "trainer/backend/cpu/packing.h"
#include "trainer/backend/cpu/product.h"

/* Enough to spread the cost of oneDNN reading the weights, and few enough to stay in the cache. */
enum { CHUNK_ROWS = 512 };

/* The cells that a patch has. It is [down, across, channels], and the weights are [out, patch]. */
typedef struct {
    el_span down, across;
    size_t line, values; /* in one of its lines, and in all */
} patch;

static patch patch_of(const el_op_spec *spec)
{
    patch p = {.down = el_window_live_cells(spec->window, spec->input.height, spec->output.height),
               .across = el_window_live_cells(spec->window, spec->input.width, spec->output.width)};
    p.line = (p.across.end - p.across.start) * spec->input.channels;
    p.values = (p.down.end - p.down.start) * p.line;
    return p;
}

size_t el_cpu_patch_values(const el_op_spec *spec)
{
    return patch_of(spec).values;
}

/* With a window of one cell, the plain weights are in the right order already. */
static bool packs(const el_op_spec *spec)
{
    return spec->window.size > 1;
}

static void pack_weights(const el_op_spec *spec, float *to, const float *plain)
{
    patch p = patch_of(spec);
    size_t side = spec->window.size;
    size_t channels = spec->input.channels;
    for (size_t out = 0; out < spec->output.channels; out++, plain += channels * side * side)
        for (size_t y = p.down.start; y < p.down.end; y++)
            for (size_t x = p.across.start; x < p.across.end; x++)
                for (size_t c = 0; c < channels; c++)
                    *to++ = plain[(c * side + y) * side + x];
}

static void unpack_gradient(const el_op_spec *spec, float *plain, const float *from)
{
    patch p = patch_of(spec);
    size_t side = spec->window.size;
    size_t channels = spec->input.channels;
    size_t filter = channels * side * side;
    for (size_t out = 0; out < spec->output.channels; out++, plain += filter) {
        if (p.values < filter) memset(plain, 0, filter * sizeof *plain);
        for (size_t y = p.down.start; y < p.down.end; y++)
            for (size_t x = p.across.start; x < p.across.end; x++)
                for (size_t c = 0; c < channels; c++)
                    plain[(c * side + y) * side + x] = *from++;
    }
}

/* The part of one output's patch that lies on the image; offsets and lengths are in floats. */
typedef struct {
    size_t in_patch, in_images;
    size_t lines, length;
} overlap;

static inline overlap overlap_of(const el_op_spec *spec, const patch *p, el_pixel at)
{
    el_window window = spec->window;
    el_shape in = spec->input;
    el_span rows = el_window_inputs(window, at.y, in.height);
    el_span columns = el_window_inputs(window, at.x, in.width);
    size_t above = rows.start + window.padding - at.y * window.stride - p->down.start;
    size_t left = columns.start + window.padding - at.x * window.stride - p->across.start;
    size_t pixel = (at.sample * in.height + rows.start) * in.width + columns.start;
    return (overlap){above * p->line + left * in.channels, pixel * in.channels,
                     rows.end - rows.start, (columns.end - columns.start) * in.channels};
}

static void gather(const el_op_spec *spec, float *patches, const float *images, size_t first,
                   size_t count)
{
    patch p = patch_of(spec);
    size_t pitch = spec->input.width * spec->input.channels;
    el_pixel at = el_pixel_at(spec->output, first);
    for (size_t i = 0; i < count; i++, patches += p.values, el_pixel_advance(&at, spec->output)) {
        overlap o = overlap_of(spec, &p, at);
        if (o.lines * o.length < p.values) memset(patches, 0, p.values * sizeof *patches);
        for (size_t line = 0; line < o.lines; line++)
            memcpy(patches + o.in_patch + line * p.line, images + o.in_images + line * pitch,
                   o.length * sizeof *patches);
    }
}

/* The reverse, which adds where patches overlap. */
EL_VECTOR_LOOP static void scatter(const el_op_spec *spec, float *restrict images,
                                   const float *restrict patches, size_t first, size_t count)
{
    patch p = patch_of(spec);
    size_t pitch = spec->input.width * spec->input.channels;
    el_pixel at = el_pixel_at(spec->output, first);
    for (size_t i = 0; i < count; i++, patches += p.values, el_pixel_advance(&at, spec->output)) {
        overlap o = overlap_of(spec, &p, at);
        for (size_t line = 0; line < o.lines; line++)
            for (size_t j = 0; j < o.length; j++)
                images[o.in_images + line * pitch + j] += patches[o.in_patch + line * p.line + j];
    }
}

static el_product chunk_from(const el_op *op, size_t first)
{
    const el_op_spec *spec = &op->spec;
    size_t rows = EL_MIN(CHUNK_ROWS, el_pixels(spec->batch, spec->output) - first);
    return (el_product){rows, patch_of(spec).values, spec->output.channels, op->lane};
}

static el_status init(el_op *op, el_error *err)
{
    el_product p = chunk_from(op, 0);
    EL_TRY(el_cpu_scratch_reserve(&op->lane->scratchpad, p.rows * p.in * sizeof(float), err));
    EL_TRY(el_product_reserve(p, err));
    if (!packs(&op->spec)) return EL_OK;
    if (op->spec.needs_weight_gradient)
        EL_TRY(el_cpu_scratch_reserve(&op->lane->staging, p.out * p.in * sizeof(float), err));
    return el_packing_attach(op, p.out * p.in, pack_weights, err);
}

static el_status weights_of(el_op *op, const el_op_values *values, const void **out, el_error *err)
{
    *out = values->weight;
    return packs(&op->spec) ? el_packing_get(op->state, values, out, err) : EL_OK;
}

static el_status forward(el_op *op, const el_op_values *values, el_error *err)
{
    const el_op_spec *spec = &op->spec;
    float *patches = op->lane->scratchpad.memory;
    const void *weights;
    EL_TRY(weights_of(op, values, &weights, err));
    for (size_t first = 0; first < el_pixels(spec->batch, spec->output); first += CHUNK_ROWS) {
        el_product p = chunk_from(op, first);
        gather(spec, patches, values->input, first, p.rows);
        EL_TRY(el_product_forward(p, values->output + first * p.out, patches, weights,
                                  spec->has_bias ? values->bias : NULL, err));
    }
    return EL_OK;
}

static el_status back_to_weights(el_op *op, const el_op_values *values,
                                 const el_op_gradients *gradients, el_error *err)
{
    const el_op_spec *spec = &op->spec;
    float *patches = op->lane->scratchpad.memory;
    float *sum = packs(spec) ? op->lane->staging.memory : gradients->weight;
    for (size_t first = 0; first < el_pixels(spec->batch, spec->output); first += CHUNK_ROWS) {
        el_product p = chunk_from(op, first);
        gather(spec, patches, values->input, first, p.rows);
        EL_TRY(el_product_to_weight(p, sum, first > 0, gradients->output + first * p.out, patches,
                                    err));
    }
    if (packs(spec)) unpack_gradient(spec, gradients->weight, sum);
    if (spec->has_bias) el_product_to_bias(spec, gradients->bias, gradients->output);
    return EL_OK;
}

static el_status back_to_input(el_op *op, const el_op_values *values,
                               const el_op_gradients *gradients, el_error *err)
{
    const el_op_spec *spec = &op->spec;
    float *patches = op->lane->scratchpad.memory;
    const void *weights;
    EL_TRY(weights_of(op, values, &weights, err));
    size_t cleared = 0;
    for (size_t first = 0; first < el_pixels(spec->batch, spec->output); first += CHUNK_ROWS) {
        el_product p = chunk_from(op, first);
        EL_TRY(el_product_to_input(p, patches, gradients->output + first * p.out, weights, err));
        el_pixel last = el_pixel_at(spec->output, first + p.rows - 1);
        el_clear_through(gradients->input, spec->input, last.sample, &cleared);
        scatter(spec, gradients->input, patches, first, p.rows);
    }
    return EL_OK;
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    if (op->spec.needs_input_gradient) EL_TRY(back_to_input(op, values, gradients, err));
    return op->spec.needs_weight_gradient ? back_to_weights(op, values, gradients, err) : EL_OK;
}

const el_cpu_op_class el_cpu_patches = {"patches, sgemm", init, el_packing_detach, forward,
                                        backward};
