/* The ways in which a job ends for a worker: it finishes, leaves or fails, and saves first. */
#ifndef EL_CORE_ENDING_H
#define EL_CORE_ENDING_H

#include "trainer/core/job.h"

/* Between calls of el_job_finish_if_saved by a worker that takes no steps. */
enum { EL_LOOK_FOR_END_MS = 500 };

void el_job_enter(elastic_job *job, el_job_phase phase);
bool el_job_has_ended(const elastic_job *job);
void el_job_end(elastic_job *job, elastic_task_kind ending);
/* A worker that leaves unasked ends with an error, so that its agent starts another. */
el_status el_job_leave(elastic_job *job, bool last, el_error *err);
/* The manifest decides whether the job is over, so a worker that comes late, or that lost its
 * group at the very end, needs nobody else to find out. */
el_status el_job_finish_if_saved(elastic_job *job, el_error *err);
el_status el_job_save_and_finish(elastic_job *job, el_error *err);
el_status el_job_save_and_leave(elastic_job *job, el_error *err);
/* All ranks have seen in one vote that the data gives a NaN, which `err` describes, and that their
 * replicas are equal. If the group breaks now, the next one meets the same NaN. */
el_status el_job_save_and_fail(elastic_job *job, el_error *err);

#endif
