/* Made-up runs. A story has a clock, and logs events as real agents would. */
#ifndef EL_TESTS_CHAOS_STORY_H
#define EL_TESTS_CHAOS_STORY_H

#include "chaos/judge/verdict.h"
#include "support.h"

enum { TOTAL_STEPS = 100, EPOCH_STEPS = 50 };
#define STEP_SECONDS 0.1
#define assert_near(actual, expected) assert_float_equal((float)(actual), (float)(expected), 1e-3f)

typedef struct {
    el_evidence evidence; /* with a finished reference run */
    double now;
    int64_t step, generation;
    pid_t last_pid;
    el_changes changes; /* of the next generation; story_inject writes the usual one */
} story;

/* A test whose *state is a story in which nodes 0, 1 and 2 are seated and have yet to train. */
#define story_test(test) cmocka_unit_test_setup_teardown(test, story_open, story_close)
int story_open(void **state);
int story_close(void **state);

/* Logs an event now. `fields` is the inside of a JSON object, with ' in place of ". */
void story_log(story *tale, size_t node, const char *event, const char *fields, ...) EL_PRINTF(4);
void story_log_step(story *tale, size_t node, int64_t step);
void story_start_worker(story *tale, size_t node);
size_t story_start_node(story *tale);
/* A new generation of all live nodes. */
void story_seat(story *tale);
/* The seated nodes commit each step up to this one, STEP_SECONDS apart. */
void story_train_to(story *tale, int64_t step);
/* Does what the harness does, and what the victim's agent does, but seats nobody. A join ignores
 * `node`. Returns the index of the fault. */
size_t story_inject(story *tale, el_fault_kind kind, size_t node);
/* Trains to the end, after which workers and agents exit in good order. */
void story_finish(story *tale);

#endif
