/* Moves a conformance test's values to and from the back end. */
#ifndef EL_TESTS_BENCH_H
#define EL_TESTS_BENCH_H

#include "conformance.h"

/* A lane, and the memory on both sides that is released after each test. */
typedef struct {
    const conformance_subject *subject;
    el_backend *backend;
    const el_backend_ops *ops;
    el_lane *lane;
    void *device[4096], *host[4096];
    size_t device_count, host_count;
} bench;

int open_bench(void **state);
int close_bench(void **state);
/* Needs a `subject` in scope. */
#define bench_test(test)                                                                           \
    cmocka_unit_test_prestate_setup_teardown(test, open_bench, close_bench, &subject)

void *keep(bench *b, void *memory);
void *put_bytes(bench *b, const void *host, size_t bytes);
/* Without `values` the tensor is full of NaNs, which show wherever it is not overwritten. */
float *put(bench *b, const double *values, size_t count);
float *get(bench *b, const float *memory, size_t count);
/* These two go from plain order to activations, and back. */
float *put_images(bench *b, const double *values, size_t batch, el_shape shape);
float *get_images(bench *b, const float *memory, size_t batch, el_shape shape);

/* Values that an activation holds exactly. */
double *random_activations(bench *b, uint64_t key, size_t count);
/* What a result that is stored as an activation may be off by, beyond `tolerance`. */
double with_rounding(const bench *b, double tolerance);

#endif
