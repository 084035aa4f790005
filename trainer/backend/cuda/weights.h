/* A convolution's or a linear layer's weights as the libraries take them: with their channels last,
 * in the activations' type. Where the plain ones are that already, nothing is copied. */
#ifndef EL_BACKEND_CUDA_WEIGHTS_H
#define EL_BACKEND_CUDA_WEIGHTS_H

#include "trainer/backend/cuda/ops.h"

/* Of that copy, or 0. */
size_t el_weights_bytes(const el_op *op);
/* Every forward pass does this, so that a recording of it stays right after an update. */
el_status el_weights_refresh(const el_op *op, const el_op_values *values, el_error *err);
const void *el_weights_of(const el_op *op, const el_op_values *values);
/* Brings a gradient from the form of such a copy to the plain one. */
el_status el_weights_make_plain(const el_op *op, float *plain, void *gradient, el_error *err);

#endif
