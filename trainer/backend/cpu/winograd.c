/* Convolution with 3x3 or 5x5 windows and no stride, as a matrix product at each tile point. */
#include "trainer/backend/cpu/ops.h"
#include "trainer/backend/cpu/packing.h"
#include "trainer/backend/cpu/product.h"
#include "trainer/backend/cpu/tiles.h"

bool el_cpu_winograd_pays(const el_op_spec *spec)
{
    size_t in = spec->input.channels;
    if ((spec->window.size != 3 && spec->window.size != 5) || spec->window.stride != 1 ||
        EL_MIN(in, spec->output.channels) < EL_TILE_CHANNELS)
        return false;
    return el_pixels(1, el_tile_grid(spec)) * el_tile_points(spec) * in <
           el_pixels(1, spec->output) * el_cpu_patch_values(spec);
}

static size_t tile_count(const el_op_spec *spec)
{
    return el_pixels(spec->batch, el_tile_grid(spec));
}

/* Few tiles at a time stay in the cache, but with many channels it matters more that the filters
 * are not read too often. */
static el_span chunk_from(const el_op_spec *spec, size_t first)
{
    size_t channels = EL_MIN(spec->input.channels, spec->output.channels);
    size_t tiles = channels > 64 ? 256 : 128;
    return (el_span){first, EL_MIN(first + tiles, tile_count(spec))};
}

static el_product product_of(const el_op *op, el_span tiles)
{
    const el_op_spec *spec = &op->spec;
    return (el_product){tiles.end - tiles.start, spec->input.channels, spec->output.channels,
                        op->lane};
}

/* Matrices a power of two apart would all compete for the same few lines of the cache. */
static size_t pitch_for(size_t values)
{
    enum { LINE = 16, PAGE = 1024, SKEW = 5 * LINE };
    return (values + PAGE - 1) / PAGE * PAGE + SKEW;
}

static float *point(el_points points, size_t index)
{
    return points.values + index * points.pitch;
}

static el_points filters_at(const el_op_spec *spec, const void *memory)
{
    return (el_points){(float *)memory, pitch_for(spec->output.channels * spec->input.channels)};
}

/* A chunk's two sides, in the lane's scratchpad. */
typedef struct {
    el_points in, out;
} sides;

static sides sides_of(const el_op *op)
{
    el_product p = product_of(op, chunk_from(&op->spec, 0));
    el_points in = {op->lane->scratchpad.memory, pitch_for(p.rows * p.in)};
    return (sides){in, {point(in, el_tile_points(&op->spec)), pitch_for(p.rows * p.out)}};
}

static void pack_weights(const el_op_spec *spec, float *to, const float *plain)
{
    el_tiles_from_filters(spec, filters_at(spec, to), plain);
}

static el_status init(el_op *op, el_error *err)
{
    el_product p = product_of(op, chunk_from(&op->spec, 0));
    size_t points = el_tile_points(&op->spec);
    size_t chunk = points * (pitch_for(p.rows * p.in) + pitch_for(p.rows * p.out));
    size_t filters = points * pitch_for(p.out * p.in);
    EL_TRY(el_cpu_scratch_reserve(&op->lane->scratchpad, chunk * sizeof(float), err));
    if (op->spec.needs_weight_gradient)
        EL_TRY(el_cpu_scratch_reserve(&op->lane->staging, filters * sizeof(float), err));
    EL_TRY(el_product_reserve(p, err));
    return el_packing_attach(op, filters, pack_weights, err);
}

static el_status forward(el_op *op, const el_op_values *values, el_error *err)
{
    const el_op_spec *spec = &op->spec;
    const void *weights;
    EL_TRY(el_packing_get(op->state, values, &weights, err));
    el_points filters = filters_at(spec, weights);
    sides s = sides_of(op);
    for (el_span t = chunk_from(spec, 0); t.start < t.end; t = chunk_from(spec, t.end)) {
        el_tiles_from_input(spec, t, s.in, values->input);
        for (size_t i = 0; i < el_tile_points(spec); i++)
            EL_TRY(el_product_forward(product_of(op, t), point(s.out, i), point(s.in, i),
                                      point(filters, i), NULL, err));
        el_tiles_to_output(spec, t, values->output, s.out, spec->has_bias ? values->bias : NULL);
    }
    return EL_OK;
}

/* From the chunk's output side, which holds its gradient. The input side gets its own. */
static el_status pass_back(const el_op *op, el_span tiles, el_points filters, const float *input,
                           el_error *err)
{
    const el_op_spec *spec = &op->spec;
    el_product p = product_of(op, tiles);
    el_points sum = filters_at(spec, op->lane->staging.memory);
    sides s = sides_of(op);
    if (spec->needs_weight_gradient) el_tiles_from_input(spec, tiles, s.in, input);
    for (size_t i = 0; i < el_tile_points(spec); i++) {
        if (spec->needs_weight_gradient)
            EL_TRY(el_product_to_weight(p, point(sum, i), tiles.start > 0, point(s.out, i),
                                        point(s.in, i), err));
        if (spec->needs_input_gradient)
            EL_TRY(el_product_to_input(p, point(s.in, i), point(s.out, i), point(filters, i), err));
    }
    return EL_OK;
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    const el_op_spec *spec = &op->spec;
    const void *weights;
    EL_TRY(el_packing_get(op->state, values, &weights, err));
    sides s = sides_of(op);
    size_t cleared = 0;
    for (el_span t = chunk_from(spec, 0); t.start < t.end; t = chunk_from(spec, t.end)) {
        el_tiles_from_output(spec, t, s.out, gradients->output);
        EL_TRY(pass_back(op, t, filters_at(spec, weights), values->input, err));
        if (!spec->needs_input_gradient) continue;
        el_pixel last = el_pixel_at(el_tile_grid(spec), t.end - 1);
        el_clear_through(gradients->input, spec->input, last.sample, &cleared);
        el_tiles_add_to_input(spec, t, gradients->input, s.in);
    }
    if (!spec->needs_weight_gradient) return EL_OK;
    el_tiles_to_filters(spec, gradients->weight, filters_at(spec, op->lane->staging.memory));
    if (spec->has_bias) el_product_to_bias(spec, gradients->bias, gradients->output);
    return EL_OK;
}

const el_cpu_op_class el_cpu_winograd = {"Winograd, sgemm", init, el_packing_detach, forward,
                                         backward};
