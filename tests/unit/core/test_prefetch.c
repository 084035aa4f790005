#include "support.h"

#include "trainer/core/sum/prefetch.h"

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

static void begin(const el_prefetch *now, el_batch *batch, el_assignment *assignment,
                  const uint64_t *costs)
{
    *batch = el_plan_next_batch(&plan, &now->progress);
    el_assignment_reset(assignment, batch->micro_count);
    el_assignment_deal(assignment, now->rank, now->world, costs, NULL);
}

/* Foresees all at the start, and compares that with what is dealt in the next `tasks` tasks. */
static void check(size_t rank, size_t world, const uint64_t *costs, size_t tasks)
{
    el_error err;
    el_batch batch;
    el_assignment assignment = {0};
    el_prefetch now = {.plan = &plan,
                       .batch = &batch,
                       .assignment = &assignment,
                       .dealt_whole = true,
                       .rank = rank,
                       .world = world};
    assert_ok(el_assignment_init(&assignment, MOST, &err));
    begin(&now, &batch, &assignment, costs);
    guess guesses[MOST];
    size_t count = 0;
    while (el_prefetch_guess(&now, count, &guesses[count].what, guesses[count].samples))
        assert_true(++count < MOST);

    size_t taken = 0;
    for (; tasks > 0 && !el_plan_complete(&plan, &now.progress); tasks--) {
        begin(&now, &batch, &assignment, costs);
        for (size_t index; el_assignment_take(&assignment, &index); taken++) {
            assert_true(taken < count);
            elastic_micro micro = el_plan_micro(&plan, &batch, index);
            assert_memory_equal(&guesses[taken].what.micro, &micro, sizeof micro);
            assert_int_equal(guesses[taken].what.kind == ELASTIC_TRAIN, batch.training);
            for (size_t i = 0; i < micro.samples; i++)
                assert_int_equal(guesses[taken].samples[i],
                                 el_plan_sample(&plan, &batch, micro.first + i));
        }
        now.progress = el_plan_advance(&plan, now.progress, &batch);
    }
    if (tasks > 0) assert_int_equal(taken, count);
    el_assignment_deinit(&assignment);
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
