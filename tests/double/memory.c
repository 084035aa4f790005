/* Device and pinned memory. A device pointer is an address in a region that nobody can read, and
 * is given out once; the contents lie elsewhere. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "parts.h"

/* The gap is an odd multiple of the alignment, so that nothing can count on a better one. */
enum { ALIGNMENT = 256, GAP_BYTES = 17 * ALIGNMENT, NAN_BYTE = 0xff };
static const size_t region_bytes = (size_t)1 << 38;

/* Addresses are inverted, so that LeakSanitizer does not take them for references. */
typedef struct double_allocation {
    struct double_allocation *next;
    uintptr_t inverted_start, inverted_contents;
    size_t bytes, users;
    double_place place;
    int gpu;
    bool is_filled; /* only at its first use, so that memory which is merely held costs none */
} allocation;

static allocation *allocations;
static char *region;
static size_t region_used_bytes, device_used_bytes;
static double_uses resolved;
static size_t resolved_bytes;

static char *contents_of(const allocation *a)
{
    return (char *)~a->inverted_contents; /* NOLINT(performance-no-int-to-ptr) */
}

static size_t offset_in(const allocation *a, const void *pointer)
{
    return (uintptr_t)pointer - ~a->inverted_start;
}

static allocation *find(const void *pointer, double_place place)
{
    allocation *a = allocations;
    while (a && (a->place != place || offset_in(a, pointer) >= a->bytes))
        a = a->next;
    return a;
}

double_place double_place_of(const void *pointer)
{
    if (region && (uintptr_t)pointer - (uintptr_t)region < region_bytes) return DOUBLE_DEVICE;
    return find(pointer, DOUBLE_PINNED) ? DOUBLE_PINNED : DOUBLE_PAGEABLE;
}

static void note_use(allocation *a)
{
    for (size_t i = 0; i < resolved.count; i++)
        if (resolved.allocations[i] == a) return;
    /* One that does not fit is still caught if it is gone when the work runs. */
    if (resolved.count < sizeof resolved.allocations / sizeof *resolved.allocations)
        resolved.allocations[resolved.count++] = a;
}

void double_uses_forget(void)
{
    resolved.count = resolved_bytes = 0;
}

size_t double_resolved_bytes(void)
{
    return resolved_bytes;
}

void double_uses_hold(double_uses *uses, const char *call, int gpu)
{
    *uses = resolved;
    resolved.count = 0;
    for (size_t i = 0; i < uses->count; i++) {
        allocation *a = uses->allocations[i];
        if (a->place == DOUBLE_DEVICE && a->gpu != gpu)
            double_violation("current-gpu", "%s: uses memory of GPU %d on GPU %d", call, a->gpu,
                             gpu);
        a->users++;
    }
}

void double_uses_release(const double_uses *uses)
{
    /* After a sticky error they may have been freed. */
    if (double_sticky_error() != cudaSuccess) return;
    for (size_t i = 0; i < uses->count; i++)
        uses->allocations[i]->users--;
}

static void fill_once(allocation *a)
{
    bool is_spared = double_only_counts() && a->bytes > DOUBLE_SPARED_BYTES;
    if (!a->is_filled && !is_spared) memset(contents_of(a), NAN_BYTE, a->bytes);
    a->is_filled = true;
}

static void *resolve(const char *call, const void *pointer, size_t bytes, double_place place)
{
    static max_align_t nothing;
    if (bytes == 0) return &nothing;
    allocation *a = find(pointer, place);
    if (!a)
        double_violation("bounds", "%s: %p is in no live %s allocation", call, pointer,
                         place == DOUBLE_DEVICE ? "device" : "pinned");
    size_t offset = offset_in(a, pointer);
    if (bytes > a->bytes - offset)
        double_violation("bounds", "%s: uses %zu bytes from byte %zu of an allocation of %zu", call,
                         bytes, offset, a->bytes);
    note_use(a);
    resolved_bytes += bytes;
    fill_once(a);
    return contents_of(a) + offset;
}

void *double_resolve(const char *call, const void *device_pointer, size_t bytes)
{
    return resolve(call, device_pointer, bytes, DOUBLE_DEVICE);
}

void *double_resolve_pinned(const char *call, const void *pointer, size_t bytes)
{
    return resolve(call, pointer, bytes, DOUBLE_PINNED);
}

void *double_resolve_items(const char *call, const void *device_pointer, size_t count,
                           size_t item_bytes, size_t alignment)
{
    if ((uintptr_t)device_pointer % alignment != 0)
        double_violation("alignment", "%s: %p is not aligned to %zu bytes", call, device_pointer,
                         alignment);
    return double_resolve(call, device_pointer,
                          count > SIZE_MAX / item_bytes ? SIZE_MAX : count * item_bytes);
}

float *double_resolve_floats(const char *call, const void *device_pointer, size_t count)
{
    return double_resolve_items(call, device_pointer, count, sizeof(float), _Alignof(float));
}

void double_check_apart(const char *call, const void *a, size_t a_bytes, const void *b,
                        size_t b_bytes)
{
    if (a_bytes == 0 || b_bytes == 0) return;
    if ((uintptr_t)b - (uintptr_t)a < a_bytes || (uintptr_t)a - (uintptr_t)b < b_bytes)
        double_violation("overlap", "%s: the ranges at %p and %p overlap", call, a, b);
}

size_t double_memory_bytes(void)
{
    return double_setting("CUDA_DOUBLE_MEMORY", (size_t)8 << 30);
}

static size_t free_bytes(void)
{
    size_t total = double_memory_bytes();
    return total > device_used_bytes ? total - device_used_bytes : 0;
}

static void *take_addresses(size_t bytes)
{
    if (!region) {
        void *mapped =
            mmap(NULL, region_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (mapped == MAP_FAILED) return NULL;
        region = mapped;
    }
    size_t start = (region_used_bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT + GAP_BYTES;
    if (start > region_bytes || bytes > region_bytes - start) return NULL;
    region_used_bytes = start + bytes;
    return region + start;
}

static cudaError_t allocate(const char *call, void **out, size_t bytes, double_place place)
{
    double_trace_detail("%zu", bytes);
    cudaError_t status = double_start(call, NULL);
    if (status != cudaSuccess)
        return status == cudaErrorUnknown ? cudaErrorMemoryAllocation : status;
    int gpu = double_current_gpu(call);
    double_check_may_block(call);
    if (bytes == 0) {
        *out = NULL;
        return cudaSuccess;
    }
    void *start = NULL;
    if (place == DOUBLE_DEVICE) {
        if (bytes <= free_bytes()) start = take_addresses(bytes);
        if (!start) return cudaErrorMemoryAllocation;
    }
    void *contents;
    if (bytes > region_bytes || posix_memalign(&contents, ALIGNMENT, bytes) != 0)
        return cudaErrorMemoryAllocation;
    if (place == DOUBLE_DEVICE) device_used_bytes += bytes;

    *out = start ? start : contents;
    allocation *a = double_allocate(1, sizeof *a);
    *a = (allocation){allocations, ~(uintptr_t)*out, ~(uintptr_t)contents, bytes, 0, place, gpu,
                      false};
    if (place == DOUBLE_PINNED) fill_once(a);
    allocations = a;
    return cudaSuccess;
}

/* Frees even when it reports a failure, so that cleaning up after one shows no leak. */
static cudaError_t release(const char *call, void *pointer, double_place place)
{
    cudaError_t status = double_start(call, NULL);
    if (!pointer) return status;
    double_await_collectives(call);
    allocation *a = find(pointer, place);
    if (!a || offset_in(a, pointer) != 0)
        double_violation("free", "%s: %p starts no live allocation of that kind", call, pointer);
    double_check_gpu(call, a->gpu);
    if (a->users > 0 && double_sticky_error() == cudaSuccess)
        double_violation("free-in-use", "%s: queued work still uses these %zu bytes", call,
                         a->bytes);

    allocation **link = &allocations;
    while (*link != a)
        link = &(*link)->next;
    *link = a->next;
    if (place == DOUBLE_DEVICE) device_used_bytes -= a->bytes;
    free(contents_of(a));
    free(a);
    return status;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    return double_finish(allocate(__func__, devPtr, size, DOUBLE_DEVICE));
}

cudaError_t cudaMallocHost(void **ptr, size_t size)
{
    return double_finish(allocate(__func__, ptr, size, DOUBLE_PINNED));
}

cudaError_t cudaFree(void *devPtr)
{
    return double_finish(release(__func__, devPtr, DOUBLE_DEVICE));
}

cudaError_t cudaFreeHost(void *ptr)
{
    return double_finish(release(__func__, ptr, DOUBLE_PINNED));
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    cudaError_t status = double_start(__func__, NULL);
    if (status != cudaSuccess) return double_finish(status);
    (void)double_current_gpu(__func__);
    *free = free_bytes();
    *total = double_memory_bytes();
    return double_finish(cudaSuccess);
}
