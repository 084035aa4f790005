/* The part of NCCL's interface that we call, as version 2.27 has it. Later ones keep it, and fill
 * in the rest of a shorter config. tests/gpu/declarations/ compares it with <nccl.h>. */
#ifndef EL_COMM_CUDA_NCCL_API_H
#define EL_COMM_CUDA_NCCL_API_H

#include <limits.h>

#include "trainer/cuda/driver.h"

/* As ncclGetVersion counts. */
enum { EL_NCCL_API_VERSION = 22700 };

typedef unsigned el_nccl_result, el_nccl_type, el_nccl_operation;
typedef struct ncclComm *el_nccl_handle;

enum { EL_NCCL_SUCCESS = 0, EL_NCCL_REMOTE_ERROR = 6, EL_NCCL_IN_PROGRESS = 7 };
enum { EL_NCCL_UINT8 = 1, EL_NCCL_UINT32 = 3, EL_NCCL_UINT64 = 5 };
enum { EL_NCCL_SUM = 0 };

typedef struct {
    char bytes[128];
} el_nccl_id;

typedef struct {
    size_t size;
    unsigned magic, version;
    int blocking, cluster_size, least_blocks, most_blocks;
    const char *network_name;
    int split_share, traffic_class;
    const char *name;
    int collnet, block_policy, shrink_share, nvls_blocks;
} el_nccl_config;

/* INT_MIN and NULL leave a setting to NCCL. */
#define EL_NCCL_DEFAULT_CONFIG                                                                     \
    ((el_nccl_config){sizeof(el_nccl_config), 0xcafebeef, EL_NCCL_API_VERSION, INT_MIN, INT_MIN,   \
                      INT_MIN, INT_MIN, NULL, INT_MIN, INT_MIN, NULL, INT_MIN, INT_MIN, INT_MIN,   \
                      INT_MIN})

el_nccl_result ncclGetVersion(int *version);
const char *ncclGetErrorString(el_nccl_result result);
const char *ncclGetLastError(el_nccl_handle handle);

el_nccl_result ncclGetUniqueId(el_nccl_id *id);
el_nccl_result ncclCommInitRankConfig(el_nccl_handle *handle, int world, el_nccl_id id, int rank,
                                      el_nccl_config *config);
el_nccl_result ncclCommGetAsyncError(el_nccl_handle handle, el_nccl_result *state);
el_nccl_result ncclCommAbort(el_nccl_handle handle);

el_nccl_result ncclReduceScatter(const void *in, void *out, size_t chunk, el_nccl_type type,
                                 el_nccl_operation operation, el_nccl_handle handle,
                                 el_cu_stream stream);
el_nccl_result ncclAllGather(const void *in, void *out, size_t chunk, el_nccl_type type,
                             el_nccl_handle handle, el_cu_stream stream);
el_nccl_result ncclReduce(const void *in, void *out, size_t count, el_nccl_type type,
                          el_nccl_operation operation, int root, el_nccl_handle handle,
                          el_cu_stream stream);
el_nccl_result ncclBroadcast(const void *in, void *out, size_t count, el_nccl_type type, int root,
                             el_nccl_handle handle, el_cu_stream stream);

#endif
