#include "trainer/app/dry_run.h"

#include <stdio.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "trainer/job/layer_list.h"

static size_t parameters_of(const el_layer *layer)
{
    const el_tensor *weight = layer->tensors[EL_WEIGHT];
    const el_tensor *bias = layer->tensors[EL_BIAS];
    return (weight ? weight->count : 0) + (bias ? bias->count : 0);
}

static void print_model(const el_graph *graph)
{
    const el_layer *end = graph->layers + graph->layer_count;
    int width = 0;
    for (const el_layer *layer = graph->layers; layer < end; layer++)
        width = EL_MAX(width, (int)strlen(layer->spec.name));
    printf("\n// %-*s  %-15s  %-14s  %10s\n", width, "Layer", "Kind", "Output", "Parameters");
    size_t total = 0;
    for (const el_layer *layer = graph->layers; layer < end; layer++) {
        char shape[48];
        el_format(shape, sizeof shape, "%zux%zux%zu", layer->shape.channels, layer->shape.height,
                  layer->shape.width);
        size_t count = parameters_of(layer);
        total += count;
        printf("// %-*s  %-15s  ", width, layer->spec.name, el_layer_op_name(&layer->spec));
        if (count == 0)
            printf("%s\n", shape);
        else
            printf("%-14s  %10zu%s\n", shape, count, layer->frozen ? "  frozen" : "");
    }
    printf("//\n// %zu parameters, of which %zu train\n", total,
           el_graph_yield_values(graph, graph->gradient_count));
}

static void print_batches(const el_recipe *recipe)
{
    const size_t *samples = recipe->data->samples;
    size_t global = recipe->file.batch.global;
    size_t steps =
        (samples[EL_TRAIN_SET] + (recipe->file.batch.drop_last ? 0 : global - 1)) / global;
    printf("// %zu training and %zu test samples; %zu step%s an epoch\n", samples[EL_TRAIN_SET],
           samples[EL_TEST_SET], steps, el_plural(steps));
    printf("// GPUs or CPU threads that can be busy, over all nodes: %zu\n", recipe->micro_batches);
}

static void print_bytes(const char *what, size_t bytes)
{
    if (bytes > 0) printf("//   %-32s %10.1f MiB\n", what, (double)bytes / (1 << 20));
}

static void print_memory(const el_footprint *f)
{
    if (f->on_gpu)
        printf("//\n// Memory of a worker, on its GPU\n");
    else
        printf("//\n// Memory of a worker with %zu thread%s\n", f->threads, el_plural(f->threads));
    print_bytes("weights", f->weights);
    print_bytes("their copies for the kernels", f->packed_copies);
    print_bytes("optimizer", f->optimizer);
    print_bytes("exact sums of gradients", f->sums);
    print_bytes("activations", f->activations);
    if (f->on_gpu) {
        print_bytes("workspace of cuDNN and others", f->workspace);
        print_bytes("arriving images", f->arriving_images);
        print_bytes("total", el_footprint_on_device(f));
        printf("// and on the host\n");
    }
    print_bytes("the data set", f->data);
    print_bytes("images on their way", f->loading);
    print_bytes("a checkpoint on its way", f->saving);
    if (!f->on_gpu) print_bytes("total", el_footprint_on_device(f));
    printf(f->on_gpu ? "// The CUDA context, the libraries and NCCL come on top.\n"
                     : "// The libraries, with their scratch memory, come on top.\n");
}

el_status el_dry_run_print(const el_recipe *recipe, const el_footprint *footprint, el_error *err)
{
    json_t *job = el_job_file_resolve(&recipe->file, recipe->data);
    if (!job) return el_fail_nomem(err, "resolving the job");
    bool written = json_dumpf(job, stdout, JSON_INDENT(2) | el_json_exact_flags(job)) == 0;
    json_decref(job);
    printf("\n");
    print_model(recipe->graph);
    print_batches(recipe);
    print_memory(footprint);
    if (written && fflush(stdout) == 0 && !ferror(stdout)) return EL_OK;
    return el_fail_errno(err, EL_IO, "cannot write to standard output");
}
