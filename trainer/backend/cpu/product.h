/* Matrix products by oneDNN, which linear layers and most convolutions come down to. */
#ifndef EL_BACKEND_CPU_PRODUCT_H
#define EL_BACKEND_CPU_PRODUCT_H

#include "trainer/backend/cpu/pixels.h"

/* A layer's product is output[rows, out] = input[rows, in] weight[out, in]^T, all row-major. */
typedef struct {
    size_t rows, in, out;
    el_lane *lane;
} el_product;

/* Sets aside the lane's memory for the backward products. */
el_status el_product_reserve(el_product p, el_error *err);

/* `bias` is [out], or NULL. */
el_status el_product_forward(el_product p, float *output, const float *input, const float *weight,
                             const float *bias, el_error *err);
/* These three take the output's `gradient`, and give another. */
el_status el_product_to_input(el_product p, float *to, const float *gradient, const float *weight,
                              el_error *err);
el_status el_product_to_weight(el_product p, float *to, bool adding, const float *gradient,
                               const float *input, el_error *err);
/* For any operation with a bias on each channel of its output. */
void el_product_to_bias(const el_op_spec *spec, float *to, const float *gradient);

/* oneDNN generates its kernels within the first products, which would hold up a group for 50 ms in
 * a joiner's first step. Later calls cost next to nothing. */
el_status el_product_warm_up(el_error *err);

#endif
