/* The collectives as the host sees them: their arguments are checked, and they are held back. */
#include "comm.h"

static size_t type_bytes(const char *call, ncclDataType_t type)
{
    static const size_t sizes[ncclNumTypes] = {
        [ncclInt8] = 1,    [ncclUint8] = 1,    [ncclInt32] = 4,      [ncclUint32] = 4,
        [ncclInt64] = 8,   [ncclUint64] = 8,   [ncclFloat16] = 2,    [ncclFloat32] = 4,
        [ncclFloat64] = 8, [ncclBfloat16] = 2, [ncclFloat8e4m3] = 1, [ncclFloat8e5m2] = 1,
    };
    if ((unsigned)type >= ncclNumTypes)
        double_violation("nccl-argument", "%s: %d is not a type", call, (int)type);
    return sizes[type];
}

static void check_buffer(const char *call, const void *buffer, size_t bytes, size_t element_bytes)
{
    if (bytes == 0) return;
    (void)double_resolve(call, buffer, bytes);
    if ((uintptr_t)buffer % element_bytes != 0)
        double_violation("nccl-alignment", "%s: a buffer is not aligned for its type", call);
}

/* In place, the smaller buffer is this rank's block of the larger. */
static void check_overlap(const collective *work, size_t block_bytes)
{
    uintptr_t send = (uintptr_t)work->send, receive = (uintptr_t)work->receive;
    if (work->send_bytes == 0 || work->receive_bytes == 0) return;
    if (send + work->send_bytes <= receive || receive + work->receive_bytes <= send) return;
    size_t own = (size_t)work->comm->rank * block_bytes;
    if (work->shape.operation == REDUCE_SCATTER) send += own;
    if (work->shape.operation == ALL_GATHER) receive += own;
    if (send != receive)
        double_violation("nccl-overlap", "%s: the buffers overlap, but not in place", work->call);
}

static void measure_buffers(collective *work)
{
    const call_shape *shape = &work->shape;
    size_t element_bytes = type_bytes(work->call, (ncclDataType_t)shape->type);
    if ((size_t)shape->count > SIZE_MAX / element_bytes / MAX_RANKS)
        double_violation("nccl-argument", "%s: the count is too large", work->call);
    if (shape->root < 0 || shape->root >= work->comm->ranks)
        double_violation("nccl-argument", "%s: no rank is %d", work->call, (int)shape->root);

    size_t block_bytes = (size_t)shape->count * element_bytes;
    size_t all_bytes = block_bytes * (size_t)work->comm->ranks;
    work->send_bytes = shape->operation == REDUCE_SCATTER ? all_bytes : block_bytes;
    work->receive_bytes = shape->operation == ALL_GATHER ? all_bytes : block_bytes;
    if (shape->operation == BROADCAST && shape->root != work->comm->rank) work->send_bytes = 0;
    if (shape->operation == REDUCE && shape->root != work->comm->rank) work->receive_bytes = 0;
    check_buffer(work->call, work->send, work->send_bytes, element_bytes);
    check_buffer(work->call, work->receive, work->receive_bytes, element_bytes);
    check_overlap(work, block_bytes);
}

static ncclResult_t hold(collective *work, cudaStream_t stream)
{
    ncclComm_t comm = work->comm;
    if (comm->error != ncclSuccess) return comm->error;
    if (!comm->ready || comm->holding)
        double_violation("nccl-in-progress", "%s: the last operation is still in progress",
                         work->call);
    if (double_sticky_error() != cudaSuccess)
        return comm->error = fail(ncclUnhandledCudaError, work->call, "CUDA is unusable");
    double_check_stream(work->call, stream);
    measure_buffers(work);
    /* NCCL drops an empty collective. A fault still needs one to act on. */
    if (work->shape.count == 0 && work->fault == DOUBLE_NO_FAULT) return ncclSuccess;
    if (comm->called > comm->finished && stream != comm->stream)
        double_violation("nccl-unsupported", "%s: collectives on two streams at once", work->call);

    comm->held = *work;
    comm->holding = true;
    comm->stream = stream;
    comm->polls_left = LATE_POLLS;
    comm->called++;
    double_count_collective(1);
    return ncclInProgress;
}

/* NCCL is several times slower unless each rank's part starts at a multiple of 16 bytes. */
static const char *alignment_of(const collective *work, size_t block_bytes)
{
    bool has_parts = work->shape.operation == REDUCE_SCATTER || work->shape.operation == ALL_GATHER;
    uintptr_t bits =
        (uintptr_t)work->send | (uintptr_t)work->receive | (has_parts ? block_bytes : 0);
    return bits % 16 == 0 ? "aligned" : "misaligned";
}

static ncclResult_t start(const char *call, call_shape shape, const void *send, void *receive,
                          ncclComm_t comm, cudaStream_t stream)
{
    collective work = {
        .comm = comm, .call = call, .shape = shape, .send = send, .receive = receive};
    size_t block_bytes = (size_t)shape.count * type_bytes(call, (ncclDataType_t)shape.type);
    double_trace_detail("%s %zu", alignment_of(&work, block_bytes), block_bytes);
    work.fault = handle_enter(call, comm, stream);
    ncclResult_t result = hold(&work, stream);
    handle_leave(comm);
    return result;
}

static void check_sum(const char *call, ncclDataType_t type, ncclRedOp_t op)
{
    (void)type_bytes(call, type);
    if (type >= ncclFloat16)
        double_violation("nccl-float-sum", "%s: the order of the terms is not fixed", call);
    if (op != ncclSum) double_violation("nccl-unsupported", "%s: only sums", call);
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    check_sum(__func__, datatype, op);
    call_shape shape = {REDUCE, datatype, (int64_t)count, root};
    return start(__func__, shape, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream)
{
    check_sum(__func__, datatype, op);
    call_shape shape = {REDUCE_SCATTER, datatype, (int64_t)recvcount, 0};
    return start(__func__, shape, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream)
{
    call_shape shape = {ALL_GATHER, datatype, (int64_t)sendcount, 0};
    return start(__func__, shape, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream)
{
    call_shape shape = {BROADCAST, datatype, (int64_t)count, root};
    return start(__func__, shape, sendbuff, recvbuff, comm, stream);
}
