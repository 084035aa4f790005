/* From having no group to a healed one that has voted. */
#ifndef EL_CORE_JOINING_H
#define EL_CORE_JOINING_H

#include "trainer/core/job.h"

el_status el_job_heal(elastic_job *job, el_catch_up_terms terms, el_error *err);
el_status el_job_build_comm(elastic_job *job, el_error *err);
/* A group of this process alone, unknown to any agent. */
el_status el_job_join_alone(elastic_job *job, el_error *err);
/* With no group to hand the state to, this may be its last holder. */
el_status el_job_leave_alone(elastic_job *job, el_error *err);
el_status el_job_find_group(elastic_job *job, el_error *err);

#endif
