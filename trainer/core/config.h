/* The caller's elastic_config, as the rest of the library may trust it. */
#ifndef EL_CORE_CONFIG_H
#define EL_CORE_CONFIG_H

#include "common/base/files.h"
#include "elastic.h"

/* Widens `config` to this release's fields, lets the options of a launcher override it, such as
 * elastic-agent's --resume, and checks the result. *out may point into the environment, and at
 * `default_work_dir`. */
el_status el_config_prepare(const elastic_config *config, elastic_config *out,
                            el_path *default_work_dir, el_error *err);

#endif
