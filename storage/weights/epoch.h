/* How many epochs a stored epoch number stands for. Some scripts store the epoch that they have
 * just finished, counted from 0, and others the next one, which is also how many are finished. */
#ifndef EL_WEIGHTS_EPOCH_H
#define EL_WEIGHTS_EPOCH_H

#include "storage/weights/weights.h"

typedef struct {
    uint64_t finished;
    const char *because; /* as in "its step count agrees"; NULL if nothing tells */
} el_epoch_reading;

/* Needs a stored epoch. Without evidence, `finished` is only the lower of the two readings. */
el_epoch_reading el_epoch_read(const el_stored_progress *stored, uint64_t steps_per_epoch);

#endif
