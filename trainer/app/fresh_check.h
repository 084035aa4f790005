/* Makes sure that a new run can start, before --fresh moves the earlier one aside. */
#ifndef EL_TRAINER_APP_FRESH_CHECK_H
#define EL_TRAINER_APP_FRESH_CHECK_H

#include "common/base/error.h"
#include "elastic.h"

/* Fails unless the starting point, if there is one, lies outside the earlier run and loads. It is
 * loaded into the config's model. */
el_status el_fresh_check(const elastic_config *config, el_error *err);

#endif
