/* cuDNN's backend descriptors, as lists of attributes, and the convolution that one describes. */
#ifndef EL_TESTS_DOUBLE_DESCRIPTORS_H
#define EL_TESTS_DOUBLE_DESCRIPTORS_H

#include <cudnn.h>

#include "parts.h"

/* The three tensors. A pass is named by the one that it writes. */
typedef enum { DOUBLE_X, DOUBLE_W, DOUBLE_Y, DOUBLE_ROLES } double_role;

typedef struct {
    size_t n, c, h, w;
} double_shape;

/* All tensors are packed, with their channels last. */
typedef struct {
    double_role written;
    double_shape shapes[DOUBLE_ROLES];
    int64_t ids[DOUBLE_ROLES];
    size_t alignments[DOUBLE_ROLES];
    int paddings[2], strides[2];
    bool bf16, flipped;
    /* These follow from the engine. */
    bool on_tensor_cores;
    size_t workspace_bytes;
} double_convolution;

static inline size_t double_shape_count(double_shape shape)
{
    return shape.n * shape.c * shape.h * shape.w;
}

/* Checks the memory, and queues the work. */
void double_convolve(cudaStream_t stream, const double_convolution *convolution,
                     void *const tensors[DOUBLE_ROLES], void *workspace);

#endif
