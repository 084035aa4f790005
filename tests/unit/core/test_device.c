/* The conformance suite for devices: the host's loops as shipped and as built for each instruction
 * set, or with the argument "cuda" the GPU's kernels. All must give the bits of plain C. */
#include <math.h>
#include <pthread.h>
#include <sys/mman.h>

#include "common/base/log.h"
#include "gpu.h"
#include "support.h"
#include "trainer/core/sum/checksum.h"

enum { COUNT = 1031, SHORT_LIMIT = 70 };

static const el_device *usable(void **state)
{
    if (!*state) skip();
    return *state;
}

/* A copy in the device's memory, which starts `skew` bytes into its allocation. */
typedef struct {
    const el_device *device;
    void *allocation, *data;
    size_t bytes;
} mirror;

static mirror put(const el_device *device, const void *host, size_t bytes, size_t skew)
{
    el_error err;
    mirror m = {.device = device, .bytes = bytes};
    assert_ok(device->allocate(device, skew + bytes, &m.allocation, &err));
    m.data = (uint8_t *)m.allocation + skew;
    assert_ok(device->copy(device, m.data, host, bytes, &err));
    return m;
}

/* Releases the mirror, after copying it back unless `host` is NULL. */
static void take(mirror m, void *host)
{
    el_error err;
    if (host) assert_ok(m.device->copy(m.device, host, m.data, m.bytes, &err));
    m.device->release(m.device, m.allocation);
}

/* Totals in the device's memory, as two arrays of words. */
typedef struct {
    mirror low, high;
    el_totals totals;
} words;

static words put_words(const el_device *device, const int64_t *sums, size_t count)
{
    uint32_t low[COUNT + 1], high[COUNT + 1];
    for (size_t i = 0; i < count; i++) {
        low[i] = (uint32_t)sums[i];
        high[i] = (uint32_t)((uint64_t)sums[i] >> 32) + (low[i] > INT32_MAX);
    }
    words w = {.low = put(device, low, count * sizeof *low, count % 5 * sizeof *low),
               .high = put(device, high, count * sizeof *high, count % 3 * sizeof *high)};
    w.totals = (el_totals){w.low.data, w.high.data};
    return w;
}

static void take_words(words w, int64_t *sums)
{
    int32_t low[COUNT + 1], high[COUNT + 1];
    take(w.low, low);
    take(w.high, high);
    for (size_t i = 0; sums && i < w.low.bytes / sizeof *low; i++)
        sums[i] = (int64_t)(((uint64_t)high[i] << 32) + (uint64_t)low[i]);
}

static void accumulate_into(const el_device *device, el_totals totals, const float *values,
                            size_t count, double factor, uint32_t *peak)
{
    mirror our_values = put(device, values, count * sizeof *values, count % 17 * sizeof *values);
    mirror our_peak = put(device, peak, sizeof *peak, 0);
    device->accumulate(device,
                       &(el_addition){totals, our_values.data, count, factor, our_peak.data, 1}, 1);
    take(our_values, NULL);
    take(our_peak, peak);
}

static void accumulate(const el_device *device, int64_t *sums, size_t sum_count,
                       const float *values, size_t count, double factor, uint32_t *peak)
{
    words w = put_words(device, sums, sum_count);
    accumulate_into(device, w.totals, values, count, factor, peak);
    take_words(w, sums);
}

static uint32_t magnitude_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits & INT32_MAX;
}

static void check_accumulate(const el_device *device, const float *values, size_t count,
                             double factor)
{
    int64_t sums[COUNT + 1], expected[COUNT + 1];
    uint32_t peak = 0, expected_peak = 0;
    for (size_t i = 0; i <= COUNT; i++)
        sums[i] = expected[i] = (int64_t)el_random(1, i) / 2;
    for (size_t i = 0; i < count; i++) {
        expected[i] += llrint((double)values[i] * factor);
        expected_peak = EL_MAX(expected_peak, magnitude_bits(values[i]));
    }
    accumulate(device, sums, COUNT + 1, values, count, factor, &peak);
    assert_memory_equal(sums, expected, sizeof sums);
    assert_int_equal(peak, expected_peak);
}

static void accumulate_rounds_as_llrint_at_any_length_and_alignment(void **state)
{
    const el_device *device = usable(state);
    float values[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        values[i] = (float)ldexp(2 * el_random_unit(2, i) - 1, -(int)(i % 60));
    check_accumulate(device, values, COUNT, 0x1p50);
    check_accumulate(device, values, COUNT, 35 * 0x1p44);
    for (size_t count = 0; count < SHORT_LIMIT; count++)
        check_accumulate(device, values + count % 17, count, 3 * 0x1p40);
}

static void accumulate_is_right_for_ties_subnormals_and_the_ends_of_its_range(void **state)
{
    const el_device *device = usable(state);
    const float limit = nextafterf(ldexpf(1, EL_ADDEND_BITS), 0);
    const float edges[] = {0.5F, 1.5F, 2.5F, -0.5F, -1.5F, -2.5F, 0.0F, -0.0F, limit, -limit};
    float values[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        values[i] = edges[i % EL_COUNT(edges)];
    check_accumulate(device, values, COUNT, 1);
    for (size_t i = 0; i < COUNT; i++)
        values[i] = (float)i * 0x1p-149F;
    check_accumulate(device, values, COUNT, 0x1p148);
}

/* One total at a time, so that no neighbour's carry can cover for a missing one. */
static void accumulate_carries_in_both_directions(void **state)
{
    const el_device *device = usable(state);
    const int64_t word = INT64_C(1) << 32;
    const int64_t starts[] = {0,        -1,   INT32_MAX, INT32_MIN, word / 2, -word / 2 - 1,
                              word - 1, -word};
    const float addends[] = {1, -1, 0x1p31F, -0x1p31F, 0x1p32F, -0x1p32F, 0x1p50F, -0x1p50F};
    for (size_t i = 0; i < EL_COUNT(starts) * EL_COUNT(addends); i++) {
        float values[COUNT] = {0};
        int64_t sums[COUNT] = {0}, expected[COUNT] = {0};
        size_t at = COUNT - 1 - i * i % COUNT;
        sums[at] = starts[i / EL_COUNT(addends)];
        values[at] = addends[i % EL_COUNT(addends)];
        expected[at] = sums[at] + (int64_t)values[at];
        accumulate(device, sums, COUNT, values, COUNT, 1, &(uint32_t){0});
        assert_memory_equal(sums, expected, sizeof sums);
    }
}

/* Only on the host can a test see a read, or a write that changes nothing. */
static void totals_within_32_bits_leave_the_high_words_alone(void **state)
{
    const el_device *device = usable(state);
    int64_t sums[COUNT], expected[COUNT];
    float values[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        const int64_t ends[] = {INT32_MAX, INT32_MIN, 0, -1};
        expected[i] = ends[i % EL_COUNT(ends)];
        values[i] = (float)(expected[i] < 0 ? -1 : 1) * (float)(i * i) * 1024;
        sums[i] = expected[i] - (int64_t)values[i];
    }
    words w = put_words(device, sums, COUNT);
    void *forbidden = mmap(NULL, w.high.bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(forbidden, MAP_FAILED);
    if (device->memory == ELASTIC_HOST) w.totals.high = forbidden;
    accumulate_into(device, w.totals, values, COUNT, 1, &(uint32_t){0});
    assert_int_equal(munmap(forbidden, w.high.bytes), 0);
    take_words(w, sums);
    assert_memory_equal(sums, expected, sizeof sums);
}

static void the_peak_sees_a_nan_anywhere_and_never_falls(void **state)
{
    const el_device *device = usable(state);
    for (size_t at = 0; at < SHORT_LIMIT; at++) {
        float values[SHORT_LIMIT] = {0};
        int64_t sums[SHORT_LIMIT] = {0};
        uint32_t peak = 0;
        values[at] = -NAN;
        values[(at + 1) % SHORT_LIMIT] = INFINITY;
        accumulate(device, sums, SHORT_LIMIT, values, SHORT_LIMIT, 1, &peak);
        assert_int_equal(peak, magnitude_bits(NAN));
        values[at] = 1;
        accumulate(device, sums, SHORT_LIMIT, values, SHORT_LIMIT, 1, &peak);
        assert_int_equal(peak, magnitude_bits(NAN));
    }
}

static void check_to_float(const el_device *device, const int64_t *sums, size_t count,
                           double factor)
{
    float out[COUNT + 1] = {0}, expected[COUNT + 1] = {0};
    for (size_t i = 0; i < count; i++)
        expected[i] = (float)((double)sums[i] * factor);
    mirror our_out = put(device, out, sizeof out, 0);
    mirror our_sums = put(device, sums, count * sizeof *sums, count % 17 * sizeof *sums);
    device->convert(
        device,
        &(el_conversion){EL_SUMS_TO_FLOAT, our_out.data, our_sums.data, NULL, count, factor}, 1);
    take(our_out, out);
    take(our_sums, NULL);
    assert_memory_equal(out, expected, sizeof out);
}

static void check_words_to_float(const el_device *device, const int64_t *sums, size_t count,
                                 double factor, bool has_high)
{
    float out[COUNT + 1] = {0}, expected[COUNT + 1] = {0};
    for (size_t i = 0; i < count; i++)
        expected[i] = (float)((double)(has_high ? sums[i] : (int32_t)sums[i]) * factor);
    mirror our_out = put(device, out, sizeof out, 0);
    words w = put_words(device, sums, count);
    if (!has_high) w.totals.high = NULL;
    device->convert(device,
                    &(el_conversion){EL_WORDS_TO_FLOAT, our_out.data, w.totals.low, w.totals.high,
                                     count, factor},
                    1);
    take(our_out, out);
    take_words(w, NULL);
    assert_memory_equal(out, expected, sizeof out);
}

static void check_join_words(const el_device *device, const int64_t *sums, size_t count)
{
    int64_t out[COUNT + 1] = {0};
    mirror our_out = put(device, out, sizeof out, 0);
    words w = put_words(device, sums, count);
    device->convert(
        device,
        &(el_conversion){EL_JOIN_WORDS, our_out.data, w.totals.low, w.totals.high, count, 0}, 1);
    take(our_out, out);
    take_words(w, NULL);
    assert_memory_equal(out, sums, count * sizeof *sums);
    assert_int_equal(out[count], 0);
}

/* A group converts whole totals and a lone rank words, so both must round alike. */
static void words_convert_as_the_totals_that_they_stand_for(void **state)
{
    const el_device *device = usable(state);
    int64_t sums[COUNT] = {0,          1,         -1,        INT64_MAX / 2,  INT64_MIN,
                           UINT32_MAX, INT32_MAX, INT32_MIN, (1LL << 53) + 1};
    for (size_t i = 9; i < COUNT; i++)
        sums[i] = (int64_t)el_random(5, i) / (INT64_C(2) << i % 62);
    for (size_t count = 0; count <= COUNT; count += count < SHORT_LIMIT ? 1 : COUNT - SHORT_LIMIT) {
        const double factors[] = {1, 0x1p-40 / 227, 0x1p-170};
        for (size_t i = 0; i < 2 * EL_COUNT(factors); i++)
            check_words_to_float(device, sums, count, factors[i / 2], i % 2);
        check_join_words(device, sums, count);
    }
}

static void check_counts(const el_device *device, const float *values, size_t count, float limit)
{
    el_value_counts counts = {UINT32_MAX, 3}, expected = counts;
    for (size_t i = 0; i < count; i++) {
        expected.nonzero += values[i] != 0;
        expected.small += values[i] != 0 && fabsf(values[i]) < limit;
    }
    mirror our_counts = put(device, &counts, sizeof counts, 0);
    mirror our_values = put(device, values, count * sizeof *values, count % 17 * sizeof *values);
    el_value_counts *there = our_counts.data;
    device->count_values(
        device, &(el_counting){&there->nonzero, &there->small, our_values.data, count, limit}, 1);
    take(our_counts, &counts);
    take(our_values, NULL);
    assert_int_equal(counts.nonzero, expected.nonzero);
    assert_int_equal(counts.small, expected.small);
}

static void count_values_adds_the_nonzero_and_the_small_ones(void **state)
{
    const el_device *device = usable(state);
    const float kinds[] = {0.0F, -0.0F, 0x1p-149F, -0x1p-149F, nextafterf(1, 0), 1,
                           -1,   -0.5F, 3,         NAN,        -INFINITY};
    const float limits[] = {0, 0x1p-149F, 0x1p-148F, 1, INFINITY};
    float values[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        values[i] = kinds[el_random(6, i) % EL_COUNT(kinds)];
    for (size_t i = 0; i < EL_COUNT(limits); i++)
        check_counts(device, values, COUNT, limits[i]);
    for (size_t count = 0; count < SHORT_LIMIT; count++)
        check_counts(device, values, count, 1);
}

static void to_float_equals_a_plain_conversion(void **state)
{
    const el_device *device = usable(state);
    int64_t sums[COUNT] = {0, 1, -1, INT64_MAX, INT64_MIN, UINT32_MAX, INT32_MIN, (1LL << 53) + 1};
    for (size_t i = 8; i < COUNT; i++)
        sums[i] = (int64_t)el_random(3, i) / (INT64_C(1) << i % 63);
    check_to_float(device, sums, COUNT, 1);
    check_to_float(device, sums, COUNT, 0x1p-40 / 227);
    check_to_float(device, sums, COUNT, 0x1p-170);
    for (size_t count = 0; count < SHORT_LIMIT; count++)
        check_to_float(device, sums + count % 17, count, 1.0 / 3);
}

static uint64_t checksum(const el_device *device, const uint8_t *bytes, size_t count, size_t skew)
{
    uint64_t total = 5;
    mirror our_total = put(device, &total, sizeof total, 0);
    mirror our_bytes = put(device, bytes, count, skew);
    device->checksum(device, &(el_hashing){our_total.data, our_bytes.data, count, 77}, 1);
    take(our_total, &total);
    take(our_bytes, NULL);
    return total;
}

static void a_checksum_is_the_same_anywhere_and_sees_every_bit(void **state)
{
    const el_device *device = usable(state);
    uint8_t bytes[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        bytes[i] = (uint8_t)el_random(4, i);
    for (size_t count = 0; count <= COUNT; count += count < SHORT_LIMIT ? 1 : COUNT - SHORT_LIMIT) {
        uint64_t expected = 5;
        for (size_t i = 0; i < count; i++)
            expected += ((uint64_t)bytes[i] << 8 * (i % 4)) * el_checksum_weight(77, i / 4);
        assert_int_equal(checksum(device, bytes, count, count / 4 % 4), expected);
    }
    uint64_t before = checksum(device, bytes, 39, 0);
    for (size_t bit = 0; bit < 39 * 8; bit++) {
        bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
        assert_int_not_equal(checksum(device, bytes, 39, 0), before);
        bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
    }
}

/* More rows than one launch holds, among them empty ones and ones of several blocks. */
static void each_row_of_a_long_table_is_done_once(void **state)
{
    enum { ROWS = 200, LONGEST = 5000, VALUES = ROWS * LONGEST };
    static float values[VALUES], results[VALUES];
    const el_device *device = usable(state);
    el_error err;
    for (size_t i = 0; i < VALUES; i++)
        values[i] = (float)(i % 1000 + 1);
    void *memory;
    assert_ok(device->allocate(device, (4 * (size_t)VALUES + ROWS) * sizeof(float), &memory, &err));
    float *in = memory;
    float *out = in + VALUES;
    uint32_t *low = (uint32_t *)(out + VALUES);
    assert_ok(device->copy(device, in, values, sizeof values, &err));
    el_addition additions[ROWS];
    el_conversion conversions[ROWS];
    for (size_t row = 0, at = 0; row < ROWS; row++, at += LONGEST) {
        size_t count = row % 7 == 0 ? 0 : el_random(8, row) % LONGEST;
        el_totals totals = {low + at, low + VALUES + at};
        additions[row] =
            (el_addition){totals, in + at, count, (double)row, low + 2 * VALUES + row, 1};
        conversions[row] =
            (el_conversion){EL_WORDS_TO_FLOAT, out + at, totals.low, totals.high, count, 2};
    }
    device->accumulate(device, additions, ROWS);
    device->convert(device, conversions, ROWS);
    assert_ok(device->copy(device, results, out, sizeof results, &err));
    for (size_t i = 0; i < VALUES; i++) {
        size_t row = i / LONGEST;
        float expected = i % LONGEST < additions[row].count ? values[i] * (float)(2 * row) : 0;
        if (results[i] != expected) fail_msg("value %zu is %g, not %g", i, results[i], expected);
    }
    device->release(device, memory);
}

static void a_boosted_peak_bounds_the_products_and_floats_scale_in_place(void **state)
{
    const el_device *device = usable(state);
    const struct {
        float largest;
        double boost;
        uint32_t peak;
    } cases[] = {
        {-2, 1, 0x40000000}, {-2, 1.5, 0x40400001},        {0, 3, 0},
        {1e-30F, 1e-30, 1},  {1e38F, 8, EL_INFINITY_BITS}, {INFINITY, 0.25, EL_INFINITY_BITS}};
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        uint32_t sums[5] = {0};
        float values[2] = {cases[i].largest, cases[i].largest / 2};
        mirror our_words = put(device, sums, sizeof sums, 0);
        mirror our_values = put(device, values, sizeof values, 0);
        uint32_t *at = our_words.data;
        device->accumulate(
            device, &(el_addition){{at, at + 2}, our_values.data, 2, 1, at + 4, cases[i].boost}, 1);
        device->convert(
            device,
            &(el_conversion){EL_SCALE_FLOATS, our_values.data, our_values.data, NULL, 2, 1.0 / 3},
            1);
        take(our_words, sums);
        take(our_values, values);
        assert_int_equal(sums[4], cases[i].peak);
        assert_true(values[0] == (float)(cases[i].largest * (1.0 / 3)) &&
                    values[1] == values[0] / 2);
    }
}

static void find_peak_sees_the_largest_magnitude_and_a_nan_anywhere(void **state)
{
    const el_device *device = usable(state);
    for (size_t count = 1; count < SHORT_LIMIT; count++) {
        float values[SHORT_LIMIT] = {1};
        values[count - 1] = count % 2 ? -2 : NAN;
        uint32_t peak = 7;
        mirror our_peak = put(device, &peak, sizeof peak, 0);
        mirror our_values = put(device, values, count * sizeof *values, 0);
        device->find_peak(device, our_peak.data, our_values.data, count);
        take(our_peak, &peak);
        take(our_values, NULL);
        assert_true(count % 2 ? peak == 0x40000000 : peak > EL_INFINITY_BITS);
    }
}

static void *await_fetches(void *device)
{
    el_error err;
    return ((const el_device *)device)->await_fetches(device, &err) == EL_OK ? device : NULL;
}

static void a_fetch_follows_the_queue_and_any_thread_can_await_it(void **state)
{
    const el_device *device = usable(state);
    el_error err;
    uint8_t want[COUNT];
    mirror m = put(device, memset(want, 7, COUNT), COUNT, 0);
    void *pinned;
    assert_ok(device->allocate_pinned(device, COUNT, &pinned, &err));
    device->zero(device, m.data, COUNT / 2);
    device->fetch(device, pinned, m.data, COUNT);
    pthread_t thread;
    void *awaited;
    assert_int_equal(pthread_create(&thread, NULL, await_fetches, *state), 0);
    assert_int_equal(pthread_join(thread, &awaited), 0);
    assert_non_null(awaited);
    assert_memory_equal(pinned, memset(want, 0, COUNT / 2), COUNT);
    device->release_pinned(device, pinned);
    take(m, NULL);
}

/* Several pages, and parts of two more. */
static void reserved_and_discarded_memory_is_zero_and_its_neighbours_stay(void **state)
{
    enum { BYTES = 200003, EDGE = 1001 };
    static uint8_t got[BYTES], want[BYTES];
    const el_device *device = usable(state);
    el_error err;
    void *memory;
    assert_ok(device->reserve(device, BYTES, &memory, &err));
    assert_ok(device->copy(device, got, memory, BYTES, &err));
    assert_memory_equal(got, memset(want, 0, BYTES), BYTES);
    const size_t lengths[] = {0, 1, EDGE, BYTES - 2 * EDGE};
    for (size_t i = 0; i < EL_COUNT(lengths); i++) {
        assert_ok(device->copy(device, memory, memset(want, 7, BYTES), BYTES, &err));
        device->discard(device, (uint8_t *)memory + EDGE, lengths[i]);
        memset(want + EDGE, 0, lengths[i]);
        assert_ok(device->copy(device, got, memory, BYTES, &err));
        assert_memory_equal(got, want, BYTES);
    }
    device->release(device, memory);
}

typedef struct {
    const el_device *queue;
    void *fence, *to;
    const void *from;
} fenced_move;

static void *move_behind_fence(void *argument)
{
    const fenced_move *m = argument;
    el_error err;
    m->queue->await_fence(m->queue, m->fence);
    const el_conversion rows[] = {{EL_COPY_WORDS, m->to, m->from, .count = COUNT / 4},
                                  {.kind = EL_COPY_WORDS}};
    m->queue->convert(m->queue, rows, EL_COUNT(rows));
    return el_device_wait(m->queue, &err) == EL_OK ? argument : NULL;
}

/* One fence serves in both directions, and again, as only its last signal counts. */
static void a_move_behind_a_fence_follows_the_other_queue_from_any_thread(void **state)
{
    const el_device *device = usable(state);
    const el_device *queues[] = {device, device->side};
    el_error err;
    void *fence;
    assert_ok(device->create_fence(device, &fence, &err));
    for (size_t round = 0; round < 4; round++) {
        const el_device *first = queues[round % 2];
        uint8_t got[COUNT], want[COUNT];
        mirror from = put(device, memset(want, 7, COUNT), COUNT, 4 * round);
        mirror to = put(device, memset(got, 9, COUNT), COUNT, 0);
        first->zero(first, from.data, COUNT / 2);
        first->signal_fence(first, fence);
        fenced_move m = {queues[1 - round % 2], fence, to.data, from.data};
        pthread_t thread;
        void *moved;
        assert_int_equal(pthread_create(&thread, NULL, move_behind_fence, &m), 0);
        assert_int_equal(pthread_join(thread, &moved), 0);
        assert_non_null(moved);
        take(to, got);
        take(from, NULL);
        memset(want + COUNT / 4 * 4, 9, COUNT % 4);
        assert_memory_equal(got, memset(want, 0, COUNT / 2), COUNT);
    }
    device->destroy_fence(device, fence);
    device->destroy_fence(device, NULL);
}

static int run_suite(const char *name, const el_device *device, bool supported)
{
    void *state = supported ? (void *)device : NULL;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(accumulate_rounds_as_llrint_at_any_length_and_alignment, state),
        cmocka_unit_test_prestate(accumulate_is_right_for_ties_subnormals_and_the_ends_of_its_range,
                                  state),
        cmocka_unit_test_prestate(accumulate_carries_in_both_directions, state),
        cmocka_unit_test_prestate(totals_within_32_bits_leave_the_high_words_alone, state),
        cmocka_unit_test_prestate(the_peak_sees_a_nan_anywhere_and_never_falls, state),
        cmocka_unit_test_prestate(each_row_of_a_long_table_is_done_once, state),
        cmocka_unit_test_prestate(a_boosted_peak_bounds_the_products_and_floats_scale_in_place,
                                  state),
        cmocka_unit_test_prestate(find_peak_sees_the_largest_magnitude_and_a_nan_anywhere, state),
        cmocka_unit_test_prestate(to_float_equals_a_plain_conversion, state),
        cmocka_unit_test_prestate(words_convert_as_the_totals_that_they_stand_for, state),
        cmocka_unit_test_prestate(count_values_adds_the_nonzero_and_the_small_ones, state),
        cmocka_unit_test_prestate(a_checksum_is_the_same_anywhere_and_sees_every_bit, state),
        cmocka_unit_test_prestate(a_fetch_follows_the_queue_and_any_thread_can_await_it, state),
        cmocka_unit_test_prestate(reserved_and_discarded_memory_is_zero_and_its_neighbours_stay,
                                  state),
        cmocka_unit_test_prestate(a_move_behind_a_fence_follows_the_other_queue_from_any_thread,
                                  state),
    };
    print_message("%s:\n", name);
    return cmocka_run_group_tests_name(name, tests, NULL, NULL);
}

static int run_on_gpu(void)
{
    el_error err;
    test_gpu gpu;
    test_gpu_require();
    if (test_gpu_open(&gpu, &err) != EL_OK) return el_report_error(&err);
    int failures = run_suite(gpu.backend->numerics, gpu.device, true);
    /* A PyTorch script's usual one. */
    if (test_gpu_use_default_stream(&gpu, &err) != EL_OK) return el_report_error(&err);
    failures += run_suite("the default stream", gpu.device, true);
    test_gpu_close(&gpu);
    return failures;
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "cuda") == 0) return run_on_gpu();
    int failures = run_suite("as shipped", &el_host_device, true);
#ifdef __x86_64__
    extern const el_device device_sse2, device_avx2, device_avx512f;
    failures += run_suite("sse2", &device_sse2, true);
    failures += run_suite("avx2", &device_avx2, __builtin_cpu_supports("avx2"));
    failures += run_suite("avx512f", &device_avx512f, __builtin_cpu_supports("avx512f"));
#endif
    return failures;
}
