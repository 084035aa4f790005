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

typedef struct el_crew el_crew;

/* How a crew of this many threads is fed. */
el_feed_config el_crew_feeding(const el_recipe *recipe, size_t threads, bool on_gpu);

/* Builds the kernels for every batch size that the job will meet. Uses at most `threads`, and no
 * more than a step has micro-batches or the device can keep busy. Borrows the recipe and the model.
 */
el_status el_crew_create(const el_recipe *recipe, const el_model *model, size_t threads,
                         el_crew **out, el_error *err);
void el_crew_destroy(el_crew *crew);

/* Fills in the config's lists of sums, which live as long as the crew. */
void el_crew_declare_sums(const el_crew *crew, elastic_config *config);
/* Takes and adds micro-batches of the current task until this rank has no more. */
el_status el_crew_compute(el_crew *crew, elastic_job *job, el_split split, el_error *err);

#endif
