/* Streams and events. Work runs only when the host asks for it, directly or through an event, so
 * whatever is not waited for has not happened. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "parts.h"

enum { POLLS_BEFORE_RUNNING = 2, LEAST_PRIORITY = 0, GREATEST_PRIORITY = -5 };

/* The moment at which a queue has run this many items. Without a queue it has passed. */
typedef struct {
    struct queue *queue;
    uint64_t items;
} moment;

typedef struct item {
    struct item *next;
    moment after;
    bool (*run)(void *data); /* NULL for an item that only waits */
    bool waits_for_peers;
    double_uses uses;
    max_align_t data[];
} item;

/* Outlives its stream, as events may still refer to it. */
typedef struct queue {
    struct queue *older;
    size_t number;
    int gpu;
    item *first, *last;
    uint64_t queued, done;
} queue;

struct CUstream_st {
    queue *queue;
    unsigned polls;
};

struct CUevent_st {
    moment recorded;
    unsigned polls;
};

static queue *newest_queue;
static uint64_t collectives_begun, collectives_ended;
static _Thread_local char this_thread;
static _Atomic(char *) poller; /* its `this_thread`; NULL once it has ended */

static bool has_passed(moment m)
{
    return !m.queue || m.queue->done >= m.items;
}

static moment end_of(cudaStream_t stream)
{
    double_check_not_capturing("a wait or an event", stream);
    return (moment){stream->queue, stream->queue->queued};
}

static void drop_first(queue *q)
{
    item *first = q->first;
    q->first = first->next;
    q->done++;
    double_uses_release(&first->uses);
    free(first);
}

/* An item can only wait for older ones, so this ends. */
static bool run_until(moment m) /* NOLINT(misc-no-recursion) */
{
    while (!has_passed(m)) {
        item *first = m.queue->first;
        if (double_sticky_error() == cudaSuccess) {
            bool finished = run_until(first->after) && (!first->run || first->run(first->data));
            double_uses_forget();
            if (!finished) return false;
        }
        drop_first(m.queue);
    }
    return true;
}

static bool lies_behind_peers(moment m) /* NOLINT(misc-no-recursion) */
{
    if (has_passed(m)) return false;
    const item *next = m.queue->first;
    for (uint64_t i = m.queue->done; i < m.items; i++, next = next->next)
        if (next->waits_for_peers || lies_behind_peers(next->after)) return true;
    return false;
}

static cudaError_t wait_for(const char *call, moment m)
{
    for (;;) {
        if (lies_behind_peers(m)) double_check_may_block(call);
        if (run_until(m)) return double_sticky_error();
        double_pause(200);
    }
}

static cudaError_t poll_for(moment m, unsigned *polls)
{
    if (!has_passed(m) && ((*polls)++ < POLLS_BEFORE_RUNNING || !run_until(m)))
        return cudaErrorNotReady;
    *polls = 0;
    return cudaSuccess;
}

static item *append(queue *q, size_t data_bytes)
{
    item *added = double_allocate(1, sizeof *added + data_bytes);
    *(q->first ? &q->last->next : &q->first) = added;
    q->last = added;
    q->queued++;
    return added;
}

static void forget_poller(void *thread)
{
    (void)atomic_compare_exchange_strong(&poller, &(char *){thread}, NULL);
}

void double_note_poll(void)
{
    static pthread_key_t key;
    static bool has_key;
    if (!has_key && pthread_key_create(&key, forget_poller) != 0) abort();
    has_key = true;
    if (pthread_setspecific(key, &this_thread) != 0) abort();
    poller = &this_thread;
}

void double_count_collective(int change)
{
    if (change > 0) double_note_poll();
    *(change > 0 ? &collectives_begun : &collectives_ended) += (uint64_t)abs(change);
}

void double_check_may_block(const char *call)
{
    double_check_not_capturing(call, NULL);
    if (collectives_ended == collectives_begun || double_sticky_error() != cudaSuccess) return;
    const char *thread = poller;
    if (!thread || thread == &this_thread)
        double_violation("blocking", "%s may block, and no other thread polls a pending collective",
                         call);
}

void double_await_collectives(const char *call)
{
    uint64_t begun = collectives_begun;
    double_check_not_capturing(call, NULL);
    while (collectives_ended < begun && double_sticky_error() == cudaSuccess) {
        double_check_may_block(call);
        double_pause(200);
    }
}

void double_check_stream(const char *call, cudaStream_t stream)
{
    if (!stream || stream == cudaStreamLegacy || stream == cudaStreamPerThread)
        double_violation("default-stream", "%s: has no stream of its own", call);
    double_handle_check(call, stream, DOUBLE_STREAM);
}

size_t double_stream_number(cudaStream_t stream)
{
    return double_handle_lives(stream, DOUBLE_STREAM) ? stream->queue->number : 0;
}

/* A library's own threads need not have set a GPU. */
static void check_lives(const char *call, cudaStream_t stream)
{
    if (!double_handle_lives(stream, DOUBLE_STREAM)) double_check_stream(call, stream);
}

void double_enqueue(cudaStream_t stream, const double_work *work)
{
    check_lives(work->call, stream);
    double_check_not_capturing(work->call, stream);
    item *added = append(stream->queue, work->data_bytes);
    added->run = work->run;
    added->waits_for_peers = work->waits_for_peers;
    if (work->data_bytes > 0) memcpy(added->data, work->data, work->data_bytes);
    double_uses_hold(&added->uses, work->call, stream->queue->gpu);
}

bool double_advance(cudaStream_t stream)
{
    check_lives("running queued work", stream);
    return run_until(end_of(stream));
}

cudaError_t double_synchronize(const char *call, cudaStream_t stream)
{
    return wait_for(call, end_of(stream));
}

cudaStream_t double_stream_create(const char *call)
{
    queue *q = double_allocate(1, sizeof *q);
    *q = (queue){.older = newest_queue,
                 .number = newest_queue ? newest_queue->number + 1 : 1,
                 .gpu = double_current_gpu(call)};
    newest_queue = q;
    cudaStream_t stream = double_handle_create(call, DOUBLE_STREAM, sizeof *stream);
    stream->queue = q;
    return stream;
}

static cudaError_t create_stream(const char *call, cudaStream_t *out, unsigned flags, int priority)
{
    double_trace_detail("priority %d", priority);
    cudaError_t status = double_start(call, NULL);
    if (status != cudaSuccess) return double_finish(status);
    if (flags & ~(unsigned)cudaStreamNonBlocking || priority > LEAST_PRIORITY ||
        priority < GREATEST_PRIORITY)
        double_violation("argument", "%s: flags %#x, priority %d", call, flags, priority);
    *out = double_stream_create(call);
    return double_finish(cudaSuccess);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned int flags)
{
    return create_stream(__func__, pStream, flags, LEAST_PRIORITY);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned int flags, int priority)
{
    return create_stream(__func__, pStream, flags, priority);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    cudaError_t status = double_start(__func__, NULL);
    if (status != cudaSuccess) return double_finish(status);
    (void)double_current_gpu(__func__);
    *leastPriority = LEAST_PRIORITY;
    *greatestPriority = GREATEST_PRIORITY;
    return double_finish(cudaSuccess);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    cudaError_t status = double_start(__func__, stream);
    double_check_stream(__func__, stream);
    /* Its work still happens, and nobody can ask for it later. */
    (void)run_until(end_of(stream));
    double_handle_destroy(__func__, stream, DOUBLE_STREAM);
    return double_finish(status);
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    cudaError_t status = double_start(__func__, stream);
    double_check_stream(__func__, stream);
    return double_finish(status == cudaSuccess ? poll_for(end_of(stream), &stream->polls) : status);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    cudaError_t status = double_start(__func__, stream);
    double_check_stream(__func__, stream);
    if (status == cudaSuccess) return double_finish(double_synchronize(__func__, stream));
    /* Even a wait that fails leaves no work that would stand in the way of cleaning up. */
    (void)run_until(end_of(stream));
    return double_finish(status);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags)
{
    cudaError_t status = double_start_work(__func__, stream);
    double_handle_check(__func__, event, DOUBLE_EVENT);
    if (flags != cudaEventWaitDefault)
        double_violation("argument", "%s: flags %#x", __func__, flags);
    if (status == cudaSuccess) append(stream->queue, 0)->after = event->recorded;
    return double_finish(status);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags)
{
    cudaError_t status = double_start(__func__, NULL);
    if (flags & ~(unsigned)(cudaEventBlockingSync | cudaEventDisableTiming))
        double_violation("argument", "%s: flags %#x", __func__, flags);
    if (status == cudaSuccess)
        *event = double_handle_create(__func__, DOUBLE_EVENT, sizeof **event);
    return double_finish(status);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    cudaError_t status = double_start(__func__, NULL);
    double_handle_destroy(__func__, event, DOUBLE_EVENT);
    return double_finish(status);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    cudaError_t status = double_start_work(__func__, stream);
    double_handle_check(__func__, event, DOUBLE_EVENT);
    if (status == cudaSuccess) *event = (struct CUevent_st){end_of(stream), 0};
    return double_finish(status);
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    cudaError_t status = double_start(__func__, NULL);
    double_handle_check(__func__, event, DOUBLE_EVENT);
    return double_finish(status == cudaSuccess ? poll_for(event->recorded, &event->polls) : status);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    cudaError_t status = double_start(__func__, NULL);
    double_handle_check(__func__, event, DOUBLE_EVENT);
    return double_finish(status == cudaSuccess ? wait_for(__func__, event->recorded) : status);
}
