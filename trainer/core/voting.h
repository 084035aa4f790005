/* A rank's part in the group's votes: all that it alone knows goes into its ballot here. */
#ifndef EL_CORE_VOTING_H
#define EL_CORE_VOTING_H

#include "trainer/core/job.h"

/* The caller's wish to end early is this rank's alone until a vote has carried it. */
bool el_job_wants_to_finish(const elastic_job *job);
void el_job_cut_short(elastic_job *job);
bool el_job_must_save_after(const elastic_job *job, uint64_t step);
/* Adds all that this rank alone knows to `ballot`, and leaves the group's in the job. */
el_status el_job_vote(elastic_job *job, el_ballot ballot, size_t peak_count, el_error *err);
el_status el_job_vote_between_tasks(elastic_job *job, el_error *err);
/* Turns EL_PEER_LOST into a closed group and EL_OK; passes any other status through. */
el_status el_job_survive(elastic_job *job, el_status status, const el_error *err);
el_status el_job_await_save(elastic_job *job, const char *what, el_error *err);

#endif
