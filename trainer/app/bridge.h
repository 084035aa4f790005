/* Carries errors and kinds of memory across libelastic's public interface. */
#ifndef EL_TRAINER_APP_BRIDGE_H
#define EL_TRAINER_APP_BRIDGE_H

#include "common/base/error.h"
#include "elastic.h"
#include "trainer/backend/backend.h"

/* Both return the status that they were given, translated; on success they touch no error. */
elastic_status el_to_library(el_status status, const el_error *from, elastic_error *to);
el_status el_from_library(elastic_status status, const elastic_error *from, el_error *to);

elastic_memory el_memory_of(const el_backend *backend);

#endif
