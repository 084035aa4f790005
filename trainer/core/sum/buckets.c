#include "trainer/core/sum/buckets.h"

static const el_sum *sum_at(const el_sums *sums, size_t place)
{
    return &sums->items[sums->order[place]];
}

static size_t values_to_send(const el_sum *sum)
{
    return sum->width > 0 ? sum->count : 0;
}

el_bucket el_bucket_next(const el_sums *sums, el_bucket last, size_t bytes)
{
    el_bucket next = {.begin = last.end};
    if (last.end > 0 && last.taken < values_to_send(sum_at(sums, last.end - 1)))
        next = (el_bucket){.begin = last.end - 1, .skipped = last.taken};
    for (size_t place = next.begin; place < sums->count; place++) {
        const el_sum *sum = sum_at(sums, place);
        size_t first = place == next.begin ? next.skipped : 0;
        size_t left = values_to_send(sum) - first;
        if (left == 0) continue;
        if (next.count == 0) next.width = sum->width;
        size_t room = bytes / next.width - next.count;
        if (sum->width != next.width || room == 0) break;
        next.end = place + 1;
        next.taken = first + EL_MIN(left, room);
        next.count += EL_MIN(left, room);
        /* With one tensor it needs no copy, which is worth more than filling it up. */
        if (place == next.begin && 4 * next.count * next.width >= bytes) break;
    }
    return next;
}

/* The part of one tensor that is in a bucket. */
typedef struct {
    const el_sum *sum;
    size_t first; /* within the tensor */
    size_t count;
} piece;

static piece piece_at(const el_sums *sums, el_bucket bucket, size_t place)
{
    const el_sum *sum = sum_at(sums, place);
    size_t first = place == bucket.begin ? bucket.skipped : 0;
    size_t end = place == bucket.end - 1 ? bucket.taken : values_to_send(sum);
    return (piece){sum, first, end - first};
}

const uint32_t *el_bucket_find_totals(const el_sums *sums, el_bucket bucket)
{
    piece p = piece_at(sums, bucket, bucket.begin);
    bool is_all = p.count == bucket.count && bucket.width == sizeof(uint32_t);
    return is_all ? el_sums_totals(sums, p.sum, p.first).low : NULL;
}

float *el_bucket_find_results(const el_sums *sums, el_bucket bucket)
{
    piece p = piece_at(sums, bucket, bucket.begin);
    return p.count == bucket.count ? sums->results + p.sum->offset + p.first : NULL;
}

void el_bucket_pack(const el_sums *sums, el_bucket bucket, const el_device *queue, void *out)
{
    el_conversions pending = {.device = queue};
    bool is_narrow = bucket.width == sizeof(uint32_t);
    for (size_t place = bucket.begin, at = 0; place < bucket.end; place++) {
        piece p = piece_at(sums, bucket, place);
        el_totals totals = el_sums_totals(sums, p.sum, p.first);
        el_conversions_add(&pending,
                           (el_conversion){.kind = is_narrow ? EL_COPY_WORDS : EL_JOIN_WORDS,
                                           .out = (char *)out + at * bucket.width,
                                           .in = totals.low,
                                           .high = is_narrow ? NULL : totals.high,
                                           .count = p.count});
        at += p.count;
    }
    el_conversions_flush(&pending);
}

void el_bucket_convert(const el_sums *sums, el_bucket bucket, const el_batch *batch,
                       const el_device *queue, float *out, void *totals, size_t first, size_t count)
{
    el_conversions pending = {.device = queue};
    el_conversion_kind kind =
        bucket.width == sizeof(uint32_t) ? EL_WORDS_TO_FLOAT : EL_SUMS_TO_FLOAT;
    for (size_t place = bucket.begin, at = 0; place < bucket.end; place++) {
        piece p = piece_at(sums, bucket, place);
        size_t from = EL_MAX(at, first);
        at += p.count;
        size_t to = EL_MIN(at, first + count);
        if (from >= to) continue;
        size_t done = from - first;
        el_conversions_add(
            &pending, (el_conversion){.kind = kind,
                                      .out = out + done,
                                      .in = (char *)totals + done * bucket.width,
                                      .count = to - from,
                                      .factor = el_sum_unit(p.sum, batch, (double)batch->samples)});
    }
    el_conversions_flush(&pending);
}

void el_bucket_unpack(const el_sums *sums, el_bucket bucket, const el_device *queue,
                      const float *values)
{
    el_conversions pending = {.device = queue};
    for (size_t place = bucket.begin; place < bucket.end; place++) {
        piece p = piece_at(sums, bucket, place);
        el_conversions_add(&pending, (el_conversion){.kind = EL_COPY_WORDS,
                                                     .out = sums->results + p.sum->offset + p.first,
                                                     .in = values,
                                                     .count = p.count});
        values += p.count;
    }
    el_conversions_flush(&pending);
}
