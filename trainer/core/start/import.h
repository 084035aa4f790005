/* Starting from weights that this run did not save, and saying what was taken from them. */
#ifndef EL_CORE_START_IMPORT_H
#define EL_CORE_START_IMPORT_H

#include "storage/weights/weights.h"
#include "trainer/core/state/state.h"

/* What is being started, and how. */
typedef struct {
    el_state *state;
    const elastic_config *config;
    const size_t *tied_to; /* as el_state_find_tied gives it */
    bool speaks;           /* logs what was taken */
} el_start;

/* Takes the weights, and for a resume also their optimizer and epoch. */
el_status el_import(const el_start *start, el_weights *weights, el_error *err);

#endif
