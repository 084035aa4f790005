#include "support.h"

#include <math.h>

#include "trainer/job/schedule.h"

enum { STEPS_PER_EPOCH = 5 };

static el_job_file job_with(const char *name, const char *per, uint64_t length, uint64_t epochs)
{
    return (el_job_file){.optimizer.lr = 0.1,
                         .schedule = {.name = name, .per = per, .epochs = length},
                         .epochs = epochs};
}

static void assert_rate(const el_job_file *job, uint64_t epoch, uint64_t step, double expected)
{
    assert_true(fabs(el_schedule_rate(job, epoch, step, STEPS_PER_EPOCH) - expected) < 1e-12);
}

static void a_constant_rate_stays(void **state)
{
    (void)state;
    el_job_file job = job_with("constant", "step", 0, 3);
    assert_rate(&job, 1, 1, 0.1);
    assert_rate(&job, 3, STEPS_PER_EPOCH, 0.1);
}

static void a_cosine_per_epoch_moves_only_between_epochs(void **state)
{
    (void)state;
    el_job_file job = job_with("cosine", "epoch", 0, 3);
    const double rates[] = {0.1, 0.075, 0.025};
    for (size_t i = 0; i < EL_COUNT(rates); i++) {
        assert_rate(&job, i + 1, 1, rates[i]);
        assert_rate(&job, i + 1, STEPS_PER_EPOCH, rates[i]);
    }
}

/* PyTorch computes each rate from the one before. */
static void a_cosine_per_step_follows_pytorchs_recurrence(void **state)
{
    (void)state;
    el_job_file job = job_with("cosine", "step", 0, 4);
    const uint64_t steps = 4 * STEPS_PER_EPOCH;
    double turn = M_PI / (double)steps;
    double rate = 0.1;
    for (uint64_t done = 0; done < steps; done++) {
        assert_rate(&job, done / STEPS_PER_EPOCH + 1, done % STEPS_PER_EPOCH + 1, rate);
        rate *= (1 + cos(turn * (double)(done + 1))) / (1 + cos(turn * (double)done));
    }
}

static void a_length_of_its_own_overrides_the_jobs(void **state)
{
    (void)state;
    el_job_file job = job_with("cosine", "epoch", 2, 100);
    assert_rate(&job, 2, 1, 0.05);
    assert_rate(&job, 3, 1, 0);
    assert_rate(&job, 4, 1, 0.05);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_constant_rate_stays),
        cmocka_unit_test(a_cosine_per_epoch_moves_only_between_epochs),
        cmocka_unit_test(a_cosine_per_step_follows_pytorchs_recurrence),
        cmocka_unit_test(a_length_of_its_own_overrides_the_jobs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
