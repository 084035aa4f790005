/* Translates between the public error type and the internal one, for libelastic and for our own
 * clients of it. Each returns the new status, and on success touches no error. */
#ifndef EL_BRIDGE_ERRORS_H
#define EL_BRIDGE_ERRORS_H

#include "common/base/error.h"
#include "elastic.h"

elastic_status el_error_to_public(el_status status, const el_error *from, elastic_error *err);
el_status el_error_from_public(elastic_status status, const elastic_error *from, el_error *err);

#endif
