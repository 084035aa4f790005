/* Where a run starts from: --resume, --load, or the checkpoints that its work folder has. */
#ifndef EL_CORE_START_START_H
#define EL_CORE_START_START_H

#include "trainer/core/state/state.h"

/* The `run` of the work folder's checkpoint at `path`, unless it is NULL, wins over the starting
 * point, which then need not even exist; it is only checked here, and a group reads it later.
 * Otherwise the state takes on the starting point, if there is one. A worker that `speaks` logs
 * what was taken. */
el_status el_start_choose(el_state *state, const elastic_config *config, const json_t *run,
                          const char *path, bool speaks, el_error *err);
/* Whether other workers held the run's state when the agent started this one. */
bool el_start_has_holders(void);

#endif
