/* The loops over a square are unrolled, for each method apart. So the compiler sees every factor,
 * drops the zeros, and keeps the square in registers as far as they go. */
#include "trainer/backend/cpu/tiles.h"

#include "trainer/backend/cpu/pixels.h"

#define UNROLLED _Pragma("GCC unroll 36")

enum { SIDE_LIMIT = 6, POINTS_LIMIT = SIDE_LIMIT * SIDE_LIMIT };

/* From a line of inputs, outputs or filter cells to a line of points: [point][cell]. */
typedef float matrix[SIDE_LIMIT][SIDE_LIMIT];

typedef struct {
    size_t side; /* of the square of points */
    matrix input, output, filter;
} method;

/* Evaluates at 0, 1, -1 and infinity. */
static const method for_3x3 = {
    .side = 4,
    .input = {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}},
    .output = {{1, 0}, {1, 1}, {1, -1}, {0, -1}},
    .filter = {{1, 0, 0}, {0.5F, 0.5F, 0.5F}, {0.5F, -0.5F, 0.5F}, {0, 0, 1}},
};

/* At 0, 3/4, 3/2, their negatives and infinity, with half the error of the usual 1 and 2. */
static const method for_5x5 = {
    .side = 6,
    .input = {{81 / 64.F, 0, -45 / 16.F, 0, 1, 0},
              {0, -27 / 16.F, -9 / 4.F, 3 / 4.F, 1, 0},
              {0, 27 / 16.F, -9 / 4.F, -3 / 4.F, 1, 0},
              {0, -27 / 32.F, -9 / 16.F, 3 / 2.F, 1, 0},
              {0, 27 / 32.F, -9 / 16.F, -3 / 2.F, 1, 0},
              {0, 81 / 64.F, 0, -45 / 16.F, 0, 1}},
    .output = {{1, 0}, {1, 3 / 4.F}, {1, -3 / 4.F}, {1, 3 / 2.F}, {1, -3 / 2.F}, {0, 1}},
    .filter = {{64 / 81.F, 0, 0, 0, 0},
               {-128 / 243.F, -32 / 81.F, -8 / 27.F, -2 / 9.F, -1 / 6.F},
               {-128 / 243.F, 32 / 81.F, -8 / 27.F, 2 / 9.F, -1 / 6.F},
               {32 / 243.F, 16 / 81.F, 8 / 27.F, 4 / 9.F, 2 / 3.F},
               {32 / 243.F, -16 / 81.F, 8 / 27.F, -4 / 9.F, 2 / 3.F},
               {0, 0, 0, 0, 1}},
};

#define BY_METHOD(loop, spec, ...)                                                                 \
    ((spec)->window.size == 3 ? loop(&for_3x3, spec, __VA_ARGS__)                                  \
                              : loop(&for_5x5, spec, __VA_ARGS__))

/* Some channels of one pixel or point, which need not be aligned. */
typedef float lanes
    __attribute__((vector_size(EL_TILE_CHANNELS * sizeof(float)), aligned(4), may_alias));

#define LANES(address) (*(lanes *)(address))

/* The last group of channels moves back to fit, and so does some of them a second time. */
EL_LOOP_PART size_t group_at(size_t first, size_t channels)
{
    return EL_MIN(first, channels - EL_TILE_CHANNELS);
}

typedef enum { TO_POINTS, FROM_POINTS } direction;

EL_LOOP_PART void transform_line(lanes *line, size_t stride, size_t side, const matrix factors,
                                 direction way)
{
    lanes sums[SIDE_LIMIT];
    UNROLLED
    for (size_t i = 0; i < side; i++) {
        sums[i] = -(lanes){0}; /* adding to minus zero changes nothing, and so costs nothing */
        UNROLLED
        for (size_t j = 0; j < side; j++) {
            float factor = way == TO_POINTS ? factors[i][j] : factors[j][i];
            if (factor != 0) sums[i] += factor * line[j * stride];
        }
    }
    UNROLLED
    for (size_t i = 0; i < side; i++)
        line[i * stride] = sums[i];
}

/* In place: each row, and then each column. */
EL_LOOP_PART void transform(lanes *square, size_t side, const matrix factors, direction way)
{
    UNROLLED
    for (size_t i = 0; i < side; i++)
        transform_line(square + side * i, 1, side, factors, way);
    UNROLLED
    for (size_t i = 0; i < side; i++)
        transform_line(square + i, side, side, factors, way);
}

EL_LOOP_PART void load_and_fold(lanes *square, size_t side, const matrix factors, el_points from,
                                size_t at)
{
    UNROLLED
    for (size_t i = 0; i < side * side; i++)
        square[i] = LANES(from.values + i * from.pitch + at);
    transform(square, side, factors, FROM_POINTS);
}

EL_LOOP_PART void spread_and_store(lanes *square, size_t side, const matrix factors, el_points to,
                                   size_t at)
{
    transform(square, side, factors, TO_POINTS);
    UNROLLED
    for (size_t i = 0; i < side * side; i++)
        LANES(to.values + i * to.pitch + at) = square[i];
}

/* Where a tile's pixels lie in a batch, as the corner of a square of points. */
typedef struct {
    size_t side;
    size_t corner, across, down; /* in floats; the corner may lie before the batch, and wrap */
    uint64_t present;            /* a bit for each cell that is a pixel of the image */
} footprint;

EL_LOOP_PART footprint footprint_of(size_t side, el_pixel tile, el_shape shape, size_t pixels,
                                    size_t padding)
{
    size_t y = 2 * tile.y - padding;
    size_t x = 2 * tile.x - padding;
    uint64_t columns = 0;
    uint64_t rows = 0;
    for (size_t i = 0; i < pixels; i++) {
        columns |= (uint64_t)(x + i < shape.width) << i;
        rows |= (uint64_t)(y + i < shape.height) << side * i;
    }
    return (footprint){side, ((tile.sample * shape.height + y) * shape.width + x) * shape.channels,
                       shape.channels, shape.width * shape.channels, rows * columns};
}

EL_LOOP_PART size_t cell_offset(footprint f, size_t cell, size_t channel)
{
    return f.corner + cell / f.side * f.down + cell % f.side * f.across + channel;
}

EL_LOOP_PART void spread_tiles(const method *m, const el_op_spec *spec, el_span tiles, el_points to,
                               const float *images, bool of_input)
{
    el_shape grid = el_tile_grid(spec);
    el_shape shape = of_input ? spec->input : spec->output;
    el_pixel tile = el_pixel_at(grid, tiles.start);
    for (size_t t = 0; t < tiles.end - tiles.start; t++, el_pixel_advance(&tile, grid)) {
        footprint f = of_input ? footprint_of(m->side, tile, shape, m->side, spec->window.padding)
                               : footprint_of(m->side, tile, shape, 2, 0);
        for (size_t first = 0; first < shape.channels; first += EL_TILE_CHANNELS) {
            size_t c = group_at(first, shape.channels);
            lanes square[POINTS_LIMIT];
            UNROLLED
            for (size_t i = 0; i < m->side * m->side; i++)
                square[i] = f.present >> i & 1 ? LANES(images + cell_offset(f, i, c)) : (lanes){0};
            spread_and_store(square, m->side, of_input ? m->input : m->output, to,
                             t * shape.channels + c);
        }
    }
}

EL_VECTOR_LOOP void el_tiles_from_input(const el_op_spec *spec, el_span tiles, el_points to,
                                        const float *input)
{
    BY_METHOD(spread_tiles, spec, tiles, to, input, true);
}

EL_VECTOR_LOOP void el_tiles_from_output(const el_op_spec *spec, el_span tiles, el_points to,
                                         const float *output)
{
    BY_METHOD(spread_tiles, spec, tiles, to, output, false);
}

EL_LOOP_PART void fold_outputs(const method *m, const el_op_spec *spec, el_span tiles,
                               float *output, el_points from, const float *bias)
{
    el_shape grid = el_tile_grid(spec);
    el_shape shape = spec->output;
    el_pixel tile = el_pixel_at(grid, tiles.start);
    for (size_t t = 0; t < tiles.end - tiles.start; t++, el_pixel_advance(&tile, grid)) {
        footprint f = footprint_of(m->side, tile, shape, 2, 0);
        for (size_t first = 0; first < shape.channels; first += EL_TILE_CHANNELS) {
            size_t c = group_at(first, shape.channels);
            lanes square[POINTS_LIMIT];
            load_and_fold(square, m->side, m->output, from, t * shape.channels + c);
            lanes shift = bias ? LANES(bias + c) : (lanes){0};
            UNROLLED
            for (size_t i = 0; i < 4; i++) {
                size_t cell = i / 2 * m->side + i % 2;
                if (f.present >> cell & 1)
                    LANES(output + cell_offset(f, cell, c)) = square[cell] + shift;
            }
        }
    }
}

EL_VECTOR_LOOP void el_tiles_to_output(const el_op_spec *spec, el_span tiles, float *output,
                                       el_points from, const float *bias)
{
    BY_METHOD(fold_outputs, spec, tiles, output, from, bias);
}

EL_LOOP_PART void fold_inputs(const method *m, const el_op_spec *spec, el_span tiles, float *input,
                              el_points from)
{
    typedef int32_t mask __attribute__((vector_size(sizeof(lanes))));
    el_shape grid = el_tile_grid(spec);
    el_shape shape = spec->input;
    el_pixel tile = el_pixel_at(grid, tiles.start);
    for (size_t t = 0; t < tiles.end - tiles.start; t++, el_pixel_advance(&tile, grid)) {
        footprint f = footprint_of(m->side, tile, shape, m->side, spec->window.padding);
        for (size_t first = 0; first < shape.channels; first += EL_TILE_CHANNELS) {
            size_t c = group_at(first, shape.channels);
            mask not_added_yet = (mask){0, 1, 2, 3, 4, 5, 6, 7} >= (int32_t)(first - c);
            lanes square[POINTS_LIMIT];
            load_and_fold(square, m->side, m->input, from, t * shape.channels + c);
            UNROLLED
            for (size_t i = 0; i < m->side * m->side; i++)
                if (f.present >> i & 1)
                    LANES(input + cell_offset(f, i, c)) += (lanes)((mask)square[i] & not_added_yet);
        }
    }
}

EL_VECTOR_LOOP void el_tiles_add_to_input(const el_op_spec *spec, el_span tiles, float *input,
                                          el_points from)
{
    BY_METHOD(fold_inputs, spec, tiles, input, from);
}

EL_LOOP_PART void spread_filters(const method *m, const el_op_spec *spec, el_points to,
                                 const float *plain)
{
    size_t filters = spec->output.channels * spec->input.channels;
    size_t size = m->side - 1;
    for (size_t first = 0; first < filters; first += EL_TILE_CHANNELS) {
        size_t at = group_at(first, filters);
        lanes square[POINTS_LIMIT] = {0};
        UNROLLED
        for (size_t i = 0; i < size * size; i++) {
            UNROLLED
            for (size_t c = 0; c < EL_TILE_CHANNELS; c++)
                square[i / size * m->side + i % size][c] = plain[(at + c) * size * size + i];
        }
        spread_and_store(square, m->side, m->filter, to, at);
    }
}

EL_VECTOR_LOOP void el_tiles_from_filters(const el_op_spec *spec, el_points to, const float *plain)
{
    BY_METHOD(spread_filters, spec, to, plain);
}

EL_LOOP_PART void fold_filters(const method *m, const el_op_spec *spec, float *plain,
                               el_points from)
{
    size_t filters = spec->output.channels * spec->input.channels;
    size_t size = m->side - 1;
    for (size_t first = 0; first < filters; first += EL_TILE_CHANNELS) {
        size_t at = group_at(first, filters);
        lanes square[POINTS_LIMIT];
        load_and_fold(square, m->side, m->filter, from, at);
        UNROLLED
        for (size_t c = 0; c < EL_TILE_CHANNELS; c++) {
            UNROLLED
            for (size_t i = 0; i < size * size; i++)
                plain[(at + c) * size * size + i] = square[i / size * m->side + i % size][c];
        }
    }
}

EL_VECTOR_LOOP void el_tiles_to_filters(const el_op_spec *spec, float *plain, el_points from)
{
    BY_METHOD(fold_filters, spec, plain, from);
}
