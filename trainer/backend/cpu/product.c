#include "trainer/backend/cpu/product.h"

#include <string.h>

#include "trainer/backend/cpu/lane.h"

/* A row-major operand of a product. */
typedef struct {
    const float *values;
    size_t columns;
    char form; /* 'N' as it is, 'T' transposed */
} factor;

/* out[rows, columns] = a[rows, inner] b[inner, columns], or that much more. */
static el_status multiply(float *out, bool adding, factor a, factor b, size_t rows, size_t inner,
                          size_t columns, el_error *err)
{
    dnnl_status_t status =
        dnnl_sgemm(a.form, b.form, (dnnl_dim_t)rows, (dnnl_dim_t)columns, (dnnl_dim_t)inner, 1,
                   a.values, (dnnl_dim_t)a.columns, b.values, (dnnl_dim_t)b.columns, adding ? 1 : 0,
                   out, (dnnl_dim_t)columns);
    return el_cpu_check(status, "multiplying matrices", err);
}

el_status el_product_warm_up(el_error *err)
{
    const el_product p = {2, 2, 2};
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
    return multiply(to, false, (factor){gradient, p.out, 'N'}, (factor){weight, p.in, 'N'}, p.rows,
                    p.out, p.in, err);
}

el_status el_product_to_weight(el_product p, float *to, bool adding, const float *gradient,
                               const float *input, el_error *err)
{
    return multiply(to, adding, (factor){gradient, p.out, 'T'}, (factor){input, p.in, 'N'}, p.out,
                    p.rows, p.in, err);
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
