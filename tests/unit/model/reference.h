/* The operations in double precision on plain [batch, channels, height, width] tensors, written to
 * be obviously right, and the means to compare floats with them. */
#ifndef EL_TESTS_REFERENCE_H
#define EL_TESTS_REFERENCE_H

#include "trainer/backend/backend.h"

typedef struct {
    double *input, *output, *weight, *bias;
    double *addend, *more_output; /* as in el_op_values and el_op_gradients */
    double *mean, *variance; /* as in el_op_values; training is when the weights get gradients */
} reference_tensors;

enum { REFERENCE_DROPOUT_KEY = 7 };

/* Fills values->output. Unless `gradients` is NULL, also reads its `output` and adds to its other
 * tensors. */
void reference_run(const el_op_spec *spec, const reference_tensors *values,
                   const reference_tensors *gradients);
/* The mean cross-entropy; fills `gradient`. */
double reference_loss(double *gradient, const double *logits, const int32_t *labels, size_t batch,
                      size_t classes, double smoothing);

/* Zeroed, and never NULL. Free the result. */
void *zeros(size_t count, size_t size);
/* Values in -1..1 that a float holds exactly. Free the result. */
double *random_values(uint64_t key, size_t count);
/* Fails unless each error is within `tolerance` times the largest expected magnitude. */
void assert_close(const char *what, const float *actual, const double *expected, size_t count,
                  double tolerance);

#endif
