#include "trainer/app/footprint.h"

#include "trainer/app/compute_threads.h"
#include "trainer/backend/cpu/cpu.h"

/* For each value, libelastic has a 64-bit sum and a float result, at least in the first step. */
static size_t sum_bytes(const el_graph *graph)
{
    return el_graph_yield_values(graph, graph->yield_count) * (8 + 4);
}

static size_t packed_bytes(const el_graph *graph, bool trains)
{
    size_t bytes = 0;
    for (size_t i = 0; i < graph->layer_count; i++) {
        if (graph->layers[i].spec.junction != EL_NO_JUNCTION) continue;
        el_op_spec spec = el_graph_op_spec(graph, &graph->layers[i], 1, trains);
        bytes += el_cpu_packed_bytes(&spec);
    }
    return bytes;
}

el_status el_footprint_of(const el_recipe *recipe, bool on_gpu, size_t threads, el_footprint *out,
                          el_error *err)
{
    const el_graph *graph = recipe->graph;
    bool trains = recipe->executor.mode != EL_EVALUATING;
    size_t executor;
    EL_TRY(el_executor_bytes(graph, &recipe->executor, &executor, err));
    threads = on_gpu ? 1 : EL_MIN(threads, recipe->micro_batches);
    el_loader_config loading = el_compute_threads_loader_config(recipe, threads, on_gpu);
    *out = (el_footprint){.on_gpu = on_gpu,
                          .threads = threads,
                          .weights = graph->flat_count * sizeof(float),
                          .optimizer = el_optimizer_bytes(graph, &recipe->file.optimizer),
                          .sums = sum_bytes(graph),
                          .activations = threads * executor,
                          .packed_copies = on_gpu ? 0 : packed_bytes(graph, trains),
                          .data = recipe->data->memory_bytes,
                          .loading = el_loader_bytes(&loading)};
    out->saving = trains ? out->weights + out->optimizer : 0;
    return EL_OK;
}

size_t el_footprint_on_device(const el_footprint *footprint)
{
    const el_footprint *f = footprint;
    size_t bytes = f->weights + f->optimizer + f->sums + f->activations + f->packed_copies;
    return f->on_gpu ? bytes : bytes + f->data + f->loading + f->saving;
}
