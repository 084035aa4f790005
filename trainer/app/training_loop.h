/* The training loop: does libelastic's tasks, applies their results and tells the user. */
#ifndef EL_TRAINER_APP_TRAINING_LOOP_H
#define EL_TRAINER_APP_TRAINING_LOOP_H

#include "trainer/app/compute_threads.h"
#include "trainer/app/reporter.h"

typedef struct {
    const el_recipe *recipe;
    const el_model *model;
    el_optimizer *optimizer;
    el_compute_threads *compute;
    elastic_job *job;
    el_reporter *reporter;
} el_training_loop;

/* Runs until the job is finished, or until this process has left it, which sets *left. */
el_status el_training_loop_run(const el_training_loop *loop, bool *left, el_error *err);

#endif
