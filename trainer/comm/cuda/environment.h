/* Our limits for NCCL in this process, its version, and the machine. */
#ifndef EL_COMM_CUDA_ENVIRONMENT_H
#define EL_COMM_CUDA_ENVIRONMENT_H

#include <stdbool.h>
#include <stdint.h>

#include "trainer/cuda/gpu.h"

#define EL_NCCL_TIMEOUT_VARIABLE "ELASTIC_NCCL_TIMEOUT"
#define EL_NCCL_ABORT_TIMEOUT_VARIABLE "ELASTIC_NCCL_ABORT_TIMEOUT"
#define EL_NCCL_INIT_LIMIT_VARIABLE "ELASTIC_NCCL_INIT_LIMIT"
#define EL_NCCL_RESERVE_VARIABLE "ELASTIC_NCCL_RESERVE_MIB"

typedef struct {
    uint64_t timeout_ms; /* for an initialisation, or one collective */
    uint64_t abort_timeout_ms;
    uint64_t abandoned_limit; /* initialisations, in the life of the process */
    int64_t reserve_mib;      /* -1 for the usual */
    /* As el_device has them. */
    uint64_t family, place;
    bool is_outdated;
} el_nccl_environment;

/* Fills in all but the place, and touches nothing. */
el_status el_nccl_environment_read(el_nccl_environment *out, el_error *err);
/* Fills in all, and changes those of NCCL's variables that would break an elastic job. `host` is
 * the address at which peers reach this process, or NULL. */
el_status el_nccl_environment_init(el_nccl_environment *out, const el_cuda_gpu *gpu,
                                   const char *host, el_error *err);

#endif
