/* A bucket is what one collective sums: a run of values of one width, in the sums' order. It may
 * hold many small tensors, or a part of a large one. Buckets decide no bits. */
#ifndef EL_CORE_SUM_BUCKETS_H
#define EL_CORE_SUM_BUCKETS_H

#include "trainer/core/sum/sums.h"

/* Zero lies before the first. */
typedef struct {
    size_t begin, end; /* it has values of these places in the order */
    size_t skipped;    /* values of the first that were in earlier buckets */
    size_t taken;      /* values of the last that are in this one or earlier ones */
    size_t count;      /* of its values; 0 after the last bucket */
    size_t width;
} el_bucket;

/* The one after `last`, of at most `bytes`. */
el_bucket el_bucket_next(const el_sums *sums, el_bucket last, size_t bytes);

/* Where its values already lie end to end, as they do if it is all of one tensor; or else NULL. */
const uint32_t *el_bucket_find_totals(const el_sums *sums, el_bucket bucket);
float *el_bucket_find_results(const el_sums *sums, el_bucket bucket);

/* These queue their work on `queue`, in whose memory the buffers are. */

/* Copies this rank's totals to `out`, as integers of the bucket's width. */
void el_bucket_pack(const el_sums *sums, el_bucket bucket, const el_device *queue, void *out);
/* Turns `totals`, those of the bucket's values from `first` on, into up to `count` floats. */
void el_bucket_convert(const el_sums *sums, el_bucket bucket, const el_batch *batch,
                       const el_device *queue, float *out, void *totals, size_t first,
                       size_t count);
/* Copies all of the bucket's floats to their places in the results. */
void el_bucket_unpack(const el_sums *sums, el_bucket bucket, const el_device *queue,
                      const float *values);

#endif
