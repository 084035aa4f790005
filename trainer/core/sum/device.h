/* The memory that holds the sums, behind one table: all that libelastic needs of a device. It is
 * apart from the trainer's back ends so that a framework with its own kernels can use it alone.
 *
 * A device has one queue, which its communicators and the library's caller share. Calls that return
 * nothing may only queue their work; the next call that gives a status reports their failures. */
#ifndef EL_CORE_SUM_DEVICE_H
#define EL_CORE_SUM_DEVICE_H

#include "elastic.h"
#include "trainer/comm/comm.h"

/* `accumulate` is exact, up to rounding to an integer, for products below 2 to this power. */
enum { EL_ADDEND_BITS = 51 };
/* A peak from this one up is an infinity or a NaN. */
enum { EL_INFINITY_BITS = 0x7f800000 };

/* An implementation that has state, such as a stream, embeds this as its first member. Whatever
 * releases memory accepts NULL, and waits for queued work first. */
typedef struct el_device el_device;
struct el_device {
    elastic_memory memory;
    /* Everything made from the device must have gone. */
    void (*destroy)(const el_device *);

    /* Zeroed. */
    el_status (*allocate)(const el_device *, size_t bytes, void **out, el_error *err);
    void (*release)(const el_device *, void *memory);
    /* Zeroed host memory that the device can write to while the host does something else. */
    el_status (*allocate_pinned)(const el_device *, size_t bytes, void **out, el_error *err);
    void (*release_pinned)(const el_device *, void *memory);

    void (*zero)(const el_device *, void *memory, size_t bytes);
    /* Either side may be host memory. Waits for the queue, and for the copy. */
    el_status (*copy)(const el_device *, void *to, const void *from, size_t bytes, el_error *err);
    /* Copies device memory out, after the work queued so far and beside what is queued later.
     * `from` must stay as it is until `await_fetches` has returned, which any thread may call. */
    void (*fetch)(const el_device *, void *pinned, const void *from, size_t bytes);
    el_status (*await_fetches)(const el_device *, el_error *err);

    /* sums[i] += values[i] x factor, rounded to the nearest even integer. Raises *peak to the
     * largest bit pattern of any |values[i]|; that orders floats, with NaN above infinity.
     * Thread-safe. */
    void (*accumulate)(const el_device *, int64_t *sums, const float *values, size_t count,
                       double factor, uint32_t *peak);
    /* Only raises *peak, in the same way. */
    void (*find_peak)(const el_device *, uint32_t *peak, const float *values, size_t count);
    /* out[i] = sums[i] x factor, computed in double precision. */
    void (*to_float)(const el_device *, float *out, const int64_t *sums, size_t count,
                     double factor);

    /* Adds each little-endian 32-bit word of the memory, padded with zeros, times its
     * el_checksum_weight to *total, which is device memory too. */
    void (*checksum)(const el_device *, uint64_t *total, const void *memory, size_t bytes,
                     uint32_t key);

    /* As el_comm_create_tcp, for this device's memory. Every rank must call it, and it works only
     * among devices of one `comm_family` that are each in another `comm_place`. */
    el_status (*create_comm)(const el_device *, el_links *links, size_t max_chunk, el_wait *wait,
                             el_comm **out, el_error *err);
    uint64_t comm_family, comm_place; /* both 0 for the host, which has no such limit */
    uint64_t comm_timeout_ms;         /* how long a failure of that communicator can take to show */
    /* Fails once create_comm has leaked so much that this process should make way for another.
     * Everything else still works, so the state can be handed over first. */
    el_status (*check_wear)(const el_device *, el_error *err);
};

extern const el_device el_host_device;

/* What the module EL_CUDA_SUMS_MODULE exports. `stream` is a cudaStream_t of that GPU, and stays
 * the caller's. `host` is the address at which peers reach this process, or NULL. */
typedef struct {
    el_status (*open)(int gpu, void *stream, const char *host, const el_device **out,
                      el_error *err);
} el_cuda_sums_module;

#endif
