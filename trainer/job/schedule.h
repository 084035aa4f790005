/* The learning rate, as a pure function of the position: a resumed run needs no scheduler state. */
#ifndef EL_TRAINER_JOB_SCHEDULE_H
#define EL_TRAINER_JOB_SCHEDULE_H

#include "trainer/job/job_file.h"

/* The length of a cosine. */
uint64_t el_schedule_epochs(const el_job_file *job);
/* The rate for a step; `epoch` and `step_in_epoch` count from 1. docs/job-file.md says which of
 * PyTorch's schedulers give the same. */
double el_schedule_rate(const el_job_file *job, uint64_t epoch, uint64_t step_in_epoch,
                        uint64_t steps_per_epoch);

#endif
