#include "trainer/app/footprint.h"

#include <string.h>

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
        if (!el_layer_has_op(&graph->layers[i])) continue;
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
    el_backend_traits traits = el_traits_of(on_gpu ? EL_CUDA_MEMORY : EL_HOST_MEMORY,
                                            el_precision_named(recipe->file.precision));
    EL_TRY(el_executor_bytes(graph, &recipe->executor, traits, &executor, err));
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

/* Each size that the job will meet has its own operations, and cuDNN may want more for a smaller.
 */
static el_status measure_size(el_footprint *footprint, const el_recipe *recipe,
                              const el_device_choice *device, el_backend *backend, size_t samples,
                              bool trains, el_error *err)
{
    const el_graph *graph = recipe->graph;
    el_op_spec specs[EL_LAYERS_LIMIT];
    size_t count = 0;
    for (size_t i = 0; i < graph->layer_count; i++)
        if (el_layer_has_op(&graph->layers[i]))
            specs[count++] = el_graph_op_spec(graph, &graph->layers[i], samples, trains);
    el_executor_config config = el_compute_threads_executor_config(recipe, true);
    el_gpu_needs needs;
    EL_TRY(device->cuda->measure(backend, specs, count, el_executor_batch_bytes(graph, &config),
                                 &needs, err));
    footprint->workspace = EL_MAX(footprint->workspace, needs.workspace);
    footprint->activations += needs.kept;
    footprint->packed_copies = needs.weights;
    footprint->arriving_images = needs.images;
    return EL_OK;
}

static bool is_among(size_t size, const size_t *sizes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (sizes[i] == size) return true;
    return false;
}

el_status el_footprint_ask_gpu(el_footprint *footprint, const el_recipe *recipe,
                               const el_device_choice *device, el_error *err)
{
    el_backend *backend;
    EL_TRY(el_backend_open(device, recipe->file.precision, &backend, err));
    el_status status = EL_OK;
    size_t sizes[EL_COUNT(recipe->train_sizes) + EL_COUNT(recipe->test_sizes)];
    memcpy(sizes, recipe->train_sizes, sizeof recipe->train_sizes);
    memcpy(sizes + EL_COUNT(recipe->train_sizes), recipe->test_sizes, sizeof recipe->test_sizes);
    for (size_t i = 0; status == EL_OK && i < EL_COUNT(sizes); i++)
        if (sizes[i] > 0 && !is_among(sizes[i], sizes, i))
            status = measure_size(footprint, recipe, device, backend, sizes[i],
                                  i < EL_COUNT(recipe->train_sizes), err);
    el_backend_destroy(backend);
    return status;
}

size_t el_footprint_on_device(const el_footprint *footprint)
{
    const el_footprint *f = footprint;
    size_t bytes = f->weights + f->optimizer + f->sums + f->activations + f->packed_copies +
                   f->workspace + f->arriving_images;
    return f->on_gpu ? bytes : bytes + f->data + f->loading + f->saving;
}
