/* Usage: logits JOB.json --load SOURCE
 *
 * Prints the logits of the job's test set, a line for each sample, as its evaluation computes them
 * on a CPU. The source must have exactly the model's tensors. */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "storage/source/source.h"
#include "trainer/app/recipe.h"
#include "trainer/backend/cpu/cpu.h"
#include "trainer/model/executor.h"

typedef struct {
    el_recipe recipe;
    el_weights *weights;
    el_backend *backend;
    el_model *model;
    el_executor *executor;
    float *image;
} probe;

static el_status load(probe *p, el_error *err)
{
    const el_graph *graph = p->recipe.graph;
    for (const el_tensor *ours = graph->tensors; ours < graph->tensors + graph->tensor_count;
         ours++) {
        if (ours->purpose == EL_COUNTER) continue;
        const el_layout *layout = &p->weights->layout;
        const el_tensor_info *tensor = el_layout_find(layout, ours->name);
        EL_ASSERT(tensor && tensor->bytes == ours->count * sizeof(float));
        EL_TRY(el_weights_read(p->weights, (size_t)(tensor - layout->tensors),
                               (uint8_t *)el_model_values(p->model, ours), err));
    }
    el_model_changed(p->model, true);
    return EL_OK;
}

static el_status print_logits(probe *p, el_error *err)
{
    const el_dataset_info *data = p->recipe.data;
    p->image = calloc(data->shape.channels * data->shape.height * data->shape.width, sizeof(float));
    if (!p->image) return el_fail_nomem(err, "reading an image");
    for (size_t i = 0; i < data->samples[EL_TEST_SET]; i++) {
        int32_t label;
        el_sample sample = {.split = EL_TEST_SET, .index = i};
        EL_TRY(el_dataset_sample(p->recipe.dataset, sample, p->image, &label, err));
        EL_TRY(el_executor_evaluate(p->executor, &(el_image_batch){1, p->image, &label, 0, NULL},
                                    err));
        for (size_t j = 0; j < data->classes; j++)
            printf("%.9g%c", el_executor_logits(p->executor)[j],
                   j + 1 < data->classes ? ' ' : '\n');
    }
    return EL_OK;
}

static el_status run(probe *p, int argc, char **argv, el_error *err)
{
    el_arguments arguments;
    EL_TRY(el_arguments_parse(&arguments, argc, argv, err));
    EL_TRY(el_recipe_init(&p->recipe, &arguments, err));
    EL_TRY(el_dataset_load(p->recipe.dataset, err));
    EL_TRY(el_source_open(arguments.load, &(el_source_options){0}, &p->weights, err));
    EL_TRY(el_cpu_create(EL_FP32, &p->backend, err));
    EL_TRY(el_model_create(p->recipe.graph, p->backend, 0, &p->model, err));
    EL_TRY(load(p, err));
    EL_TRY(
        el_executor_create(p->model, &(el_executor_config){.batch_limit = 1}, &p->executor, err));
    return print_logits(p, err);
}

int main(int argc, char **argv)
{
    probe p = {0};
    el_error err;
    el_status status = run(&p, argc, argv, &err);
    free(p.image);
    el_executor_destroy(p.executor);
    el_model_destroy(p.model);
    el_backend_destroy(p.backend);
    el_weights_destroy(p.weights);
    el_recipe_deinit(&p.recipe);
    return status == EL_OK ? EXIT_SUCCESS : el_report_error(&err);
}
