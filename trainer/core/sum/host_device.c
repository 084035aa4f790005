#include <stdlib.h>
#include <string.h>

#include "common/base/machine.h"
#include "trainer/core/sum/checksum.h"
#include "trainer/core/sum/device.h"

enum { BLOCK_VALUES = 1024 }; /* so many stay in the nearest cache */

static void do_nothing(const el_device *self)
{
    (void)self;
}

static el_status hand_out(void *memory, size_t bytes, void **out, el_error *err)
{
    if (!memory) return el_fail(err, EL_NOMEM, "out of memory while allocating %zu bytes", bytes);
    *out = memory;
    return EL_OK;
}

static el_status allocate(const el_device *self, size_t bytes, void **out, el_error *err)
{
    (void)self;
    return hand_out(el_allocate_aligned(bytes), bytes, out, err);
}

static el_status reserve(const el_device *self, size_t bytes, void **out, el_error *err)
{
    (void)self;
    return hand_out(el_allocate_lazily(bytes), bytes, out, err);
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

static void discard(const el_device *self, void *memory, size_t bytes)
{
    (void)self;
    el_discard_pages(memory, bytes);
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

/* The host's work is done when its call returns, so a fence has nothing to wait for. */
static el_status create_fence(const el_device *self, void **out, el_error *err)
{
    *out = NULL;
    return succeed(self, err);
}

static void ignore_fence(const el_device *self, void *fence)
{
    (void)self, (void)fence;
}

EL_LOOP_PART int32_t magnitude_of(float value)
{
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & INT32_MAX;
}

/* Adding 1.5 x 2^52 to a double leaves its nearest integer in the low bits of the mantissa. Unlike
 * a conversion, that vectorises with every instruction set. A value out of range gives garbage, but
 * shows in the peak, and then the sum is thrown away. */
EL_LOOP_PART uint64_t round_product(float value, double factor)
{
    double shifted = (double)value * factor + 0x1.8p52;
    uint64_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    return bits - 0x4338000000000000U;
}

/* Returns the values' peak. */
EL_VECTOR_LOOP static uint32_t add_values(el_totals sums, const float *restrict values,
                                          size_t count, double factor)
{
    int32_t largest = 0;
    for (size_t begin = 0; begin < count; begin += BLOCK_VALUES) {
        uint32_t *restrict low = sums.low + begin;
        uint32_t carries[BLOCK_VALUES];
        uint32_t any = 0;
        size_t length = EL_MIN(count - begin, BLOCK_VALUES);
        for (size_t i = 0; i < length; i++) {
            largest = EL_MAX(largest, magnitude_of(values[begin + i]));
            carries[i] = el_add_to_low_word(&low[i], round_product(values[begin + i], factor));
            any |= carries[i];
        }
        if (any == 0) continue;
        for (size_t i = 0; i < length; i++)
            sums.high[begin + i] += carries[i];
    }
    return (uint32_t)largest;
}

EL_VECTOR_LOOP static void find_peak(const el_device *self, uint32_t *peak, const float *values,
                                     size_t count)
{
    (void)self;
    int32_t largest = (int32_t)*peak;
    for (size_t i = 0; i < count; i++)
        largest = EL_MAX(largest, magnitude_of(values[i]));
    *peak = (uint32_t)largest;
}

/* Both halves convert exactly, so their sum rounds as (double)sums[i] does; but it vectorises. */
EL_VECTOR_LOOP static void to_float(float *restrict out, const int64_t *restrict sums, size_t count,
                                    double factor)
{
    for (size_t i = 0; i < count; i++) {
        int32_t high = (int32_t)((uint64_t)sums[i] >> 32);
        uint32_t low = (uint32_t)sums[i];
        out[i] = (float)(((double)high * 0x1p32 + (double)low) * factor);
    }
}

EL_VECTOR_LOOP static void words_to_float(float *restrict out, el_totals sums, size_t count,
                                          double factor)
{
    const int32_t *restrict low = (const int32_t *)sums.low;
    const int32_t *restrict high = (const int32_t *)sums.high;
    if (high)
        for (size_t i = 0; i < count; i++)
            out[i] = (float)(((double)high[i] * 0x1p32 + (double)low[i]) * factor);
    else
        for (size_t i = 0; i < count; i++)
            out[i] = (float)((double)low[i] * factor);
}

EL_VECTOR_LOOP static void scale_floats(float *out, const float *in, size_t count, double factor)
{
    for (size_t i = 0; i < count; i++)
        out[i] = (float)((double)in[i] * factor);
}

EL_VECTOR_LOOP static void join_words(int64_t *restrict out, el_totals sums, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[i] = el_join_words(sums.low[i], sums.high[i]);
}

EL_VECTOR_LOOP static void count_in(uint64_t *nonzero, uint64_t *small, const float *values,
                                    size_t count, float limit)
{
    int32_t limit_bits = magnitude_of(limit);
    for (size_t begin = 0; begin < count; begin += BLOCK_VALUES) {
        uint32_t zeros = 0;
        uint32_t below = 0;
        size_t length = EL_MIN(count - begin, BLOCK_VALUES);
        for (size_t i = 0; i < length; i++) {
            int32_t magnitude = magnitude_of(values[begin + i]);
            zeros += magnitude == 0;
            below += magnitude < EL_MAX(limit_bits, 1);
        }
        *nonzero += length - zeros;
        *small += below - zeros;
    }
}

EL_VECTOR_LOOP static void hash_bytes(uint64_t *total, const void *memory, size_t bytes,
                                      uint32_t key)
{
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

static void accumulate(const el_device *self, const el_addition *rows, size_t count)
{
    (void)self;
    for (const el_addition *r = rows; r < rows + count; r++) {
        uint32_t peak =
            el_boosted_peak(add_values(r->sums, r->values, r->count, r->factor), r->boost);
        *r->peak = EL_MAX(*r->peak, peak);
    }
}

static void convert(const el_device *self, const el_conversion *rows, size_t count)
{
    (void)self;
    for (const el_conversion *r = rows; r < rows + count; r++) {
        el_totals words = {(uint32_t *)r->in, (uint32_t *)r->high};
        if (r->count == 0) continue;
        switch (r->kind) {
        case EL_COPY_WORDS: memcpy(r->out, r->in, r->count * sizeof(uint32_t)); break;
        case EL_JOIN_WORDS: join_words(r->out, words, r->count); break;
        case EL_WORDS_TO_FLOAT: words_to_float(r->out, words, r->count, r->factor); break;
        case EL_SUMS_TO_FLOAT: to_float(r->out, r->in, r->count, r->factor); break;
        case EL_SCALE_FLOATS: scale_floats(r->out, r->in, r->count, r->factor); break;
        }
    }
}

static void count_values(const el_device *self, const el_counting *rows, size_t count)
{
    (void)self;
    for (const el_counting *r = rows; r < rows + count; r++)
        count_in(r->nonzero, r->small, r->values, r->count, r->limit);
}

static void checksum(const el_device *self, const el_hashing *rows, size_t count)
{
    (void)self;
    for (const el_hashing *r = rows; r < rows + count; r++)
        hash_bytes(r->total, r->memory, r->count, r->key);
}

static el_status create_comm(const el_device *self, el_links *links, size_t max_chunk_bytes,
                             el_wait *wait, el_comm **out, el_error *err)
{
    (void)self;
    return el_comm_create_tcp(links, max_chunk_bytes, wait, out, err);
}

const el_device el_host_device = {.memory = ELASTIC_HOST,
                                  .side = &el_host_device,
                                  .destroy = do_nothing,
                                  .allocate = allocate,
                                  .reserve = reserve,
                                  .release = release,
                                  .allocate_pinned = allocate,
                                  .release_pinned = release,
                                  .zero = zero,
                                  .discard = discard,
                                  .copy = copy,
                                  .fetch = fetch,
                                  .await_fetches = succeed,
                                  .create_fence = create_fence,
                                  .destroy_fence = ignore_fence,
                                  .signal_fence = ignore_fence,
                                  .await_fence = ignore_fence,
                                  .accumulate = accumulate,
                                  .find_peak = find_peak,
                                  .convert = convert,
                                  .count_values = count_values,
                                  .checksum = checksum,
                                  .create_comm = create_comm,
                                  .reserve_for_comm = do_nothing,
                                  .check_wear = succeed};
