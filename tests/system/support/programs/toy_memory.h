/* Where the toy worker's sums lie: on the host, or with ELASTIC_MODULE_PATH on that GPU. Any
 * failure ends the process. */
#ifndef EL_TESTS_TOY_MEMORY_H
#define EL_TESTS_TOY_MEMORY_H

#include "elastic.h"
#include "trainer/backend/backend.h"

typedef struct {
    elastic_memory kind;
    el_backend *backend; /* these three are NULL on the host */
    el_lane *lane;
    float *buffer;
} toy_memory;

/* For sums of up to `count` values. Fills in the config's memory and device. */
void toy_memory_init(toy_memory *memory, size_t count, elastic_config *config);
void toy_memory_deinit(toy_memory *memory);

/* The values where elastic_add can read them, until the next call. */
const float *toy_offer(toy_memory *memory, const float *values, size_t count);
void toy_read(toy_memory *memory, void *host, const void *from, elastic_memory kind, size_t bytes);

#endif
