/* The memory that holds the sums, behind one table: all that libelastic needs of a device. It is
 * apart from the trainer's back ends so that a framework with its own kernels can use it alone.
 *
 * A device's table stands for one queue, which the library's caller shares. Its `side` is another
 * queue for the same memory, on which communicators run beside the caller's work. Calls that return
 * nothing may only queue their work; the next call that gives a status reports their failures. */
#ifndef EL_CORE_SUM_DEVICE_H
#define EL_CORE_SUM_DEVICE_H

#include "elastic.h"
#include "trainer/comm/comm.h"
#include "trainer/core/sum/grid.h"
#include "trainer/core/sum/rows.h"

/* `accumulate` is exact, up to rounding to an integer, for products below 2 to this power. */
enum { EL_ADDEND_BITS = 51 };

/* An implementation that has state, such as a stream, embeds this as its first member. Whatever
 * releases memory accepts NULL, and waits for queued work first. */
typedef struct el_device el_device;
struct el_device {
    elastic_memory memory;
    const el_device *side;
    /* Everything made from the device must have gone. */
    void (*destroy)(const el_device *);

    /* Zeroed. */
    el_status (*allocate)(const el_device *, size_t bytes, void **out, el_error *err);
    /* The same, but where memory is paged, it takes none until it is written. */
    el_status (*reserve)(const el_device *, size_t bytes, void **out, el_error *err);
    void (*release)(const el_device *, void *memory);
    /* Zeroed host memory that the device can write to while the host does something else. */
    el_status (*allocate_pinned)(const el_device *, size_t bytes, void **out, el_error *err);
    void (*release_pinned)(const el_device *, void *memory);

    void (*zero)(const el_device *, void *memory, size_t bytes);
    /* The same for memory that will not be written soon, and is paged no longer if it can be. */
    void (*discard)(const el_device *, void *memory, size_t bytes);
    /* Either side may be host memory. Waits for the queue, and for the copy. */
    el_status (*copy)(const el_device *, void *to, const void *from, size_t bytes, el_error *err);
    /* Copies device memory out, after the work queued so far and beside what is queued later.
     * `from` must stay as it is until `await_fetches` has returned, which any thread may call. */
    void (*fetch)(const el_device *, void *pinned, const void *from, size_t bytes);
    el_status (*await_fetches)(const el_device *, el_error *err);

    /* What a queue is given after `await_fence` runs after what any queue was given before the
     * fence's last `signal_fence`. Those two are thread-safe. `destroy_fence` accepts NULL. */
    el_status (*create_fence)(const el_device *, void **out, el_error *err);
    void (*destroy_fence)(const el_device *, void *fence);
    void (*signal_fence)(const el_device *, void *fence);
    void (*await_fence)(const el_device *, void *fence);

    /* See rows.h. The first is thread-safe. */
    void (*accumulate)(const el_device *, const el_addition *rows, size_t count);
    void (*convert)(const el_device *, const el_conversion *rows, size_t count);
    void (*count_values)(const el_device *, const el_counting *rows, size_t count);
    void (*checksum)(const el_device *, const el_hashing *rows, size_t count);
    /* Only raises *peak, as an addition does. */
    void (*find_peak)(const el_device *, uint32_t *peak, const float *values, size_t count);

    /* As el_comm_create_tcp, for this device's memory and its side queue. Every rank must call it,
     * and it works only among devices of one `comm_family` that are each in another `comm_place`.
     */
    el_status (*create_comm)(const el_device *, el_links *links, size_t max_chunk_bytes,
                             el_wait *wait, el_comm **out, el_error *err);
    /* For a group that does without one: holds on to the memory that a later one would need. */
    void (*reserve_for_comm)(const el_device *);
    uint64_t comm_family, comm_place; /* both 0 for the host, which has no such limit */
    bool comm_is_outdated;            /* create_comm must not be called */
    uint64_t comm_timeout_ms;         /* how long a failure of that communicator can take to show */
    /* Fails once create_comm has leaked so much that this process should make way for another.
     * Everything else still works, so the state can be handed over first. */
    el_status (*check_wear)(const el_device *, el_error *err);
};

extern const el_device el_host_device;

static inline el_status el_device_wait(const el_device *queue, el_error *err)
{
    return queue->copy(queue, NULL, NULL, 0, err);
}

/* What the module EL_CUDA_SUMS_MODULE exports. `stream` is a cudaStream_t of that GPU, and stays
 * the caller's. `host` is the address at which peers reach this process, or NULL. */
typedef struct {
    el_status (*open)(int gpu, void *stream, const char *host, const el_device **out,
                      el_error *err);
} el_cuda_sums_module;

#endif
