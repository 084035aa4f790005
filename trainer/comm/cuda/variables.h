/* NCCL's own variables, where its defaults do not suit an elastic job. */
#ifndef EL_COMM_CUDA_VARIABLES_H
#define EL_COMM_CUDA_VARIABLES_H

#include "common/base/error.h"

/* `host` is the address at which peers reach this process, or NULL. */
el_status el_nccl_set_variables(const char *host, el_error *err);

#endif
