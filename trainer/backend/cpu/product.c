#include "trainer/backend/cpu/product.h"

#include <string.h>

#include "trainer/backend/cpu/lane.h"

/* A row-major operand of a product. */
typedef struct {
    const float *values;
    size_t pitch; /* from one row to the next */
    char form;    /* 'N' as it is, 'T' transposed */
} factor;

/* out[rows, columns] = a[rows, inner] b[inner, columns], or that much more. */
static el_status multiply(float *out, bool adding, factor a, factor b, size_t rows, size_t inner,
                          size_t columns, el_error *err)
{
    dnnl_status_t status =
        dnnl_sgemm(a.form, b.form, (dnnl_dim_t)rows, (dnnl_dim_t)columns, (dnnl_dim_t)inner, 1,
                   a.values, (dnnl_dim_t)a.pitch, b.values, (dnnl_dim_t)b.pitch, adding ? 1 : 0,
                   out, (dnnl_dim_t)columns);
    return el_cpu_check(status, "multiplying matrices", err);
}

/* oneDNN walks down the columns of some operands. If their rows are a multiple of 1 KiB apart,
 * those compete for the same few lines of the cache, which can halve the speed. So such an operand
 * is copied, a strip of rows at a time, with a gap after each row. */
enum { CROWDED = 256, WIDEST = 8192, GAP = 16, STRIP_ROWS = 256, LEAST_USES = 32 };

/* `uses` is how many products each of its values enters. */
static bool needs_gaps(size_t columns, size_t uses)
{
    return columns % CROWDED == 0 && columns <= WIDEST && uses >= LEAST_USES;
}

static const float *spread(el_cpu_scratch strip, const float *values, size_t rows, size_t columns)
{
    float *to = strip.memory;
    EL_ASSERT(rows * (columns + GAP) * sizeof *to <= strip.bytes);
    for (size_t row = 0; row < rows; row++)
        memcpy(to + row * (columns + GAP), values + row * columns, columns * sizeof *to);
    return to;
}

/* The rows `part` of a dense operand, copied if they need gaps. */
static factor rows_of(factor whole, el_span part, size_t uses, el_cpu_scratch strip)
{
    const float *values = whole.values + part.start * whole.pitch;
    if (!needs_gaps(whole.pitch, uses)) return (factor){values, whole.pitch, whole.form};
    return (factor){spread(strip, values, part.end - part.start, whole.pitch), whole.pitch + GAP,
                    whole.form};
}

static el_span strip_from(size_t start, size_t rows, bool is_copied)
{
    return (el_span){start, is_copied ? EL_MIN(start + STRIP_ROWS, rows) : rows};
}

el_status el_product_reserve(el_product p, el_error *err)
{
    const size_t widths[] = {p.out, p.in};
    for (size_t i = 0; i < EL_COUNT(widths); i++)
        if (needs_gaps(widths[i], LEAST_USES))
            EL_TRY(el_cpu_scratch_reserve(&p.lane->strips[i],
                                          STRIP_ROWS * (widths[i] + GAP) * sizeof(float), err));
    return EL_OK;
}

el_status el_product_warm_up(el_error *err)
{
    const el_product p = {2, 2, 2, &(el_lane){0}};
    const float zeros[4] = {0};
    float out[4];
    EL_TRY(el_product_forward(p, out, zeros, zeros, NULL, err));
    return el_product_to_input(p, out, zeros, zeros, err);
}

el_status el_product_forward(el_product p, float *output, const float *input, const float *weight,
                             const float *bias, el_error *err)
{
    for (size_t row = 0; bias && row < p.rows; row++)
        memcpy(output + row * p.out, bias, p.out * sizeof *bias);
    return multiply(output, bias != NULL, (factor){input, p.in, 'N'}, (factor){weight, p.in, 'T'},
                    p.rows, p.in, p.out, err);
}

el_status el_product_to_input(el_product p, float *to, const float *gradient, const float *weight,
                              el_error *err)
{
    bool copies = needs_gaps(p.in, p.rows);
    for (el_span s = strip_from(0, p.out, copies); s.start < s.end;
         s = strip_from(s.end, p.out, copies)) {
        factor weights = rows_of((factor){weight, p.in, 'N'}, s, p.rows, p.lane->strips[1]);
        EL_TRY(multiply(to, s.start > 0, (factor){gradient + s.start, p.out, 'N'}, weights, p.rows,
                        s.end - s.start, p.in, err));
    }
    return EL_OK;
}

el_status el_product_to_weight(el_product p, float *to, bool adding, const float *gradient,
                               const float *input, el_error *err)
{
    bool copies = needs_gaps(p.out, p.in) || needs_gaps(p.in, p.out);
    for (el_span s = strip_from(0, p.rows, copies); s.start < s.end;
         s = strip_from(s.end, p.rows, copies)) {
        factor gradients = rows_of((factor){gradient, p.out, 'T'}, s, p.in, p.lane->strips[0]);
        factor inputs = rows_of((factor){input, p.in, 'N'}, s, p.out, p.lane->strips[1]);
        EL_TRY(multiply(to, adding || s.start > 0, gradients, inputs, p.out, s.end - s.start, p.in,
                        err));
    }
    return EL_OK;
}

/* A channel can have millions of pixels, which is too many for a sum in single precision. */
EL_VECTOR_LOOP void el_product_to_bias(const el_op_spec *spec, float *to, const float *gradient)
{
    enum { STRIP = 256 };
    size_t channels = spec->output.channels;
    size_t pixels = el_pixels(spec->batch, spec->output);
    for (size_t first = 0; first < channels; first += STRIP) {
        size_t count = EL_MIN(STRIP, channels - first);
        double sums[STRIP] = {0};
        for (size_t pixel = 0; pixel < pixels; pixel++)
            for (size_t c = 0; c < count; c++)
                sums[c] += gradient[pixel * channels + first + c];
        for (size_t c = 0; c < count; c++)
            to[first + c] = (float)sums[c];
    }
}
