#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/text.h"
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

static el_plan ordered_by(el_plan plan, elastic_config config)
{
    el_error err;
    config.train_samples = plan.train_samples;
    assert_ok(el_sample_order_init(&plan.order, &config, &err));
    return plan;
}

static void by_length_each_sample_counts_once_however_the_sizes_divide(void **unused)
{
    (void)unused;
    const uint64_t sizes[] = {1, 2, 3, 31, 32, 97, SAMPLE_LIMIT};
    uint32_t lengths[SAMPLE_LIMIT];
    for (size_t i = 0; i < SAMPLE_LIMIT; i++)
        lengths[i] = (uint32_t)(el_random(1, i) % 50);
    for (size_t samples = 0; samples < EL_COUNT(sizes); samples++)
        for (size_t global = 0; global < EL_COUNT(sizes); global++) {
            el_plan plan = usual;
            plan.train_samples = sizes[samples];
            plan.global_batch = sizes[global];
            plan = ordered_by(plan, (elastic_config){.sample_lengths = lengths});
            check_epochs(&plan, plan.train_samples);
            el_sample_order_deinit(&plan.order);
        }
}

static void by_length_steps_are_even_and_not_only_the_longest_are_dropped(void **unused)
{
    (void)unused;
    enum { BATCH = 12, KEPT = SAMPLE_LIMIT - SAMPLE_LIMIT % BATCH };
    uint32_t lengths[SAMPLE_LIMIT];
    for (size_t i = 0; i < SAMPLE_LIMIT; i++)
        lengths[i] = (uint32_t)el_random_permute(2, SAMPLE_LIMIT, i);
    el_plan plan = usual;
    plan.global_batch = BATCH;
    plan.drop_last = true;
    plan.epochs = 4;
    plan = ordered_by(plan, (elastic_config){.sample_lengths = lengths});
    size_t times[SAMPLE_LIMIT] = {0};
    size_t rises = 0;
    for (el_progress progress = {0}; !el_plan_complete(&plan, &progress);) {
        uint64_t order[SAMPLE_LIMIT] = {0};
        assert_int_equal(run_epoch(&plan, &progress, order), KEPT);
        for (size_t i = 0; i < KEPT; i++) {
            int64_t first = lengths[order[i - i % BATCH]];
            assert_true(llabs(lengths[order[i]] - first) < 2LL * 4 * BATCH);
            rises += i % BATCH == 0 && i > 0 && first > lengths[order[i - BATCH]];
            times[order[i]]++;
        }
    }
    assert_in_range(rises, 130, 200); /* of 328: the steps come in no order */
    uint32_t shortest_dropped = UINT32_MAX;
    for (size_t i = 0; i < SAMPLE_LIMIT; i++)
        if (times[i] < plan.epochs) shortest_dropped = EL_MIN(shortest_dropped, lengths[i]);
    assert_true(shortest_dropped < SAMPLE_LIMIT - 2 * 4 * BATCH);
    el_sample_order_deinit(&plan.order);
}

static void by_weight_samples_are_drawn_in_proportion_and_never_at_zero(void **unused)
{
    (void)unused;
    const double shares[] = {0, 1e-300, 3e-300, 6e-300, 0};
    double weights[SAMPLE_LIMIT];
    for (size_t i = 0; i < SAMPLE_LIMIT; i++)
        weights[i] = shares[i % 5];
    el_plan plan = ordered_by(usual, (elastic_config){.sample_weights = weights});
    plan.epochs = 10;
    size_t times[5] = {0};
    for (el_progress progress = {0}; !el_plan_complete(&plan, &progress);) {
        uint64_t order[SAMPLE_LIMIT] = {0};
        assert_int_equal(run_epoch(&plan, &progress, order), SAMPLE_LIMIT);
        for (size_t i = 0; i < SAMPLE_LIMIT; i++)
            times[order[i] % 5]++;
    }
    assert_int_equal(times[0] + times[4], 0);
    assert_in_range(times[1], 900, 1100);
    assert_in_range(times[2], 2850, 3150);
    el_sample_order_deinit(&plan.order);
}

static void max_steps_ends_the_job_within_an_epoch_and_each_turn_is_evaluated_once(void **unused)
{
    (void)unused;
    el_plan plan = usual;
    plan.test_samples = 5;
    plan.epochs = plan.max_steps = 25;
    plan.evaluate_every_steps = 10;
    char evaluated[64] = "";
    el_progress progress = {0};
    while (!el_plan_complete(&plan, &progress)) {
        assert_int_equal(progress.step + el_plan_steps_left(&plan, &progress), 25);
        el_batch batch = el_plan_next_batch(&plan, &progress);
        if (!batch.training) el_append(evaluated, sizeof evaluated, " %d", (int)progress.step);
        progress = el_plan_advance(&plan, progress, &batch);
    }
    assert_string_equal(evaluated, " 10 11 20 22 25");
    plan.epochs = plan.max_steps = UINT32_MAX;
    plan.train_samples = UINT64_C(96) << 32;
    assert_int_equal(el_plan_steps_left(&plan, &progress), UINT32_MAX - 25);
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
        cmocka_unit_test(by_length_each_sample_counts_once_however_the_sizes_divide),
        cmocka_unit_test(by_length_steps_are_even_and_not_only_the_longest_are_dropped),
        cmocka_unit_test(by_weight_samples_are_drawn_in_proportion_and_never_at_zero),
        cmocka_unit_test(max_steps_ends_the_job_within_an_epoch_and_each_turn_is_evaluated_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
