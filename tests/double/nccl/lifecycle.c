/* A communicator from its id to its abort. */
#include "comm.h"

#include <stdlib.h>
#include <string.h>

#include "listener.h"

static const char INIT[] = "ncclCommInitRankConfig";

static void check_output(const char *call, const void *output)
{
    if (!output) double_violation("nccl-argument", "%s: the output is NULL", call);
}

ncclResult_t ncclGetVersion(int *version)
{
    ncclResult_t result = suffer(__func__, double_enter(__func__, NULL));
    check_output(__func__, version);
    if (result == ncclSuccess)
        *version = (int)double_setting("CUDA_DOUBLE_NCCL", NCCL_VERSION_CODE);
    double_leave();
    return result;
}

static void check_unset(const char *variable)
{
    if (getenv(variable))
        double_violation("nccl-environment", "%s is set, and overrides the caller", variable);
}

/* Every byte depends on the token, so an id that was cut short on its way is recognised. */
static ncclUniqueId id_of(el_token token)
{
    ncclUniqueId id;
    memcpy(id.internal, &token, sizeof token);
    for (size_t i = sizeof token; i < sizeof id.internal; i++)
        id.internal[i] = (char)el_random((uint64_t)token, i);
    return id;
}

static el_token token_of(const ncclUniqueId *id)
{
    el_token token;
    memcpy(&token, id->internal, sizeof token);
    ncclUniqueId expected = id_of(token);
    if (memcmp(id->internal, expected.internal, sizeof expected.internal) != 0)
        double_violation("nccl-id", "%s: the id is not one that ncclGetUniqueId made", INIT);
    return token;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    ncclResult_t result = suffer(__func__, double_enter(__func__, NULL));
    check_output(__func__, uniqueId);
    check_unset("NCCL_COMM_ID");
    if (result == ncclSuccess) *uniqueId = id_of(listener_start());
    double_leave();
    return result;
}

/* As this version's header or that of 2.27 fills it in, but for `blocking`. */
static bool is_usual(const ncclConfig_t *config)
{
    ncclConfig_t usual = NCCL_CONFIG_INITIALIZER;
    if (config->version == NCCL_VERSION(2, 27, 0)) {
        usual.version = config->version;
        usual.size = offsetof(ncclConfig_t, nvlsCTAs) + sizeof usual.nvlsCTAs;
    }
    usual.blocking = config->blocking;
    return memcmp(config, &usual, usual.size) == 0;
}

static void check_init(int ranks, int rank, const ncclConfig_t *config)
{
    if (config && !is_usual(config))
        double_violation("nccl-config", "%s: it is not NCCL_CONFIG_INITIALIZER's", INIT);
    if (!config || config->blocking != 0)
        double_violation("nccl-blocking", "%s: a blocking init cannot be aborted", INIT);
    check_unset("NCCL_COMM_BLOCKING");
    check_unset("NCCL_COMM_ID");
    if (rank < 0 || rank >= ranks)
        double_violation("nccl-argument", "%s: rank %d of %d", INIT, rank, ranks);
    if (ranks > MAX_RANKS)
        double_violation("nccl-unsupported", "%s: more than %d ranks", INIT, MAX_RANKS);
}

static void check_in(ncclComm_t comm, double_fault fault)
{
    const char *host = getenv("NCCL_HOSTID");
    peer *self = &comm->peers[comm->rank];
    self->greeted = true;
    self->host = host ? (int64_t)el_random_named(0, host) : 0;
    self->gpu = double_current_gpu(INIT);
    comm->polls_left = LATE_POLLS;
    comm->init_fault = fault;
    if (fault == DOUBLE_FAULT_ERROR || fault == DOUBLE_FAULT_HANG) return;

    comm->listener = wire_connect(comm->token);
    message arrival = {.kind = MESSAGE_CHECK_IN, .rank = comm->rank, .ranks = comm->ranks};
    wire_send(comm->listener, &arrival, -1);
    if (fault == DOUBLE_FAULT_DIE) die();
}

static const char *value_of(const char *variable)
{
    const char *value = getenv(variable);
    return value ? value : "unset";
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    double_trace_detail("%s %s %s", value_of("NCCL_SOCKET_IFNAME"), value_of("NCCL_NVLS_ENABLE"),
                        value_of("NCCL_RUNTIME_CONNECT"));
    double_fault fault = double_enter(__func__, NULL);
    check_output(__func__, comm);
    check_init(nranks, rank, config);
    el_token token = token_of(&commId);
    ncclResult_t result = ncclInProgress;
    if (double_sticky_error() != cudaSuccess) {
        result = fail(ncclUnhandledCudaError, __func__, "CUDA is unusable");
    } else {
        *comm = handle_create(token, rank, nranks);
        check_in(*comm, fault);
    }
    double_leave();
    return result;
}

static bool shares_a_gpu(ncclComm_t comm)
{
    const peer *peers = comm->peers;
    for (int a = 0; a < comm->ranks; a++)
        for (int b = 0; b < a; b++)
            if (peers[a].host == peers[b].host && peers[a].gpu == peers[b].gpu) return true;
    return false;
}

static void advance_init(ncclComm_t comm)
{
    if (comm->init_fault == DOUBLE_FAULT_ERROR) comm->error = suffer(INIT, comm->init_fault);
    if (!comm->welcomed) return;
    bool complete = true;
    for (int rank = 0; rank < comm->ranks; rank++) {
        if (comm->peers[rank].greeted) continue;
        complete = false;
        if (comm->peers[rank].gone) peers_report_death(comm);
    }
    if (!complete) return;
    if (shares_a_gpu(comm))
        comm->error = fail(ncclInvalidUsage, INIT, "Duplicate GPU detected");
    else
        comm->ready = true;
}

static ncclResult_t advance(ncclComm_t comm)
{
    if (comm->error != ncclSuccess) return comm->error;
    peers_listen(comm);
    if (comm->polls_left > 0) {
        comm->polls_left--;
        return ncclInProgress;
    }
    if (comm->ready && !comm->holding)
        exchange_check(comm);
    else if (double_sticky_error() != cudaSuccess)
        comm->error = fail(ncclUnhandledCudaError, "launch", "CUDA is unusable");
    else if (comm->holding)
        exchange_enqueue(comm);
    else
        advance_init(comm);
    return comm->error == ncclSuccess && !comm->ready ? ncclInProgress : comm->error;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    ncclResult_t result = suffer(__func__, handle_enter(__func__, comm, NULL));
    check_output(__func__, asyncError);
    double_note_poll();
    if (result == ncclSuccess) *asyncError = advance(comm);
    handle_leave(comm);
    return result;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    if (!comm) return ncclSuccess;
    ncclResult_t result = suffer(__func__, handle_enter(__func__, comm, NULL));
    int unfinished = (int)(comm->called - comm->finished);
    if (unfinished > 0 && double_sticky_error() == cudaSuccess) {
        /* NCCL's own thread may have launched it just before the abort. */
        if (comm->holding) exchange_enqueue(comm);
        peers_spread_garbage(comm);
    }
    double_count_collective(-unfinished);
    comm->aborted = true;
    peers_close(comm);
    handle_leave(comm);
    return result;
}
