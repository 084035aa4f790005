/* Builds a job's parts, and takes them down again. */
#ifndef EL_CORE_OPEN_H
#define EL_CORE_OPEN_H

#include "common/base/error.h"
#include "elastic.h"

el_status el_open_job(const elastic_config *config, elastic_job **out, el_error *err);
/* Accepts NULL. */
void el_close_job(elastic_job *job);

#endif
