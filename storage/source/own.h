/* Our own checkpoints, seen as weights. */
#ifndef EL_SOURCE_OWN_H
#define EL_SOURCE_OWN_H

#include "storage/weights/weights.h"

/* From a manifest's "run"; borrowed, or NULL. */
json_t *el_class_names_of(const json_t *run);
/* Fills empty weights from the newest good checkpoint, or from that of `*step`. Errors name it. */
el_status el_own_read(el_weights *weights, const char *source, const uint64_t *step, el_error *err);

#endif
