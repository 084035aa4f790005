/* Visits many files at once, as a network file system answers for each only after a delay. */
#ifndef EL_TRAINER_DATA_PARALLEL_VISIT_H
#define EL_TRAINER_DATA_PARALLEL_VISIT_H

#include <stdint.h>

#include "common/base/error.h"

/* Called on several threads. It may add to *sum. */
typedef el_status el_visitor(const void *user, size_t index, uint64_t *sum, el_error *err);

/* Visits 0..count-1, and adds what the visits added to *sum. The error is that of the lowest index
 * that fails. */
el_status el_parallel_visit(el_visitor *visit, const void *user, size_t count, uint64_t *sum,
                            el_error *err);

#endif
