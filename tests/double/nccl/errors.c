/* Failures and their texts. */
#include "comm.h"

#include <signal.h>
#include <stdlib.h>

#include "common/base/text.h"

/* One for the process, as in NCCL. */
static char last_error[256];

ncclResult_t fail(ncclResult_t result, const char *call, const char *reason)
{
    el_format(last_error, sizeof last_error, "%s: %s", call, reason);
    return result;
}

void die(void)
{
    require(raise(SIGKILL) == 0, "raise");
    abort();
}

ncclResult_t suffer(const char *call, double_fault fault)
{
    switch (fault) {
    case DOUBLE_NO_FAULT: break;
    case DOUBLE_FAULT_ERROR: return fail(ncclSystemError, call, "injected fault");
    case DOUBLE_FAULT_DIE: die();
    case DOUBLE_FAULT_HANG:
        for (;;)
            double_pause(100000);
    }
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    static const char *const texts[ncclNumResults] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "unhandled cuda error",
        [ncclSystemError] = "unhandled system error",
        [ncclInternalError] = "internal error",
        [ncclInvalidArgument] = "invalid argument",
        [ncclInvalidUsage] = "invalid usage",
        [ncclRemoteError] = "remote error",
        [ncclInProgress] = "in progress",
    };
    (void)double_enter(__func__, NULL); /* it has no way to fail */
    double_leave();
    return (unsigned)result < ncclNumResults ? texts[result] : "unknown result";
}

const char *ncclGetLastError(ncclComm_t comm)
{
    if (comm) {
        (void)handle_enter(__func__, comm, NULL);
        handle_leave(comm);
    } else {
        (void)double_enter(__func__, NULL);
        double_leave();
    }
    return last_error;
}
