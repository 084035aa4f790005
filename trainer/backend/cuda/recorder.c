/* Recordings as CUDA graphs. Only computing is ever captured: NCCL could not be aborted while a
 * graph with one of its collectives exists. */
#include <stdlib.h>

#include "trainer/backend/cuda/lane.h"

struct el_recording {
    el_cuda_queue queue;
    el_cu_graph_exec graph;
};

/* On a stream of its own, so that nothing which another thread queues is caught, or refused. */
static el_status capture(el_lane *lane, el_status (*work)(void *user, el_error *err), void *user,
                         el_cu_graph *out, el_error *err)
{
    const char *doing = "recording a pass";
    el_cu_stream compute = lane->queue.stream;
    el_status status = el_cuda_lane_use_stream(lane, lane->capturing, err);
    if (status == EL_OK)
        status = el_cuda_check(cuStreamBeginCapture_v2(lane->capturing, EL_CU_CAPTURE_THREAD_LOCAL),
                               doing, err);
    if (status == EL_OK) {
        status = work(user, err);
        el_cu_result ended = cuStreamEndCapture(lane->capturing, out);
        if (status == EL_OK) status = el_cuda_check(ended, doing, err);
    }
    el_error later;
    el_status restored = el_cuda_lane_use_stream(lane, compute, status == EL_OK ? err : &later);
    return status == EL_OK ? restored : status;
}

static el_status record(el_lane *lane, el_status (*work)(void *user, el_error *err), void *user,
                        el_recording **out, el_error *err)
{
    EL_TRY(el_cuda_enter(&lane->queue, err));
    el_recording *recording = malloc(sizeof *recording);
    if (!recording) return el_fail_nomem(err, "recording a pass");
    *recording = (el_recording){.queue = lane->queue};
    el_cu_graph graph = NULL;
    el_status status = capture(lane, work, user, &graph, err);
    if (status == EL_OK)
        status = el_cuda_check(cuGraphInstantiateWithFlags(&recording->graph, graph, 0),
                               "preparing a pass", err);
    if (graph) (void)cuGraphDestroy(graph); /* it only frees host memory */
    if (status != EL_OK) {
        free(recording);
        return status;
    }
    *out = recording;
    return EL_OK;
}

static el_status replay(el_recording *recording, el_error *err)
{
    EL_TRY(el_cuda_enter(&recording->queue, err));
    return el_cuda_check(cuGraphLaunch(recording->graph, recording->queue.stream), "running a pass",
                         err);
}

/* Only a lost device fails these, and then there is nothing left to give back. */
static void destroy(el_recording *recording)
{
    if (!recording) return;
    el_error ignored;
    (void)el_cuda_wait(&recording->queue, &ignored);
    (void)cuGraphExecDestroy(recording->graph);
    free(recording);
}

const el_recorder el_cuda_recorder = {record, replay, destroy};
