/* What a rank can be told to do. Those jobs that use the communicator end in a vote, so a rank that
 * has finished stays until all have. */
#ifndef EL_TESTS_JOBS_H
#define EL_TESTS_JOBS_H

#include "rank.h"

rank_job job_connect;
rank_job job_build;
/* Gives the rank its buffers for the call. */
rank_job job_prepare;
/* Makes that call, and checks the result. */
rank_job job_call;
/* Its first and last parts. The last votes, and then checks. */
el_status start_call(const test_rank *rank, el_error *err);
rank_job check_call;
/* Checks what a failed sum must have left alone. */
rank_job job_check_memory;
/* Keeps the communicator, so the peers have only the closed links to go by. */
rank_job job_hang_up;
rank_job job_leave;

#endif
