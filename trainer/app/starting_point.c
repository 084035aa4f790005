#include "trainer/app/starting_point.h"

#include "common/base/log.h"
#include "common/workdir/workdir.h"

/* They are where a run begins. Once it has, an evaluation is of what it has learnt. */
static bool uses_jobs_weights(const el_arguments *arguments, const el_job_file *file)
{
    if (arguments->resume || arguments->load || !*file->model.weights.text) return false;
    return !arguments->evaluate ||
           !(arguments->best || el_workdir_has_checkpoint(arguments->work_dir.text));
}

static const char *unless_empty(const char *text)
{
    return *text ? text : NULL;
}

void el_starting_point_configure(const el_arguments *arguments, const el_recipe *recipe,
                                 elastic_config *config)
{
    const el_job_file *file = &recipe->file;
    config->resume_from = arguments->resume;
    config->load_from = arguments->load;
    /* The job file's way to read its weights does not apply to any that replace them. */
    if (uses_jobs_weights(arguments, file)) {
        config->load_from = file->model.weights.text;
        config->start_key = unless_empty(file->model.weights_key);
        config->allow_mismatch = unless_empty(file->model.allow_mismatch);
    }
    if (arguments->key) config->start_key = arguments->key;
    if (arguments->allow_mismatch) config->allow_mismatch = arguments->allow_mismatch;
    config->start_from_best = arguments->best;
    config->head = el_graph_head(recipe->graph);
    config->renew_head = file->model.head_std > 0;
    config->optimizer_state = arguments->optimizer_state;
    config->has_epochs_done = arguments->epochs_done >= 0;
    config->epochs_done = (uint64_t)EL_MAX(arguments->epochs_done, 0);
}

static bool freezes_weights(const el_graph *graph)
{
    for (const el_layer *layer = graph->layers; layer < graph->layers + graph->layer_count; layer++)
        if (layer->frozen && layer->tensors[EL_WEIGHT]) return true;
    return false;
}

void el_starting_point_warn(const el_arguments *arguments, const el_recipe *recipe)
{
    if (arguments->evaluate || arguments->resume || arguments->load) return;
    const char *weights = recipe->file.model.weights.text;
    bool stays_random = !*weights && freezes_weights(recipe->graph);
    /* A real run fails on that by itself. */
    bool is_missing = arguments->dry_run && *weights && !el_is_url(weights) && !el_exists(weights);
    /* The checkpoints come last, as a node can join a job whose store hangs. */
    if ((!stays_random && !is_missing) ||
        (!arguments->fresh && el_workdir_has_checkpoint(arguments->work_dir.text)))
        return;
    if (stays_random)
        el_warn(
            "the frozen layers keep their random weights; model.weights or --load gives others");
    if (is_missing) el_warn("model.weights: there is no file %s", weights);
}
