#include "trainer/app/recipe.h"

#include <inttypes.h>

#include "trainer/app/trained_classes.h"
#include "trainer/job/network.h"

static el_status check_batch(const el_recipe *recipe, el_error *err)
{
    size_t samples = recipe->data->samples[EL_TRAIN_SET];
    if (!recipe->file.batch.drop_last || samples >= recipe->file.batch.global) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "batch.drop_last leaves nothing to train on: batch.global is %" PRIu64
                   ", and the training set has only %zu",
                   recipe->file.batch.global, samples);
}

/* What a step of that many samples ends in. */
static size_t last_micro_batch(const el_recipe *recipe, size_t samples)
{
    size_t micro = recipe->file.batch.micro;
    size_t rest = samples % micro;
    if (rest == 0) return EL_MIN(samples, micro);
    return samples > micro && rest < recipe->smallest_micro_batch ? micro + rest : rest;
}

static el_status plan_training(el_recipe *recipe, el_error *err)
{
    const el_job_file *file = &recipe->file;
    if (recipe->graph->gradient_count == 0)
        return el_fail(err, EL_INVALID, "there is nothing to train: %s",
                       recipe->graph->tensor_count > 0 ? "model.freeze covers every layer"
                                                       : "no layer has weights");
    EL_TRY(el_dataset_check_classes(recipe->dataset, err));
    EL_TRY(check_batch(recipe, err));
    size_t samples = recipe->data->samples[EL_TRAIN_SET];
    size_t step = EL_MIN(file->batch.global, samples);
    size_t *sizes = recipe->train_sizes;
    sizes[0] = EL_MIN(file->batch.micro, step);
    sizes[1] = last_micro_batch(recipe, step);
    sizes[2] = file->batch.drop_last ? 0 : last_micro_batch(recipe, samples % step);
    recipe->micro_batches = (step - sizes[1]) / file->batch.micro + 1;
    recipe->executor.mode = file->model.recompute ? EL_RECOMPUTING : EL_TRAINING;

    const el_layer *norm = el_graph_needs_pairs(recipe->graph);
    if (!norm || (sizes[0] != 1 && sizes[2] != 1)) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "layer %s: batch norm of 1x1 pixels cannot train on a single sample, %s",
                   norm->spec.name,
                   sizes[0] == 1 ? "so raise batch.micro"
                                 : "which is all that an epoch's last step has; set "
                                   "batch.drop_last, or change batch.global");
}

static el_status plan(el_recipe *recipe, bool trains, el_error *err)
{
    const el_job_file *file = &recipe->file;
    const el_dataset_info *data = recipe->data;
    el_shape input = {data->shape.channels, data->shape.height, data->shape.width};
    EL_TRY(el_job_file_network(file, input, data->classes, &recipe->graph, err));
    recipe->smallest_micro_batch = el_graph_needs_pairs(recipe->graph) ? 2 : 1;

    size_t micro = file->batch.micro;
    size_t test = data->samples[EL_TEST_SET];
    recipe->test_sizes[0] = EL_MIN(micro, test);
    recipe->test_sizes[1] = test % micro;
    recipe->micro_batches = EL_MAX((test + micro - 1) / micro, 1);
    /* A run that is resumed with another batch size can meet any remainder. */
    size_t largest =
        EL_MIN(micro + recipe->smallest_micro_batch - 1, EL_MAX(data->samples[EL_TRAIN_SET], test));
    recipe->executor = (el_executor_config){.batch_limit = largest,
                                            .mode = EL_EVALUATING,
                                            .label_smoothing = file->loss.label_smoothing};
    return trains ? plan_training(recipe, err) : EL_OK;
}

static el_status set_up_evaluation(el_recipe *recipe, const el_arguments *arguments, el_error *err)
{
    bool is_ours;
    EL_TRY(
        el_trained_classes_read(arguments, &recipe->file, &recipe->trained_classes, &is_ours, err));
    recipe->file.data.test_only = true;
    recipe->file.data.trained_classes =
        is_ours || recipe->trained_classes.count > 0 ? &recipe->trained_classes : NULL;
    return EL_OK;
}

el_status el_recipe_init(el_recipe *recipe, const el_arguments *arguments, el_error *err)
{
    *recipe = (el_recipe){0};
    EL_TRY(el_job_file_load(&recipe->file, arguments->job_path, arguments->job_copy,
                            &arguments->overrides, err));
    if (arguments->evaluate)
        EL_TRY(set_up_evaluation(recipe, arguments, err));
    else
        EL_TRY(el_path_join(&recipe->file.data.bad_image_notes, arguments->work_dir.text,
                            "bad-images", err));
    EL_TRY(el_dataset_open(&recipe->file.data, &recipe->dataset, err));
    recipe->data = el_dataset_describe(recipe->dataset);
    return plan(recipe, !arguments->evaluate, err) == EL_OK
               ? EL_OK
               : el_job_file_prefix_error(&recipe->file, err);
}

void el_recipe_deinit(el_recipe *recipe)
{
    el_graph_destroy(recipe->graph);
    el_dataset_close(recipe->dataset);
    el_name_list_deinit(&recipe->trained_classes);
    el_job_file_deinit(&recipe->file);
}
