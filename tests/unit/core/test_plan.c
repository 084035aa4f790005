#include "support.h"
#include "trainer/core/sum/plan.h"

enum { SAMPLE_LIMIT = 1000 };

static const el_plan usual = {.seed = 7,
                              .epochs = 2,
                              .train_samples = SAMPLE_LIMIT,
                              .global_batch = 96,
                              .micro_batch = 32,
                              .smallest_micro_batch = 2};

/* Trains an epoch, and lists its samples as they come. Returns how many there were. */
static size_t run_epoch(const el_plan *plan, el_progress *progress, uint64_t order[SAMPLE_LIMIT])
{
    size_t count = 0;
    for (uint64_t epoch = progress->epoch; progress->epoch == epoch;) {
        el_batch batch = el_plan_next_batch(plan, progress);
        assert_true(batch.training);
        for (uint64_t micro = 0; micro < batch.micro_count; micro++) {
            uint64_t first = batch.first + micro * batch.micro_batch;
            uint64_t samples = el_batch_micro_samples(&batch, micro);
            assert_in_range(samples, 1, plan->train_samples - count);
            for (uint64_t i = 0; i < samples; i++)
                order[count++] = el_plan_sample(plan, &batch, first + i);
        }
        uint64_t left = el_plan_steps_left(plan, progress);
        *progress = el_plan_advance(plan, *progress, &batch);
        assert_int_equal(el_plan_steps_left(plan, progress), left - 1);
    }
    return count;
}

static void check_epochs(const el_plan *plan, size_t expected_samples)
{
    el_progress progress = {0};
    while (!el_plan_complete(plan, &progress)) {
        uint64_t order[SAMPLE_LIMIT] = {0};
        bool seen[SAMPLE_LIMIT] = {false};
        assert_int_equal(run_epoch(plan, &progress, order), expected_samples);
        for (size_t i = 0; i < expected_samples; i++) {
            assert_true(order[i] < plan->train_samples && !seen[order[i]]);
            seen[order[i]] = true;
        }
    }
    assert_int_equal(progress.step, plan->epochs * el_plan_steps_per_epoch(plan));
}

static void each_sample_counts_once_an_epoch_however_the_sizes_divide(void **unused)
{
    (void)unused;
    const uint64_t sizes[] = {1, 2, 31, 32, 33, 96, 97, SAMPLE_LIMIT};
    el_plan plan = usual;
    for (size_t samples = 0; samples < EL_COUNT(sizes); samples++) {
        for (size_t global = 0; global < EL_COUNT(sizes); global++) {
            for (size_t micro = 0; micro <= global; micro++) {
                plan.train_samples = sizes[samples];
                plan.global_batch = sizes[global];
                plan.micro_batch = sizes[micro];
                check_epochs(&plan, plan.train_samples);
            }
        }
    }
}

static void drop_last_leaves_out_only_a_short_last_batch(void **unused)
{
    (void)unused;
    el_plan plan = usual;
    plan.drop_last = true;
    check_epochs(&plan, 960);
    plan.global_batch = 100;
    check_epochs(&plan, 1000);
}

static size_t agreements(const uint64_t *a, const uint64_t *b)
{
    size_t count = 0;
    for (size_t i = 0; i < SAMPLE_LIMIT; i++)
        count += a[i] == b[i];
    return count;
}

static void the_order_depends_on_the_epoch_and_the_seed_but_not_on_batch_sizes(void **unused)
{
    (void)unused;
    uint64_t first[SAMPLE_LIMIT] = {0}, other[SAMPLE_LIMIT] = {0};
    el_plan plan = usual;
    el_progress progress = {0};
    run_epoch(&plan, &progress, first);
    run_epoch(&plan, &progress, other);
    assert_in_range(agreements(first, other), 0, 10);

    plan.global_batch = 50;
    plan.micro_batch = 7;
    run_epoch(&plan, &(el_progress){0}, other);
    assert_int_equal(agreements(first, other), SAMPLE_LIMIT);

    plan.seed++;
    run_epoch(&plan, &(el_progress){0}, other);
    assert_in_range(agreements(first, other), 0, 10);
}

static void a_short_remainder_stands_alone_unless_it_is_too_small(void **unused)
{
    (void)unused;
    const struct {
        uint64_t left, micro_count, last;
    } cases[] = {{96, 3, 32}, {66, 3, 2}, {65, 2, 33}, {64, 2, 32}, {33, 1, 33}, {1, 1, 1}};
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        el_progress progress = {.position = SAMPLE_LIMIT - cases[i].left};
        el_batch batch = el_plan_next_batch(&usual, &progress);
        assert_int_equal(batch.samples, cases[i].left);
        assert_int_equal(batch.micro_count, cases[i].micro_count);
        assert_int_equal(el_batch_micro_samples(&batch, batch.micro_count - 1), cases[i].last);
    }
}

static void each_epoch_is_evaluated_once_and_every_commit_raises_the_version(void **unused)
{
    (void)unused;
    el_plan plan = usual;
    plan.train_samples = 200;
    plan.test_samples = 65;
    char tasks[16] = "";
    el_progress progress = {0};
    for (size_t i = 0; i + 1 < sizeof tasks && !el_plan_complete(&plan, &progress); i++) {
        el_batch batch = el_plan_next_batch(&plan, &progress);
        tasks[i] = batch.training ? 't' : 'E';
        el_progress next = el_plan_advance(&plan, progress, &batch);
        assert_true(el_progress_version(&next) > el_progress_version(&progress));
        progress = next;
    }
    assert_string_equal(tasks, "tttEtttE");
}

static void evaluation_takes_the_whole_test_set_in_order(void **unused)
{
    (void)unused;
    el_plan plan = usual;
    plan.test_samples = 65;
    plan.drop_last = true;
    el_batch batch = el_plan_test_batch(&plan);
    assert_int_equal(batch.micro_count, 3);
    assert_int_equal(el_batch_micro_samples(&batch, 2), 1);
    for (uint64_t position = 0; position < plan.test_samples; position++)
        assert_int_equal(el_plan_sample(&plan, &batch, position), position);
}

static void an_epoch_ends_when_a_larger_batch_no_longer_fits_in_it(void **unused)
{
    (void)unused;
    el_plan plan = usual;
    plan.drop_last = true;
    const el_progress saved = {.step = 9, .position = 864};
    assert_int_equal(el_plan_settle(&plan, saved).position, 864);
    plan.global_batch = 200;
    el_progress settled = el_plan_settle(&plan, saved);
    assert_true(settled.step == 9 && settled.epoch == 1 && settled.position == 0);
}

static void no_two_micro_batches_share_a_seed(void **unused)
{
    (void)unused;
    uint64_t seeds[2 * 4 * 8];
    for (size_t i = 0; i < EL_COUNT(seeds); i++) {
        el_batch batch = {.training = i % 2, .epoch = i / 2 % 4};
        seeds[i] = el_plan_micro_seed(&usual, &batch, i / 8);
        for (size_t earlier = 0; earlier < i; earlier++)
            assert_int_not_equal(seeds[earlier], seeds[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_sample_counts_once_an_epoch_however_the_sizes_divide),
        cmocka_unit_test(drop_last_leaves_out_only_a_short_last_batch),
        cmocka_unit_test(the_order_depends_on_the_epoch_and_the_seed_but_not_on_batch_sizes),
        cmocka_unit_test(a_short_remainder_stands_alone_unless_it_is_too_small),
        cmocka_unit_test(each_epoch_is_evaluated_once_and_every_commit_raises_the_version),
        cmocka_unit_test(evaluation_takes_the_whole_test_set_in_order),
        cmocka_unit_test(an_epoch_ends_when_a_larger_batch_no_longer_fits_in_it),
        cmocka_unit_test(no_two_micro_batches_share_a_seed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
