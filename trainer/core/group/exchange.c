#include "trainer/core/group/exchange.h"

#include "common/base/fault_point.h"

enum { CHUNK_PADDING_BYTES = EL_CHUNK_MULTIPLE * sizeof(uint64_t) };

static size_t usable_bytes(size_t most_values, size_t bucket_bytes)
{
    return EL_MIN(most_values * sizeof(uint64_t), bucket_bytes);
}

size_t el_exchange_chunk_bytes(size_t most_values, size_t bucket_bytes, size_t world)
{
    return usable_bytes(most_values, bucket_bytes) / world + CHUNK_PADDING_BYTES;
}

el_status el_exchange_init(el_exchange *exchange, const el_device *device, size_t most_values,
                           bool by_server, el_error *err)
{
    const el_device *queue = device->side;
    *exchange = (el_exchange){.queue = queue};
    size_t padding =
        (size_t)EL_MAX_WORLD * CHUNK_PADDING_BYTES; /* for equal chunks at any world size */
    size_t bytes = usable_bytes(most_values, EL_BUCKET_LIMIT_BYTES);
    size_t chunk_bytes = el_exchange_chunk_bytes(most_values, bytes, by_server ? 1 : 2);
    EL_TRY(queue->reserve(queue, bytes + padding, &exchange->packed, err));
    return queue->reserve(queue, chunk_bytes, &exchange->chunk, err);
}

void el_exchange_deinit(el_exchange *exchange)
{
    const el_device *queue = exchange->queue;
    if (!queue) return;
    queue->release(queue, exchange->packed);
    queue->release(queue, exchange->chunk);
}

static void move_to_next_bucket(el_exchange *x)
{
    x->bucket = el_bucket_next(x->round.sums, x->bucket, x->round.bucket_bytes);
    x->stage = x->bucket.count > 0 ? EL_EXCHANGE_AT_BUCKET : EL_EXCHANGE_DONE;
}

void el_exchange_begin(el_exchange *exchange, const el_round *round)
{
    EL_ASSERT(round->links->world > 1 && round->bucket_bytes <= EL_BUCKET_LIMIT_BYTES);
    exchange->round = *round;
    exchange->bucket = (el_bucket){0};
    if (round->cargo.load)
        exchange->stage = EL_EXCHANGE_AT_PARCEL;
    else
        move_to_next_bucket(exchange);
}

static el_status ship(el_exchange *x, el_error *err)
{
    el_comm *comm = x->round.comm;
    EL_TRY(x->round.cargo.load(x->round.cargo.user, &x->parcel, err));
    if (x->parcel.bytes == 0) {
        move_to_next_bucket(x);
        return EL_OK;
    }
    x->stage = EL_EXCHANGE_SHIPPING;
    return comm->ops->broadcast_start(comm, x->parcel.buffer, x->parcel.bytes, x->parcel.root, err);
}

static size_t chunk_values(const el_exchange *x)
{
    if (x->round.by_server) return x->bucket.count;
    size_t unit = x->round.links->world * EL_CHUNK_MULTIPLE;
    return (x->bucket.count + unit - 1) / unit * EL_CHUNK_MULTIPLE;
}

/* Whether the collective can use the bucket where it lies. A padded chunk would reach into another
 * tensor, and on a GPU a copy costs far less than a misaligned collective. */
static bool fits_in_place(const el_exchange *x, const void *memory)
{
    size_t chunks = x->round.by_server ? 1 : x->round.links->world;
    if (!memory || chunks * chunk_values(x) != x->bucket.count) return false;
    return x->queue->memory == ELASTIC_HOST || (uintptr_t)memory % EL_CHUNK_ALIGNMENT == 0;
}

static el_status reduce(el_exchange *x, el_error *err)
{
    el_comm *comm = x->round.comm;
    const void *totals = el_bucket_find_totals(x->round.sums, x->bucket);
    if (!fits_in_place(x, totals)) {
        el_bucket_pack(x->round.sums, x->bucket, x->queue, x->packed);
        totals = x->packed;
    }
    x->stage = EL_EXCHANGE_REDUCING;
    return (x->round.by_server ? comm->ops->reduce_start : comm->ops->reduce_scatter_start)(
        comm, totals, x->chunk, chunk_values(x), x->bucket.width, err);
}

static el_status spread(el_exchange *x, el_error *err)
{
    const el_round *round = &x->round;
    el_comm *comm = round->comm;
    size_t count = chunk_values(x);
    size_t first = round->links->rank * count;
    x->floats = el_bucket_find_results(round->sums, x->bucket);
    if (!fits_in_place(x, x->floats)) x->floats = x->packed;
    if (first < x->bucket.count)
        el_bucket_convert(round->sums, x->bucket, round->batch, x->queue, x->floats + first,
                          x->chunk, first, count);
    x->stage = EL_EXCHANGE_SPREADING;
    if (round->by_server)
        return comm->ops->broadcast_start(comm, x->floats, count * sizeof(float), 0, err);
    return comm->ops->all_gather_start(comm, x->floats, count * sizeof(float), err);
}

static el_status follow_collective(el_exchange *x, el_wait *wait, el_error *err)
{
    bool done;
    EL_TRY(el_comm_poll(x->round.comm, wait, &done, err));
    if (!done) return EL_OK;
    if (x->stage == EL_EXCHANGE_REDUCING) return spread(x, err);
    if (x->stage == EL_EXCHANGE_SHIPPING) {
        x->stage = EL_EXCHANGE_AT_PARCEL;
        return x->round.cargo.unload(x->round.cargo.user, &x->parcel, err);
    }
    if (x->floats == x->packed) el_bucket_unpack(x->round.sums, x->bucket, x->queue, x->packed);
    move_to_next_bucket(x);
    if (x->stage != EL_EXCHANGE_DONE) (void)el_fault_point(EL_POINT_BUCKET_SUMMED);
    return EL_OK;
}

el_status el_exchange_advance(el_exchange *exchange, el_wait *wait, el_error *err)
{
    switch (exchange->stage) {
    case EL_EXCHANGE_DONE: return EL_OK;
    case EL_EXCHANGE_AT_PARCEL: return ship(exchange, err);
    case EL_EXCHANGE_AT_BUCKET: return reduce(exchange, err);
    case EL_EXCHANGE_SHIPPING:
    case EL_EXCHANGE_REDUCING:
    case EL_EXCHANGE_SPREADING: break;
    }
    return follow_collective(exchange, wait, err);
}

el_status el_exchange_finish(el_exchange *exchange, el_wait *wait, el_error *err)
{
    while (exchange->stage != EL_EXCHANGE_DONE)
        EL_TRY(el_exchange_advance(exchange, wait, err));
    return el_device_wait(exchange->queue, err);
}
