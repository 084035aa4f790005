/* Whole networks on another back end, beside the CPU's. */
#ifndef EL_TESTS_NETWORKS_AGREE_H
#define EL_TESTS_NETWORKS_AGREE_H

#include "trainer/backend/backend.h"

/* `tolerance` is for a tensor's error, by its norm. Returns how many tests failed. */
int run_network_suite(el_backend *backend, double tolerance);

#endif
