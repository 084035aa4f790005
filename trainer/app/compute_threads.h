/* Computes a rank's micro-batches side by side: each thread has an executor and its own buffers.
 *
 * A step's sums are the graph's yields and then the scores. An evaluation's are the scores alone.
 */
#ifndef EL_TRAINER_APP_COMPUTE_THREADS_H
#define EL_TRAINER_APP_COMPUTE_THREADS_H

#include "elastic.h"
#include "trainer/app/loader.h"
#include "trainer/app/recipe.h"
#include "trainer/model/model.h"

/* An evaluation's sums are the scores, in which the samples that were left out count as zeros, and
 * then the number of those. */
enum { EL_SUM_LEFT_OUT = EL_SCORE_COUNT, EL_TEST_SUMS };

typedef struct el_compute_threads el_compute_threads;

/* The loader that this many threads need. */
el_loader_config el_compute_threads_loader_config(const el_recipe *recipe, size_t threads,
                                                  bool on_gpu);
el_executor_config el_compute_threads_executor_config(const el_recipe *recipe, bool on_gpu);

/* Builds the kernels for every batch size that the job will meet. Uses at most `threads`, and no
 * more than a step has micro-batches or the device can keep busy. Borrows the recipe and the model.
 */
el_status el_compute_threads_create(const el_recipe *recipe, const el_model *model, size_t threads,
                                    el_compute_threads **out, el_error *err);
void el_compute_threads_destroy(el_compute_threads *compute);

/* Fills in the config's lists of sums, which live as long as `compute`. */
void el_compute_threads_declare_sums(const el_compute_threads *compute, elastic_config *config);
/* Takes and adds micro-batches of the current task until this rank has no more. */
el_status el_compute_threads_run(el_compute_threads *compute, elastic_job *job, el_split split,
                                 el_error *err);

#endif
