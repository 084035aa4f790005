/* One round's traffic on the communicator: first any cargo, and then the sums, bucket by bucket.
 * Each rank finishes one chunk of a bucket as integers, and passes it round as floats.
 *
 * It moves in small steps and keeps its place, so that one thread can begin it and another finish
 * it. All of its work goes to the device's side queue. */
#ifndef EL_CORE_GROUP_EXCHANGE_H
#define EL_CORE_GROUP_EXCHANGE_H

#include "trainer/core/sum/buckets.h"

enum { EL_BUCKET_LIMIT_BYTES = 32 << 20 };
/* NCCL moves 16 bytes at a time only if all of its pointers are so aligned, and otherwise as little
 * as one. So a chunk has a multiple of this many values. */
enum { EL_CHUNK_ALIGNMENT = 16, EL_CHUNK_MULTIPLE = EL_CHUNK_ALIGNMENT / sizeof(float) };

/* One broadcast. */
typedef struct {
    void *buffer;
    size_t bytes; /* 0 if there is no more in this round */
    size_t root;
} el_parcel;

/* Bytes that travel while the links would otherwise wait for the first bucket. */
typedef struct {
    /* Names the next parcel, the same on every rank, and fills it on its root. */
    el_status (*load)(void *user, el_parcel *out, el_error *err);
    el_status (*unload)(void *user, const el_parcel *parcel, el_error *err);
    void *user;
} el_cargo;

typedef struct {
    el_comm *comm;
    const el_links *links;
    size_t bucket_bytes;
    bool by_server; /* rank 0 finishes the whole bucket */
    el_sums *sums;  /* with their widths chosen */
    const el_batch *batch;
    el_cargo cargo; /* zero for none */
} el_round;

typedef enum {
    EL_EXCHANGE_DONE,
    EL_EXCHANGE_AT_PARCEL, /* these two are between collectives */
    EL_EXCHANGE_AT_BUCKET,
    EL_EXCHANGE_SHIPPING,
    EL_EXCHANGE_REDUCING,
    EL_EXCHANGE_SPREADING,
} el_exchange_stage;

typedef struct {
    const el_device *queue;
    void *packed; /* a bucket that needs a copy: first this rank's totals, and then the results */
    void *chunk;  /* the totals that this rank finishes */

    el_round round;
    el_exchange_stage stage;
    el_parcel parcel;
    el_bucket bucket;
    float *floats; /* where its results are spread */
} el_exchange;

/* For sums of up to `most_values`. el_exchange_deinit must follow even if this fails, and accepts a
 * zeroed exchange. */
el_status el_exchange_init(el_exchange *exchange, const el_device *device, size_t most_values,
                           bool by_server, el_error *err);
void el_exchange_deinit(el_exchange *exchange);
/* The longest chunk in bytes that such a round gives to a reduce-scatter. */
size_t el_exchange_chunk_bytes(size_t most_values, size_t bucket_bytes, size_t world);

/* Touches no peer. The world has at least 2 ranks. */
void el_exchange_begin(el_exchange *exchange, const el_round *round);
/* Starts a collective, or polls one. At a bucket, this rank must have stopped adding to its sums.
 * After a failure, abort the communicator. */
el_status el_exchange_advance(el_exchange *exchange, el_wait *wait, el_error *err);
/* Advances to the end, and waits for the queue. The results count only after a vote. */
el_status el_exchange_finish(el_exchange *exchange, el_wait *wait, el_error *err);

#endif
