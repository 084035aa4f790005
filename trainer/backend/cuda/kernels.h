/* The kernels that cuDNN and cuBLAS do not bring. */
#ifndef EL_BACKEND_CUDA_KERNELS_H
#define EL_BACKEND_CUDA_KERNELS_H

#include "trainer/backend/cuda/kernels/layout.h"
#include "trainer/backend/cuda/kernels/loss.h"
#include "trainer/backend/cuda/kernels/norm.h"
#include "trainer/backend/cuda/kernels/pooling.h"
#include "trainer/backend/cuda/kernels/update.h"

/* clang-format off */
#define EL_LAYER_KERNELS(X)                                                                        \
    X(scale) X(reorder) X(copy_channels) X(gate) X(add) X(add_bias) X(drop)                        \
    X(average) X(pick) X(pass_to_picked)                                                           \
    X(fold) X(sum_moments) X(finish_moments) X(normalise)                                          \
    X(sum_gradients) X(sum_columns) X(finish_gradients) X(pass_back)                               \
    X(sample_loss) X(loss_gradient) X(total_loss) X(update) X(sum_squares)
/* clang-format on */
EL_DECLARE_KERNELS(el_layer_program, EL_LAYER_KERNELS)
EL_TABLE_LAUNCHER(update, el_update)

#endif
