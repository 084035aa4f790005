#include <stdlib.h>
#include <string.h>

#include "common/base/machine.h"
#include "trainer/core/sum/checksum.h"
#include "trainer/core/sum/device.h"

static void destroy(const el_device *self)
{
    (void)self;
}

static el_status allocate(const el_device *self, size_t bytes, void **out, el_error *err)
{
    (void)self;
    void *memory = el_allocate_aligned(bytes);
    if (!memory) return el_fail(err, EL_NOMEM, "out of memory while allocating %zu bytes", bytes);
    *out = memory;
    return EL_OK;
}

static void release(const el_device *self, void *memory)
{
    (void)self;
    free(memory);
}

static void zero(const el_device *self, void *memory, size_t bytes)
{
    (void)self;
    memset(memory, 0, bytes);
}

static void fetch(const el_device *self, void *to, const void *from, size_t bytes)
{
    (void)self;
    el_copy_past_cache(to, from, bytes);
}

static el_status succeed(const el_device *self, el_error *err)
{
    (void)self, (void)err;
    return EL_OK;
}

static el_status copy(const el_device *self, void *to, const void *from, size_t bytes,
                      el_error *err)
{
    if (bytes > 0) memcpy(to, from, bytes);
    return succeed(self, err);
}

/* Adding 1.5 x 2^52 to a double leaves its nearest integer in the low bits of the mantissa. Unlike
 * a conversion, that vectorises with every instruction set. A value out of range adds garbage, but
 * shows in the peak, and then the sum is thrown away. */
EL_VECTOR_LOOP static void accumulate(const el_device *self, int64_t *restrict sums,
                                      const float *restrict values, size_t count, double factor,
                                      uint32_t *peak)
{
    (void)self;
    const double shifter = 0x1.8p52;
    const uint64_t shifter_bits = 0x4338000000000000U;
    int32_t largest = (int32_t)*peak;
    for (size_t i = 0; i < count; i++) {
        int32_t magnitude;
        memcpy(&magnitude, &values[i], sizeof magnitude);
        magnitude &= INT32_MAX;
        largest = EL_MAX(largest, magnitude);

        double shifted = (double)values[i] * factor + shifter;
        uint64_t bits;
        memcpy(&bits, &shifted, sizeof bits);
        sums[i] = (int64_t)((uint64_t)sums[i] + bits - shifter_bits);
    }
    *peak = (uint32_t)largest;
}

EL_VECTOR_LOOP static void find_peak(const el_device *self, uint32_t *peak, const float *values,
                                     size_t count)
{
    (void)self;
    int32_t largest = (int32_t)*peak;
    for (size_t i = 0; i < count; i++) {
        int32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        largest = EL_MAX(largest, bits & INT32_MAX);
    }
    *peak = (uint32_t)largest;
}

/* Both halves convert exactly, so their sum rounds as (double)sums[i] does; but it vectorises. */
EL_VECTOR_LOOP static void to_float(const el_device *self, float *restrict out,
                                    const int64_t *restrict sums, size_t count, double factor)
{
    (void)self;
    for (size_t i = 0; i < count; i++) {
        int32_t high = (int32_t)((uint64_t)sums[i] >> 32);
        uint32_t low = (uint32_t)sums[i];
        out[i] = (float)(((double)high * 0x1p32 + (double)low) * factor);
    }
}

EL_VECTOR_LOOP static void checksum(const el_device *self, uint64_t *total, const void *memory,
                                    size_t bytes, uint32_t key)
{
    (void)self;
    uint64_t sum = 0;
    size_t whole = bytes / 4;
    for (size_t i = 0; i < whole; i++) {
        uint32_t word;
        memcpy(&word, (const uint8_t *)memory + 4 * i, sizeof word);
        sum += (uint64_t)word * el_checksum_weight(key, i);
    }
    *total +=
        sum + (uint64_t)el_checksum_word(memory, bytes, whole) * el_checksum_weight(key, whole);
}

static el_status create_comm(const el_device *self, el_links *links, size_t max_chunk,
                             el_wait *wait, el_comm **out, el_error *err)
{
    (void)self;
    return el_comm_create_tcp(links, max_chunk, wait, out, err);
}

const el_device el_host_device = {.memory = ELASTIC_HOST,
                                  .destroy = destroy,
                                  .allocate = allocate,
                                  .release = release,
                                  .allocate_pinned = allocate,
                                  .release_pinned = release,
                                  .zero = zero,
                                  .copy = copy,
                                  .fetch = fetch,
                                  .await_fetches = succeed,
                                  .accumulate = accumulate,
                                  .find_peak = find_peak,
                                  .to_float = to_float,
                                  .checksum = checksum,
                                  .create_comm = create_comm,
                                  .check_wear = succeed};
