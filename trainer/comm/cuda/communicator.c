#include "trainer/comm/cuda/communicator.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "trainer/comm/cuda/nccl_api.h"
#include "trainer/comm/tree.h"

/* Well within the usual grace time of a node that is told to leave. */
enum { HURRIED_TIMEOUT_MS = 5000 };
/* A smaller GPU has fewer channels, and so needs less. */
enum { RESERVE_LIMIT_BYTES = 1 << 30, RESERVE_SHARE = 32 };

typedef struct {
    el_comm base;
    el_nccl *nccl;
    el_links *links;
    el_nccl_handle handle;
    const char *call; /* the one under way */
    double started_seconds;
    double timed_from_seconds; /* its time in the background does not count toward its deadline */
    uint64_t hurried_ms;       /* when this call first found its rank in a hurry, or 0 */
} communicator;

/* Each can leak a thread, a socket and memory, which NCCL gives no means to get back. */
static void count_abandoned(el_nccl *nccl, const el_error *cause)
{
    if (++nccl->abandoned < nccl->environment.abandoned_limit) return;
    el_error_set(&nccl->wear, EL_DEVICE_LOST,
                 "%" PRIu64 " initialisations of NCCL were abandoned (%s), the last because %s",
                 nccl->abandoned, EL_NCCL_INIT_LIMIT_VARIABLE, cause->message);
}

/* For a failure that no peer's death explains. The next generation's reason names only one rank's
 * complaint, which may be a mere echo of this one, so it is logged here. */
static el_status complain(const el_error *err)
{
    el_warn("%s", err->message);
    return EL_PEER_LOST;
}

/* A peer's death can show as any of NCCL's errors, even as one from CUDA, so none ends this worker
 * by itself. A GPU that is really lost shows in our own next call to it. */
static el_status check_result(const communicator *self, el_nccl_result result, el_error *err)
{
    if (result == EL_NCCL_SUCCESS || result == EL_NCCL_IN_PROGRESS) return EL_OK;
    const char *detail = ncclGetLastError(NULL);
    el_error_set(err, EL_PEER_LOST, "rank %zu failed in %s: %s%s%s", self->links->rank, self->call,
                 ncclGetErrorString(result), *detail ? "; NCCL's last warning: " : "", detail);
    return result == EL_NCCL_REMOTE_ERROR ? EL_PEER_LOST : complain(err);
}

static el_status begin(communicator *self, const char *call, el_error *err)
{
    self->call = call;
    self->started_seconds = self->timed_from_seconds = el_now_seconds();
    self->hurried_ms = 0;
    return el_cuda_enter(&self->nccl->queue, err);
}

/* Unsigned, as sums wrap. */
static el_nccl_type type_of(size_t width)
{
    return width == sizeof(uint32_t) ? EL_NCCL_UINT32 : EL_NCCL_UINT64;
}

static el_status reduce_scatter_start(el_comm *comm, const void *in, void *out, size_t chunk,
                                      size_t width, el_error *err)
{
    communicator *self = (communicator *)comm;
    EL_TRY(begin(self, "ncclReduceScatter", err));
    el_nccl_result result = ncclReduceScatter(in, out, chunk, type_of(width), EL_NCCL_SUM,
                                              self->handle, self->nccl->queue.stream);
    return check_result(self, result, err);
}

static el_status all_gather_start(el_comm *comm, void *buffer, size_t chunk_bytes, el_error *err)
{
    communicator *self = (communicator *)comm;
    EL_TRY(begin(self, "ncclAllGather", err));
    const uint8_t *ours = (const uint8_t *)buffer + self->links->rank * chunk_bytes;
    el_nccl_result result = ncclAllGather(ours, buffer, chunk_bytes, EL_NCCL_UINT8, self->handle,
                                          self->nccl->queue.stream);
    return check_result(self, result, err);
}

static el_status reduce_start(el_comm *comm, const void *in, void *out, size_t count, size_t width,
                              el_error *err)
{
    communicator *self = (communicator *)comm;
    EL_TRY(begin(self, "ncclReduce", err));
    el_nccl_result result = ncclReduce(in, out, count, type_of(width), EL_NCCL_SUM, 0, self->handle,
                                       self->nccl->queue.stream);
    return check_result(self, result, err);
}

static el_status broadcast_start(el_comm *comm, void *buffer, size_t bytes, size_t root,
                                 el_error *err)
{
    communicator *self = (communicator *)comm;
    EL_TRY(begin(self, "ncclBroadcast", err));
    el_nccl_result result = ncclBroadcast(buffer, buffer, bytes, EL_NCCL_UINT8, (int)root,
                                          self->handle, self->nccl->queue.stream);
    return check_result(self, result, err);
}

static el_status is_settled(const communicator *self, bool *settled, el_error *err)
{
    el_nccl_result state = EL_NCCL_IN_PROGRESS;
    EL_TRY(check_result(self, ncclCommGetAsyncError(self->handle, &state), err));
    *settled = state == EL_NCCL_SUCCESS;
    return check_result(self, state, err);
}

/* Another thread of NCCL's puts a call on the stream. Until it has, the stream looks finished. */
static el_status is_finished(const communicator *self, bool *done, el_error *err)
{
    EL_TRY(is_settled(self, done, err));
    if (*done) EL_TRY(el_cuda_is_idle(self->nccl->queue.stream, done, err));
    return *done ? is_settled(self, done, err) : EL_OK;
}

static el_status poll_once(el_comm *comm, el_wait *wait, bool *done, el_error *err)
{
    communicator *self = (communicator *)comm;
    EL_TRY(is_finished(self, done, err));
    if (*done) return EL_OK;
    EL_TRY(el_links_watch(self->links, wait, err));
    if (wait->in_background) self->timed_from_seconds = el_now_seconds();
    double waited_seconds = el_now_seconds() - self->timed_from_seconds;
    if (waited_seconds * 1000 >= (double)self->nccl->environment.timeout_ms) {
        el_error_set(err, EL_PEER_LOST, "rank %zu gave up on %s after %.0f s (%s)",
                     self->links->rank, self->call, waited_seconds, EL_NCCL_TIMEOUT_VARIABLE);
        return complain(err);
    }
    if (self->hurried_ms == 0 && wait->hurry && *wait->hurry) self->hurried_ms = el_now_ms();
    if (self->hurried_ms != 0 && el_now_ms() - self->hurried_ms >= HURRIED_TIMEOUT_MS)
        return el_fail(err, EL_PEER_LOST, "rank %zu has to leave, and can wait no longer for %s",
                       self->links->rank, self->call);
    /* Nothing wakes us when it ends. This leaves the core free, and overshoots by 3% at most. */
    el_sleep_seconds(EL_MIN((el_now_seconds() - self->started_seconds) / 32, 1e-3));
    return EL_OK;
}

/* ncclCommAbort blocks, and has been known never to return. The kernel that it stops may still be
 * writing afterwards, so the stream is drained too before the buffers go back to their owner. */
static void abort_communicator(el_comm *comm)
{
    communicator *self = (communicator *)comm;
    el_nccl *nccl = self->nccl;
    el_error found_again_later;
    el_watchdog_arm(nccl->watchdog);
    (void)el_cuda_enter(&nccl->queue, &found_again_later);
    el_nccl_result result = self->handle ? ncclCommAbort(self->handle) : EL_NCCL_SUCCESS;
    (void)el_cuda_wait(&nccl->queue, &found_again_later);
    el_watchdog_disarm(nccl->watchdog);
    if (result != EL_NCCL_SUCCESS)
        el_error_set(&nccl->wear, EL_DEVICE_LOST, "ncclCommAbort failed: %s",
                     ncclGetErrorString(result));
    free(self);
}

/* The id travels over this generation's own links, so a stale one cannot reach anybody. */
static el_status share_id(communicator *self, el_nccl_id *id, el_wait *wait, el_error *err)
{
    uint64_t words[sizeof *id / sizeof(uint64_t)] = {0};
    _Static_assert(sizeof words == sizeof *id, "an id is whole words");
    if (self->links->rank == 0) {
        EL_TRY(begin(self, "ncclGetUniqueId", err));
        EL_TRY(check_result(self, ncclGetUniqueId(id), err));
        memcpy(words, id, sizeof words);
    }
    EL_TRY(el_tree_reduce(self->links, EL_TREE_SUM, words, EL_COUNT(words), wait, err));
    memcpy(id, words, sizeof words);
    return EL_OK;
}

static el_status initialise(communicator *self, el_wait *wait, el_error *err)
{
    el_nccl_id id;
    EL_TRY(share_id(self, &id, wait, err));
    el_nccl_config config = EL_NCCL_DEFAULT_CONFIG;
    config.blocking = 0;
    EL_TRY(begin(self, "ncclCommInitRankConfig", err));
    el_nccl_result result = ncclCommInitRankConfig(&self->handle, (int)self->links->world, id,
                                                   (int)self->links->rank, &config);
    el_status status = check_result(self, result, err);
    /* Failing without a handle can leave a group open on the thread, and then no later call starts.
     */
    if (status != EL_OK && !self->handle)
        el_error_set(&self->nccl->wear, EL_DEVICE_LOST, "%s", err->message);
    EL_TRY(status);
    EL_TRY(el_comm_finish(&self->base, wait, err));
    /* NCCL may connect only at the first collective, so only that shows that the network works. */
    EL_TRY(all_gather_start(&self->base, self->nccl->roll_call, 1, err));
    return el_comm_finish(&self->base, wait, err);
}

/* Only a lost device fails these otherwise, and the next call that gives a status reports that. */
void el_nccl_reserve(el_nccl *nccl)
{
    size_t free_bytes;
    size_t total_bytes;
    el_error ignored;
    int64_t mib = nccl->environment.reserve_mib;
    if (nccl->reserve || mib == 0 || el_cuda_enter(&nccl->queue, &ignored) != EL_OK ||
        cuMemGetInfo_v2(&free_bytes, &total_bytes) != EL_CU_SUCCESS)
        return;
    size_t usual = EL_MIN(total_bytes / RESERVE_SHARE, RESERVE_LIMIT_BYTES);
    el_cu_address memory;
    if (cuMemAlloc_v2(&memory, mib > 0 ? (size_t)mib << 20 : usual) == EL_CU_SUCCESS)
        nccl->reserve = memory;
}

static void release_reserve(el_nccl *nccl)
{
    if (nccl->reserve) (void)cuMemFree_v2(nccl->reserve);
    nccl->reserve = 0;
}

el_status el_nccl_connect(el_nccl *nccl, el_links *links, el_wait *wait, el_comm **out,
                          el_error *err)
{
    static const el_comm_ops ops = {reduce_scatter_start, all_gather_start, reduce_start,
                                    broadcast_start,      poll_once,        abort_communicator};
    /* The last abort, ours or a neighbour's, may have spoilt the context. */
    EL_TRY(el_cuda_wait(&nccl->queue, err));
    release_reserve(nccl);
    communicator *self = malloc(sizeof *self);
    if (!self) return el_fail_nomem(err, "building a communicator");
    *self = (communicator){.base = {&ops}, .nccl = nccl, .links = links};
    el_status status = initialise(self, wait, err);
    if (status != EL_OK) {
        count_abandoned(nccl, err);
        el_comm_give_up(&self->base, links);
        return status;
    }
    *out = &self->base;
    return EL_OK;
}

el_status el_nccl_init(el_nccl *nccl, el_cuda_queue queue, const char *host, el_error *err)
{
    *nccl = (el_nccl){.queue = queue};
    EL_TRY(el_nccl_environment_init(&nccl->environment, queue.gpu, host, err));
    EL_TRY(el_cuda_allocate(&queue, EL_MAX_WORLD, &nccl->roll_call, err));
    return el_watchdog_create("aborting NCCL (" EL_NCCL_ABORT_TIMEOUT_VARIABLE ")",
                              nccl->environment.abort_timeout_ms, &nccl->watchdog, err);
}

void el_nccl_deinit(el_nccl *nccl)
{
    el_watchdog_destroy(nccl->watchdog);
    el_cuda_release(&nccl->queue, nccl->roll_call);
    release_reserve(nccl);
}
