/* Communicators on NCCL, one after another in the same process.
 *
 * Each is built from a fresh id without blocking, and each ends in ncclCommAbort, whether a peer
 * died or one is joining. One thread calls at a time. NCCL has no failure detector, so a waiting
 * rank also watches its links, its generation and a deadline. */
#ifndef EL_COMM_CUDA_COMMUNICATOR_H
#define EL_COMM_CUDA_COMMUNICATOR_H

#include "trainer/comm/comm.h"
#include "trainer/comm/cuda/environment.h"
#include "trainer/comm/cuda/watchdog.h"
#include "trainer/cuda/queue.h"

/* What outlives a communicator. */
typedef struct {
    el_cuda_queue queue; /* borrowed; collectives run in its order */
    el_nccl_environment environment;
    el_watchdog *watchdog;
    void *roll_call;       /* device memory: a byte for each rank */
    el_cu_address reserve; /* 0, or memory that is held for the next communicator */
    uint64_t abandoned;
    el_error wear; /* EL_OK until NCCL should no longer be used in this process */
} el_nccl;

/* el_nccl_deinit must follow even if this fails. */
el_status el_nccl_init(el_nccl *nccl, el_cuda_queue queue, const char *host, el_error *err);
void el_nccl_deinit(el_nccl *nccl);

/* While there is no communicator, keeps the caller's work from taking the memory that the next one
 * will need. It holds nothing if that much is not free. */
void el_nccl_reserve(el_nccl *nccl);

/* Every rank calls this. Borrows `links`, and may close them if it fails. */
el_status el_nccl_connect(el_nccl *nccl, el_links *links, el_wait *wait, el_comm **out,
                          el_error *err);

#endif
