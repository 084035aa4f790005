/* A collective as the stream runs it. Each rank copies its send buffer into a memory file and hands
 * that to every peer, so sending never waits. It finishes once it has heard from them all. */
#include "comm.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/error.h"

static contribution *contribution_of(ncclComm_t comm, int rank)
{
    return &comm->peers[rank].inbox[comm->finished % 2];
}

static int copy_to_file(const collective *work)
{
    if (work->send_bytes == 0) return -1;
    const char *bytes = double_resolve(work->call, work->send, work->send_bytes);
    int file = memfd_create("cuda-double", MFD_CLOEXEC);
    require(file >= 0, "memfd_create");
    for (size_t done = 0; done < work->send_bytes;) {
        ssize_t wrote = write(file, bytes + done, work->send_bytes - done);
        require(wrote > 0, "write");
        done += (size_t)wrote;
    }
    return file;
}

static void contribute(const collective *work)
{
    ncclComm_t comm = work->comm;
    int file = copy_to_file(work);
    *contribution_of(comm, comm->rank) =
        (contribution){.arrived = true, .shape = work->shape, .file = file};
    const message data = {.kind = MESSAGE_DATA, .sequence = comm->finished, .shape = work->shape};
    /* A rank that dies serves half of its peers, so that they differ about how it went. */
    int served = work->fault == DOUBLE_FAULT_DIE ? (comm->ranks - 1) / 2 : comm->ranks - 1;
    for (int step = 1; step <= served; step++)
        wire_send(comm->peers[(comm->rank + step) % comm->ranks].socket, &data, file);
    comm->contributed = true;
}

static bool all_have_contributed(const collective *work)
{
    bool all = true;
    for (int rank = 0; rank < work->comm->ranks; rank++) {
        const contribution *theirs = contribution_of(work->comm, rank);
        all = all && theirs->arrived;
        if (theirs->arrived && memcmp(&theirs->shape, &work->shape, sizeof work->shape) != 0)
            double_violation("nccl-disagreement",
                             "%s: rank %d has another operation, type, count or root", work->call,
                             rank);
    }
    return all;
}

static void read_from(ncclComm_t comm, int rank, void *out, size_t bytes, size_t offset)
{
    int file = contribution_of(comm, rank)->file;
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(file, (char *)out + done, bytes - done, (off_t)(offset + done));
        require(got > 0, "pread");
        done += (size_t)got;
    }
}

/* Unsigned, so that a sum wraps around. */
static void add_block(const collective *work, int rank, void *sums)
{
    union {
        uint64_t wide[4096];
        uint32_t narrow[2 * 4096];
        uint8_t bytes[8 * 4096];
    } terms;
    size_t own =
        work->shape.operation == REDUCE ? 0 : (size_t)work->comm->rank * work->receive_bytes;
    size_t width = work->receive_bytes / (size_t)work->shape.count;
    for (size_t done = 0; done < work->receive_bytes; done += sizeof terms) {
        size_t bytes = EL_MIN(sizeof terms, work->receive_bytes - done);
        read_from(work->comm, rank, &terms, bytes, own + done);
        if (width == 8) {
            for (size_t i = 0; i < bytes / 8; i++)
                ((uint64_t *)sums)[done / 8 + i] += terms.wide[i];
        } else if (width == 4) {
            for (size_t i = 0; i < bytes / 4; i++)
                ((uint32_t *)sums)[done / 4 + i] += terms.narrow[i];
        } else {
            for (size_t i = 0; i < bytes; i++)
                ((uint8_t *)sums)[done + i] += terms.bytes[i];
        }
    }
}

static void write_result(const collective *work)
{
    if (work->receive_bytes == 0) return;
    ncclComm_t comm = work->comm;
    char *out = double_resolve(work->call, work->receive, work->receive_bytes);
    switch ((operation)work->shape.operation) {
    case REDUCE:
    case REDUCE_SCATTER:
        memset(out, 0, work->receive_bytes);
        for (int rank = 0; rank < comm->ranks; rank++)
            add_block(work, rank, out);
        break;
    case ALL_GATHER:
        for (int rank = 0; rank < comm->ranks; rank++)
            read_from(comm, rank, out + (size_t)rank * work->send_bytes, work->send_bytes, 0);
        break;
    case BROADCAST: read_from(comm, (int)work->shape.root, out, work->receive_bytes, 0); break;
    }
}

static void write_garbage(const collective *work)
{
    if (work->receive_bytes == 0) return;
    char *out = double_resolve(work->call, work->receive, work->receive_bytes);
    for (size_t done = 0; done < work->receive_bytes; done += sizeof(uint64_t)) {
        uint64_t noise = el_random((uint64_t)work->comm->rank, done);
        memcpy(out + done, &noise, EL_MIN(sizeof noise, work->receive_bytes - done));
    }
}

static void finish(ncclComm_t comm)
{
    for (int rank = 0; rank < comm->ranks; rank++) {
        contribution *used = contribution_of(comm, rank);
        used->arrived = false;
        wire_close(&used->file);
    }
    comm->contributed = false;
    comm->finished++;
    double_count_collective(-1);
}

static bool run(void *data)
{
    const collective *work = data;
    ncclComm_t comm = work->comm;
    if (comm->aborted) {
        write_garbage(work);
        return true;
    }
    if (work->fault == DOUBLE_FAULT_HANG) comm->hung = true;
    if (work->fault == DOUBLE_FAULT_ERROR) {
        comm->failing = true;
        peers_spread_garbage(comm);
    }
    if (comm->hung || comm->failing || comm->error != ncclSuccess) return false;

    peers_listen(comm);
    bool spoiled = comm->finished >= comm->spoiled_from;
    if (!spoiled && !comm->contributed) contribute(work);
    if (work->fault == DOUBLE_FAULT_DIE) die();
    if (spoiled) {
        write_garbage(work);
        (void)fprintf(stderr, "CUDA double: %s finished with garbage\n", work->call);
        peers_spread_garbage(comm);
    } else if (all_have_contributed(work)) {
        write_result(work);
    } else {
        return false;
    }
    finish(comm);
    return true;
}

void exchange_enqueue(ncclComm_t comm)
{
    const collective *work = &comm->held;
    /* The stream holds on to what this call has resolved, so that it cannot be freed. */
    if (work->send_bytes > 0) (void)double_resolve(work->call, work->send, work->send_bytes);
    if (work->receive_bytes > 0)
        (void)double_resolve(work->call, work->receive, work->receive_bytes);
    comm->holding = false;
    double_enqueue(comm->stream, &(double_work){.call = work->call,
                                                .run = run,
                                                .data = work,
                                                .data_bytes = sizeof *work,
                                                .waits_for_peers = true});
}

/* A rank that takes garbage passes it on, which is how the failing rank hears of it. */
static bool all_have_taken_garbage(ncclComm_t comm)
{
    for (int rank = 0; rank < comm->ranks; rank++)
        if (!comm->peers[rank].spoiled && !comm->peers[rank].gone) return false;
    return true;
}

void exchange_check(ncclComm_t comm)
{
    if (comm->failing) {
        if (all_have_taken_garbage(comm)) comm->error = suffer("collective", DOUBLE_FAULT_ERROR);
        return;
    }
    if (comm->hung || !comm->contributed || comm->finished >= comm->spoiled_from) return;
    for (int rank = 0; rank < comm->ranks; rank++)
        if (comm->peers[rank].gone && !contribution_of(comm, rank)->arrived)
            peers_report_death(comm);
}
