/* Copies and fills. Both ends of a copy are touched when it runs, except that a pageable source is
 * staged during the call. A pageable target may or may not be written by then, so here it is not.
 */
#include <stdlib.h>
#include <string.h>

#include "parts.h"

static const char copy_call[] = "cudaMemcpyAsync";
static const char fill_call[] = "cudaMemsetAsync";

typedef struct {
    void *target;
    const void *source;
    double_place to, from;
    size_t bytes;
} copy; /* a pageable source's bytes follow */

typedef struct {
    void *target;
    int value;
    size_t bytes;
} fill;

static void *reach(const void *pointer, double_place place, size_t bytes)
{
    if (place == DOUBLE_DEVICE) return double_resolve(copy_call, pointer, bytes);
    if (place == DOUBLE_PINNED) return double_resolve_pinned(copy_call, pointer, bytes);
    return (void *)pointer;
}

static bool run_copy(void *data)
{
    const copy *c = data;
    const void *source = c->from == DOUBLE_PAGEABLE ? c + 1 : reach(c->source, c->from, c->bytes);
    memcpy(reach(c->target, c->to, c->bytes), source, c->bytes);
    return true;
}

static cudaError_t queue_copy(const copy *c, cudaStream_t stream)
{
    bool between_hosts = c->from != DOUBLE_DEVICE && c->to != DOUBLE_DEVICE;
    if (between_hosts || c->from == DOUBLE_PAGEABLE || c->to == DOUBLE_PAGEABLE)
        double_check_may_block("cudaMemcpyAsync with pageable memory or no device memory");
    (void)reach(c->target, c->to, c->bytes);
    (void)reach(c->source, c->from, c->bytes);
    double_check_apart(copy_call, c->target, c->bytes, c->source, c->bytes);
    if (between_hosts) {
        cudaError_t status = double_synchronize(copy_call, stream);
        if (status == cudaSuccess) memcpy(c->target, c->source, c->bytes);
        return status;
    }
    size_t staged_bytes = c->from == DOUBLE_PAGEABLE ? c->bytes : 0;
    copy *staged = double_allocate(1, sizeof *c + staged_bytes);
    *staged = *c;
    if (staged_bytes > 0) memcpy(staged + 1, c->source, staged_bytes);
    double_enqueue(stream,
                   &(double_work){copy_call, run_copy, staged, sizeof *c + staged_bytes, false});
    free(staged);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    static const char *const places[] = {"pageable", "pinned", "device"};
    double_lock();
    copy c = {dst, src, double_place_of(dst), double_place_of(src), count};
    double_trace_detail("%s>%s %zu", places[c.from], places[c.to], count);
    cudaError_t status = double_start_work(copy_call, stream);
    double_leave();
    if (status != cudaSuccess || count == 0) return double_finish(status);
    (void)kind; /* the driver goes by the addresses */
    return double_finish(queue_copy(&c, stream));
}

static bool run_fill(void *data)
{
    const fill *f = data;
    memset(double_resolve(fill_call, f->target, f->bytes), f->value, f->bytes);
    return true;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    cudaError_t status = double_start_work(fill_call, stream);
    if (status != cudaSuccess) return double_finish(status);
    fill f = {devPtr, value, count};
    (void)double_resolve(fill_call, devPtr, count);
    const double_work work = {fill_call, run_fill, &f, sizeof f, false};
    if (double_only_counts() && count <= DOUBLE_SPARED_BYTES)
        double_enqueue(stream, &work);
    else
        double_enqueue_computing(stream, &work, 0);
    return double_finish(cudaSuccess);
}
