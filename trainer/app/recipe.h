/* A job file, its data's description and its network, found to fit together. Making a recipe reads
 * no images and touches no device, so it is quick. */
#ifndef EL_TRAINER_APP_RECIPE_H
#define EL_TRAINER_APP_RECIPE_H

#include "trainer/app/arguments.h"
#include "trainer/job/job_file.h"
#include "trainer/model/executor.h"

typedef struct {
    el_job_file file;
    el_name_list trained_classes; /* for --evaluate */
    el_dataset *dataset;
    const el_dataset_info *data;
    el_graph *graph;
    size_t smallest_micro_batch; /* in training; a shorter remainder joins the one before */
    size_t micro_batches;        /* in a whole step, and so the most threads that can be busy */
    /* The sizes of the micro-batches that the job will meet. 0 stands for none. */
    size_t train_sizes[3], test_sizes[2];
    el_executor_config executor;
} el_recipe;

/* The recipe must not move, and needs el_recipe_deinit even after a failure. */
el_status el_recipe_init(el_recipe *recipe, const el_arguments *arguments, el_error *err);
void el_recipe_deinit(el_recipe *recipe);

#endif
