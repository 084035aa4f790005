/* Capturing a stream's work as a graph, and launching that. Also what each piece of work costs. */
#include <cuda.h>
#include <stdlib.h>
#include <string.h>

#include "parts.h"

typedef struct {
    double_work work; /* its data is its own */
    size_t bytes, flops;
} node;

struct CUgraph_st {
    node *nodes;
    size_t count;
};

struct CUgraphExec_st {
    struct CUgraph_st graph;
};

/* Of the one capture that can be under way. */
static CUgraph captured;
static cudaStream_t capturing;
static _Thread_local bool is_capturer;

bool double_only_counts(void)
{
    static int answer = -1;
    if (answer < 0) answer = double_setting("CUDA_DOUBLE_COSTS", 0) != 0;
    return answer;
}

void double_check_not_capturing(const char *call, cudaStream_t stream)
{
    if (stream ? stream == capturing : is_capturer)
        double_violation("capture", "%s: cannot be captured", call);
}

static void add_node(CUgraph graph, node added)
{
    void *data = double_allocate(1, added.work.data_bytes);
    added.work.data = memcpy(data, added.work.data, added.work.data_bytes);
    graph->nodes = double_grow(graph->nodes, graph->count + 1, sizeof *graph->nodes);
    graph->nodes[graph->count++] = added;
}

static void clear(CUgraph graph)
{
    for (size_t i = 0; i < graph->count; i++)
        free((void *)graph->nodes[i].work.data);
    free(graph->nodes);
}

static void enqueue_node(cudaStream_t stream, const node *n)
{
    if (!double_only_counts()) {
        double_enqueue(stream, &n->work);
        return;
    }
    double_trace_detail("%s %zu %zu", n->work.call, n->bytes, n->flops);
    double_trace("cost", stream);
}

void double_enqueue_computing(cudaStream_t stream, const double_work *work, size_t flops)
{
    node n = {*work, double_resolved_bytes(), flops};
    if (stream == capturing)
        add_node(captured, n);
    else
        enqueue_node(stream, &n);
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    cudaError_t status = double_start(__func__, hStream);
    double_check_stream(__func__, hStream);
    if (capturing || mode != CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        double_violation("not-modelled", "%s: a second capture, or one that binds all threads",
                         __func__);
    if (status != cudaSuccess) return (CUresult)double_finish(status);
    captured = double_handle_create(__func__, DOUBLE_GRAPH, sizeof *captured);
    capturing = hStream;
    is_capturer = true;
    return (CUresult)double_finish(cudaSuccess);
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    cudaError_t status = double_start(__func__, hStream);
    if (hStream != capturing || !is_capturer)
        double_violation("capture", "%s: this thread is not capturing that stream", __func__);
    *phGraph = status == cudaSuccess ? captured : NULL;
    if (status != cudaSuccess) {
        clear(captured);
        double_handle_destroy(__func__, captured, DOUBLE_GRAPH);
    }
    captured = NULL;
    capturing = NULL;
    is_capturer = false;
    return (CUresult)double_finish(status);
}

CUresult cuGraphDestroy(CUgraph hGraph)
{
    cudaError_t status = double_start(__func__, NULL);
    double_handle_check(__func__, hGraph, DOUBLE_GRAPH);
    clear(hGraph);
    double_handle_destroy(__func__, hGraph, DOUBLE_GRAPH);
    return (CUresult)double_finish(status);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags)
{
    cudaError_t status = double_start(__func__, NULL);
    double_handle_check(__func__, hGraph, DOUBLE_GRAPH);
    double_check_may_block(__func__);
    if (flags != 0) double_violation("not-modelled", "%s: flags %#llx", __func__, flags);
    if (status != cudaSuccess) return (CUresult)double_finish(status);
    *phGraphExec = double_handle_create(__func__, DOUBLE_GRAPH_EXEC, sizeof **phGraphExec);
    for (size_t i = 0; i < hGraph->count; i++)
        add_node(&(*phGraphExec)->graph, hGraph->nodes[i]);
    return (CUresult)double_finish(cudaSuccess);
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    cudaError_t status = double_start(__func__, NULL);
    double_handle_check(__func__, hGraphExec, DOUBLE_GRAPH_EXEC);
    clear(&hGraphExec->graph);
    double_handle_destroy(__func__, hGraphExec, DOUBLE_GRAPH_EXEC);
    return (CUresult)double_finish(status);
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    cudaError_t status = double_start_work(__func__, hStream);
    double_handle_check(__func__, hGraphExec, DOUBLE_GRAPH_EXEC);
    for (size_t i = 0; status == cudaSuccess && i < hGraphExec->graph.count; i++)
        enqueue_node(hStream, &hGraphExec->graph.nodes[i]);
    return (CUresult)double_finish(status);
}
