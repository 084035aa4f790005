/* The tests. The state of each is the crew. */
#ifndef EL_TESTS_SUITE_H
#define EL_TESTS_SUITE_H

#include "group.h"

typedef void crew_test(void **state);

/* calls.c */
crew_test reduce_scatter_gives_each_rank_its_sum_and_leaves_the_input;
crew_test reduce_gives_rank_0_the_sum_and_leaves_the_input;
crew_test all_gather_gives_every_rank_every_chunk;
crew_test broadcast_copies_any_size;
crew_test any_rank_can_be_the_root_between_other_calls;
crew_test ranks_that_disagree_about_the_call_are_caught;

/* queue.c */
crew_test collectives_keep_their_place_in_the_side_queue;

/* threads.c */
crew_test one_thread_begins_a_collective_while_another_computes_and_then_finishes_it;
crew_test an_abort_from_the_polling_thread_ends_a_wait_for_the_whole_gpu;

/* faults.c */
crew_test an_abort_wakes_a_blocked_rank_and_spreads;
crew_test a_rank_that_hangs_up_fails_all_the_others;
crew_test a_wait_for_a_silent_rank_ends_at_its_deadline;
crew_test survivors_recover_from_a_kill_while_they_build;
crew_test survivors_recover_from_a_kill_while_all_build;
crew_test survivors_recover_from_a_kill_in_a_collective;
crew_test survivors_recover_from_a_kill_of_rank_0_in_a_reduce;
crew_test an_abort_frees_the_peers_of_a_frozen_rank;

/* cycles.c */
enum { EXIT_INCOMPLETE = 78 };

typedef struct {
    int64_t count;
    double seconds; /* no cycle starts after this long */
    bool leak;
} cycles_plan;

/* Gives the exit code. */
int run_cycles(test_crew *crew, cycles_plan plan);

#endif
