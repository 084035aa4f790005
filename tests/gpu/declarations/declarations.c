/* Compiles only if our declarations of the driver and of NCCL agree with NVIDIA's headers: C
 * refuses a function that is declared twice with different types. */
#include <stddef.h>

/* These two take structs, which can only be compared by their layouts. */
#define ncclGetUniqueId our_get_unique_id
#define ncclCommInitRankConfig our_init
#include "trainer/comm/cuda/nccl_api.h"
#undef ncclGetUniqueId
#undef ncclCommInitRankConfig

#include <cuda.h>
#include <nccl.h>

#define SAME(ours, theirs) _Static_assert((size_t)(ours) == (size_t)(theirs), #ours)
#define SAME_PLACE(ours, theirs)                                                                   \
    SAME(offsetof(el_nccl_config, ours), offsetof(ncclConfig_t, theirs))

SAME(EL_CU_SUCCESS, CUDA_SUCCESS);
SAME(EL_CU_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
SAME(EL_CU_NOT_READY, CUDA_ERROR_NOT_READY);
SAME(EL_CU_STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
SAME(EL_CU_CAPTURE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
SAME(EL_CU_EVENT_BLOCKING_SYNC, CU_EVENT_BLOCKING_SYNC);
SAME(EL_CU_EVENT_DISABLE_TIMING, CU_EVENT_DISABLE_TIMING);

SAME(EL_NCCL_API_VERSION, NCCL_VERSION(2, 27, 0));
SAME(EL_NCCL_SUCCESS, ncclSuccess);
SAME(EL_NCCL_REMOTE_ERROR, ncclRemoteError);
SAME(EL_NCCL_IN_PROGRESS, ncclInProgress);
SAME(EL_NCCL_UINT8, ncclUint8);
SAME(EL_NCCL_UINT32, ncclUint32);
SAME(EL_NCCL_UINT64, ncclUint64);
SAME(EL_NCCL_SUM, ncclSum);
SAME(sizeof(el_nccl_id), sizeof(ncclUniqueId));
SAME_PLACE(magic, magic);
SAME_PLACE(version, version);
SAME_PLACE(blocking, blocking);
SAME_PLACE(network_name, netName);
SAME_PLACE(name, commName);
SAME_PLACE(nvls_blocks, nvlsCTAs);
SAME(sizeof(el_nccl_config), offsetof(ncclConfig_t, nvlsCTAs) + sizeof(int));
