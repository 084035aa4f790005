/* What every back end must do, tested through the table alone. */
#ifndef EL_TESTS_CONFORMANCE_H
#define EL_TESTS_CONFORMANCE_H

#include "trainer/backend/backend.h"

/* Tolerances are shares of the largest expected magnitude. Activations in bf16 get half a unit of
 * that type on top. */
typedef struct {
    el_backend *backend;
    double tolerance;
    double product_tolerance; /* for convolution and linear layers */
} conformance_subject;

/* An operation with all of its parameters, which want gradients. */
static inline el_op_spec whole_op(el_op_kind kind, size_t batch, el_shape input, el_shape output,
                                  el_window window, bool needs_input_gradient)
{
    bool multiplies = kind == EL_OP_CONVOLUTION || kind == EL_OP_LINEAR;
    return (el_op_spec){.kind = kind,
                        .batch = batch,
                        .input = input,
                        .output = output,
                        .window = window,
                        .groups = 1,
                        .has_bias = multiplies,
                        .chance = 0.25F,
                        .needs_input_gradient = needs_input_gradient,
                        .needs_weight_gradient = multiplies || kind == EL_OP_BATCH_NORM};
}

#define SHAPE(...) ((el_shape){__VA_ARGS__})
#define WINDOW(...) ((el_window){__VA_ARGS__})

/* Runs the suite, and returns how many tests failed. */
int run_conformance_suite(conformance_subject subject);
/* Its second part. */
int run_loss_and_update_tests(conformance_subject subject);

#endif
