#include "support.h"

#include "trainer/core/job.h"

enum { MICRO = 4, MOST = 200 };

static const el_plan plan = {.seed = 3,
                             .epochs = 2,
                             .train_samples = 70,
                             .test_samples = 13,
                             .global_batch = 26,
                             .micro_batch = MICRO,
                             .smallest_micro_batch = 1};

typedef struct {
    elastic_foreseen what;
    uint64_t samples[MICRO];
} guess;

static void begin(elastic_job *job, const uint64_t *costs)
{
    el_task *task = &job->task;
    task->batch = el_plan_next_batch(&plan, &job->run.progress);
    task->whole_share = true;
    el_assignment_reset(&task->share, task->batch.micro_count);
    el_assignment_deal(&task->share, job->group.links.rank, job->group.links.world, costs);
}

/* Foresees all at the start, and compares that with what is dealt in the next `tasks` tasks. */
static void check(size_t rank, size_t world, const uint64_t *costs, size_t tasks)
{
    el_error err;
    elastic_job *job = test_calloc(1, sizeof *job);
    job->plan = plan;
    job->group.links.rank = rank;
    job->group.links.world = world;
    assert_ok(el_assignment_init(&job->task.share, MOST, &err));
    begin(job, costs);
    guess guesses[MOST];
    size_t count = 0;
    while (el_foresee(job, count, &guesses[count].what, guesses[count].samples))
        assert_true(++count < MOST);

    size_t taken = 0;
    for (; tasks > 0 && !el_plan_complete(&plan, &job->run.progress); tasks--) {
        begin(job, costs);
        const el_batch *batch = &job->task.batch;
        for (size_t index; el_assignment_take(&job->task.share, &index); taken++) {
            assert_true(taken < count);
            elastic_micro micro = el_task_micro(&plan, batch, index);
            assert_memory_equal(&guesses[taken].what.micro, &micro, sizeof micro);
            assert_int_equal(guesses[taken].what.kind == ELASTIC_TRAIN, batch->training);
            for (size_t i = 0; i < micro.samples; i++)
                assert_int_equal(guesses[taken].samples[i],
                                 el_plan_sample(&plan, batch, micro.first + i));
        }
        job->run.progress = el_plan_advance(&plan, job->run.progress, batch);
    }
    if (tasks > 0) assert_int_equal(taken, count);
    el_assignment_deinit(&job->task.share);
    test_free(job);
}

static void an_undisturbed_rank_foresees_all_that_it_takes(void **state)
{
    (void)state;
    for (size_t world = 1; world <= 9; world++)
        for (size_t rank = 0; rank < world; rank++)
            check(rank, world, NULL, SIZE_MAX);
}

static void an_uneven_deal_is_foreseen_for_the_next_like_step(void **state)
{
    (void)state;
    for (size_t rank = 0; rank < 2; rank++)
        check(rank, 2, (const uint64_t[]){3, 1}, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_undisturbed_rank_foresees_all_that_it_takes),
        cmocka_unit_test(an_uneven_deal_is_foreseen_for_the_next_like_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
