/* The order in which an epoch goes through the training samples. It is a pure function of the
 * position, so no rank keeps a sampler's state. */
#ifndef EL_CORE_SUM_ORDER_H
#define EL_CORE_SUM_ORDER_H

#include "common/base/error.h"
#include "elastic.h"

typedef enum { EL_SHUFFLED, EL_IN_ORDER, EL_BY_WEIGHT, EL_BY_LENGTH } el_order_kind;

/* Zero is a shuffle. */
typedef struct {
    el_order_kind kind;
    /* By weight, each sample's running total of them. By length, the samples from the shortest. */
    uint64_t *table;
} el_sample_order;

/* el_sample_order_deinit must follow even if this fails. */
el_status el_sample_order_init(el_sample_order *order, const elastic_config *config, el_error *err);
void el_sample_order_deinit(el_sample_order *order);

/* The data set's index at `position`, in the epoch that has `key` and takes `batch` at a step. */
uint64_t el_sample_order_at(const el_sample_order *order, uint64_t key, uint64_t samples,
                            uint64_t batch, uint64_t position);
/* For the job's settings, as in "by weight 5f0c...". Empty for a shuffle. */
void el_sample_order_name(const el_sample_order *order, uint64_t samples, char *out, size_t size);

#endif
