/* Sums over all of a batch's pixels, for batch norm and for biases; see kernels/norm.h. */
#ifndef EL_BACKEND_CUDA_COLUMNS_H
#define EL_BACKEND_CUDA_COLUMNS_H

#include "trainer/backend/cuda/ops.h"

/* The operation's output, in the parts of its sums, and the scratch that those take. */
el_matrix el_columns_matrix(const el_op *op);
size_t el_columns_scratch_bytes(const el_op *op);
/* Where a kernel over that matrix is to write its parts. */
el_parts el_columns_parts(const el_op *op);
/* After that kernel: gives parts that are few enough for one index to sum. */
el_status el_columns_fold(const el_op *op, el_parts *out, el_error *err);

/* For a convolution or a linear layer. They do nothing unless it has a bias, or trains one. */
el_status el_bias_add(const el_op *op, const el_op_values *values, el_error *err);
el_status el_bias_sum_gradient(const el_op *op, const el_op_gradients *gradients, el_error *err);

#endif
