#include <float.h>
#include <math.h>

#include "ranks.h"
#include "trainer/core/sum/sums.h"

enum { WEIGHT, EMPTY, BIAS, HITS, TENSORS, VALUES = 1003 + 5 + 1, MICRO_COUNT = 7 };

static const elastic_sum specs[TENSORS] = {{"weight", 1003, ELASTIC_MEAN},
                                           {"empty", 0, ELASTIC_MEAN},
                                           {"bias", 5, ELASTIC_MEAN},
                                           {"hits", 1, ELASTIC_TOTAL}};
enum { BIAS_AT = 1003, HITS_AT = 1008 };

/* The last micro-batch has taken in a remainder, so it is the heaviest. */
static const el_batch batch = {
    .training = true, .samples = 227, .micro_batch = 32, .micro_count = MICRO_COUNT};

typedef struct {
    float of[MICRO_COUNT][VALUES];
} addends;

static void draw(addends *a, double weight_size, double bias_size)
{
    for (size_t micro = 0; micro < MICRO_COUNT; micro++) {
        for (size_t i = 0; i < HITS_AT; i++)
            a->of[micro][i] = (float)((2 * el_random_unit(micro, i) - 1) *
                                      (i < BIAS_AT ? weight_size : bias_size));
        a->of[micro][HITS_AT] = (float)(20 + micro);
    }
}

static void open_sums(el_sums *sums)
{
    el_error err;
    assert_ok(el_sums_init(sums, &el_host_device, specs, TENSORS, &err));
}

static void add_micro_batch(el_sums *sums, const addends *a, size_t micro)
{
    for (size_t i = 0; i < TENSORS; i++)
        el_sums_add(sums, i, &batch, el_batch_micro_samples(&batch, micro),
                    a->of[micro] + sums->items[i].offset);
}

static void sum_alone(el_sums *sums, const addends *a, uint64_t peaks[TENSORS])
{
    el_error err;
    el_sums_clear(sums);
    for (size_t micro = 0; micro < MICRO_COUNT; micro++)
        add_micro_batch(sums, a, micro);
    assert_ok(el_sums_reduce(sums, &batch, NULL, 0, 1, NULL, &err));
    assert_ok(el_sums_read_peaks(sums, peaks, &err));
}

static bool attempt(el_sums *sums, const addends *a)
{
    uint64_t peaks[TENSORS];
    sum_alone(sums, a, peaks);
    assert_null(el_sums_find_diverged(sums, peaks));
    return el_sums_judge(sums, peaks);
}

/* Results may be off by their rounding to float, and by a little of the tensor's size. */
static void assert_accurate(const el_sums *sums, const addends *a, double weight_size,
                            double bias_size)
{
    for (size_t i = 0; i < HITS_AT; i++) {
        double exact = 0;
        for (size_t micro = 0; micro < MICRO_COUNT; micro++)
            exact += (double)a->of[micro][i] * (double)el_batch_micro_samples(&batch, micro);
        exact /= (double)batch.samples;
        double size = i < BIAS_AT ? weight_size : bias_size;
        double allowed = fabs(exact) * 0x1p-24 + size * 0x1p-32 + FLT_TRUE_MIN;
        if (!(fabs(sums->results[i] - exact) <= allowed))
            fail_msg("value %zu is %.9g and not %.9g", i, sums->results[i], exact);
    }
    assert_true(sums->results[HITS_AT] == 20 + 21 + 22 + 23 + 24 + 25 + 26);
}

typedef struct {
    const addends *addends;
    uint64_t seed; /* of who adds which micro-batch, and in which order */
    el_sums sums[RANK_LIMIT];
} step;

static void add_share(const step *s, const test_rank *rank, el_sums *sums)
{
    for (size_t i = 0; i < MICRO_COUNT; i++) {
        size_t micro = el_random_permute(s->seed, MICRO_COUNT, i);
        if (el_random(s->seed, micro) % rank->generation->world == rank->index)
            add_micro_batch(sums, s->addends, micro);
    }
}

/* Slices that begin and end within tensors, and a last one that is short. */
static void slice_at_random(el_comm *comm, const step *s)
{
    if (s->seed > 0) comm->slice = 20 + el_random(s->seed, 0) % 100;
}

static el_status reduce_over_ranks(test_rank *rank, void *data)
{
    el_sums *sums = &((step *)data)->sums[rank->index];
    size_t world = rank->generation->world;
    el_comm *comm;
    EL_TRY(el_comm_create_tcp(&rank->links, el_sums_chunk(sums, world), &rank->wait, &comm,
                              &rank->err));
    slice_at_random(comm, data);
    el_status status =
        el_sums_reduce(sums, &batch, comm, rank->index, world, &rank->wait, &rank->err);
    comm->ops->abort(comm);
    return status;
}

static el_status reduce_by_server(test_rank *rank, void *data)
{
    el_sums *sums = &((step *)data)->sums[rank->index];
    if (rank->generation->world == 1) return EL_OK;
    memset(sums->results, 0xff, VALUES * sizeof(float));
    el_comm *comm;
    EL_TRY(el_comm_create_tcp(&rank->links, 0, &rank->wait, &comm, &rank->err));
    slice_at_random(comm, data);
    el_status status =
        el_sums_reduce_by_server(sums, &batch, comm, rank->index, &rank->wait, &rank->err);
    comm->ops->abort(comm);
    return status;
}

static void check_split(const el_sums *reference, const addends *a, size_t world, uint64_t seed)
{
    test_group *group = group_connect(world);
    step s = {.addends = a, .seed = seed};
    for (size_t i = 0; i < world; i++) {
        open_sums(&s.sums[i]);
        add_share(&s, &group->ranks[i], &s.sums[i]);
    }
    /* Twice, since the accumulator has to outlive a reduction. */
    group_run(group, reduce_over_ranks, &s);
    group_run(group, reduce_over_ranks, &s);
    for (size_t i = 0; i < world; i++)
        assert_memory_equal(s.sums[i].results, reference->results, VALUES * sizeof(float));
    group_run(group, reduce_by_server, &s);
    for (size_t i = 0; i < world; i++) {
        assert_memory_equal(s.sums[i].results, reference->results, VALUES * sizeof(float));
        el_sums_deinit(&s.sums[i]);
    }
    group_destroy(group);
}

static void any_order_and_any_split_over_ranks_give_the_same_bits(void **unused)
{
    (void)unused;
    addends a;
    draw(&a, 0.01, 3);
    el_sums reference;
    open_sums(&reference);
    assert_true(attempt(&reference, &a));
    for (size_t world = 2; world <= RANK_LIMIT; world++)
        for (uint64_t seed = 0; seed < 4; seed++)
            check_split(&reference, &a, world, seed);
    el_sums_deinit(&reference);
}

static el_status add_to_first_sums(test_rank *rank, void *data)
{
    step *s = data;
    add_share(s, rank, &s->sums[0]);
    return EL_OK;
}

static void threads_that_add_side_by_side_give_the_same_bits(void **unused)
{
    (void)unused;
    addends a;
    draw(&a, 1, 1);
    el_sums reference;
    open_sums(&reference);
    assert_true(attempt(&reference, &a));
    test_group *threads = group_create(4);
    step s = {.addends = &a};
    open_sums(&s.sums[0]);
    for (s.seed = 0; s.seed < 50; s.seed++) {
        el_sums_clear(&s.sums[0]);
        group_run(threads, add_to_first_sums, &s);
        assert_memory_equal(s.sums[0].accumulator, reference.accumulator, VALUES * sizeof(int64_t));
    }
    group_destroy(threads);
    el_sums_deinit(&s.sums[0]);
    el_sums_deinit(&reference);
}

static void the_result_is_the_double_precision_mean_rounded_to_float(void **unused)
{
    (void)unused;
    addends a;
    draw(&a, 1, 500);
    el_sums sums;
    open_sums(&sums);
    assert_true(attempt(&sums, &a));
    assert_accurate(&sums, &a, 1, 500);
    el_sums_deinit(&sums);
}

static void a_jump_in_size_either_way_costs_one_retry(void **unused)
{
    (void)unused;
    const double sizes[] = {1e9, 1e-9, FLT_MAX, 1e-42, 1};
    el_sums sums;
    open_sums(&sums);
    for (size_t i = 0; i < EL_COUNT(sizes); i++) {
        addends a;
        draw(&a, sizes[i], 1);
        int committed = sums.items[WEIGHT].bound;
        assert_false(attempt(&sums, &a));
        assert_int_equal(sums.items[WEIGHT].bound, committed);
        assert_true(attempt(&sums, &a));
        assert_accurate(&sums, &a, sizes[i], 1);
    }
    el_sums_deinit(&sums);
}

static void bounds_follow_a_steady_change_without_a_retry(void **unused)
{
    (void)unused;
    el_sums sums;
    open_sums(&sums);
    for (int exponent = 0; exponent < 120; exponent += 15) {
        addends a;
        draw(&a, ldexp(1, exponent), ldexp(1, -exponent));
        assert_true(attempt(&sums, &a));
    }
    el_sums_deinit(&sums);
}

static void the_largest_values_that_fit_never_overflow_the_sum(void **unused)
{
    (void)unused;
    el_error err;
    const uint64_t micro_counts[] = {1, 2048, 2049, 65536};
    const float values[2] = {0x1.fffffep15F, -0x1.fffffep15F};
    for (size_t i = 0; i < EL_COUNT(micro_counts); i++) {
        el_batch many = {
            .samples = 32 * micro_counts[i], .micro_batch = 32, .micro_count = micro_counts[i]};
        el_sums sums;
        assert_ok(
            el_sums_init(&sums, &el_host_device, &(elastic_sum){"x", 2, ELASTIC_MEAN}, 1, &err));
        for (size_t micro = 0; micro < many.micro_count; micro++)
            el_sums_add(&sums, 0, &many, 32, values);
        uint64_t peak;
        assert_ok(el_sums_reduce(&sums, &many, NULL, 0, 1, NULL, &err));
        assert_ok(el_sums_read_peaks(&sums, &peak, &err));
        assert_true(el_sums_judge(&sums, &peak));
        assert_true(sums.results[0] == values[0] && sums.results[1] == values[1]);
        el_sums_deinit(&sums);
    }
}

static void a_tensor_of_zeros_keeps_its_bound(void **unused)
{
    (void)unused;
    addends a;
    el_sums sums;
    open_sums(&sums);
    draw(&a, 1, 1000);
    assert_true(attempt(&sums, &a));
    assert_int_equal(sums.items[BIAS].bound, 10 + 16);
    draw(&a, 4, 0);
    assert_true(attempt(&sums, &a));
    assert_int_equal(sums.items[WEIGHT].bound, 2 + 16);
    assert_int_equal(sums.items[BIAS].bound, 10 + 16);
    assert_accurate(&sums, &a, 4, 0);
    el_sums_deinit(&sums);
}

static void a_nan_or_an_infinity_names_its_tensor(void **unused)
{
    (void)unused;
    const float bad[] = {NAN, -NAN, INFINITY, -INFINITY};
    el_sums sums;
    open_sums(&sums);
    for (size_t i = 0; i < EL_COUNT(bad); i++) {
        addends a;
        uint64_t peaks[TENSORS];
        draw(&a, FLT_MAX, 1);
        a.of[i][BIAS_AT + i] = bad[i];
        sum_alone(&sums, &a, peaks);
        assert_ptr_equal(el_sums_find_diverged(&sums, peaks), &sums.items[BIAS]);
        assert_string_equal(sums.items[BIAS].name, "bias");
    }
    el_sums_deinit(&sums);
}

static void only_committed_bounds_are_saved_and_a_trial_can_be_forgotten(void **unused)
{
    (void)unused;
    addends a;
    el_sums sums, copy;
    open_sums(&sums);
    open_sums(&copy);
    draw(&a, 1000, 0.001);
    assert_true(attempt(&sums, &a));
    assert_false(el_sums_forget_trial(&sums));
    draw(&a, 1e20, 1);
    assert_false(attempt(&sums, &a));

    json_t *bounds = el_sums_bounds_to_json(&sums);
    el_sums_set_bounds(&copy, bounds);
    json_decref(bounds);
    assert_true(el_sums_forget_trial(&sums));
    assert_int_equal(copy.items[WEIGHT].bound, 10 + 16);
    for (size_t i = 0; i < TENSORS; i++)
        assert_int_equal(copy.items[i].trial_bound, sums.items[i].trial_bound);
    el_sums_deinit(&sums);
    el_sums_deinit(&copy);
}

static void stored_bounds_that_make_no_sense_give_way_to_the_initial_one(void **unused)
{
    (void)unused;
    el_sums sums;
    open_sums(&sums);
    int initial = sums.items[WEIGHT].bound;
    json_t *bounds =
        json_pack("{s:I, s:s, s:i}", "weight", (json_int_t)1 << 40, "bias", "3", "hits", -7);
    el_sums_set_bounds(&sums, bounds);
    json_decref(bounds);
    for (size_t i = 0; i < TENSORS; i++)
        assert_int_equal(sums.items[i].bound, i == HITS ? -7 : initial);
    el_sums_deinit(&sums);
}

static void a_sum_without_a_name_or_beyond_any_memory_is_refused(void **unused)
{
    (void)unused;
    const elastic_sum bad[] = {{NULL, 1, ELASTIC_MEAN}, {"huge", SIZE_MAX, ELASTIC_MEAN}};
    for (size_t i = 0; i < EL_COUNT(bad); i++) {
        el_error err;
        el_sums sums;
        const elastic_sum pair[] = {specs[WEIGHT], bad[i]};
        assert_int_equal(el_sums_init(&sums, &el_host_device, pair, 2, &err), EL_INVALID);
        assert_contains(err.message, "sum 1");
        el_sums_deinit(&sums);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_order_and_any_split_over_ranks_give_the_same_bits),
        cmocka_unit_test(threads_that_add_side_by_side_give_the_same_bits),
        cmocka_unit_test(the_result_is_the_double_precision_mean_rounded_to_float),
        cmocka_unit_test(a_jump_in_size_either_way_costs_one_retry),
        cmocka_unit_test(bounds_follow_a_steady_change_without_a_retry),
        cmocka_unit_test(the_largest_values_that_fit_never_overflow_the_sum),
        cmocka_unit_test(a_tensor_of_zeros_keeps_its_bound),
        cmocka_unit_test(a_nan_or_an_infinity_names_its_tensor),
        cmocka_unit_test(only_committed_bounds_are_saved_and_a_trial_can_be_forgotten),
        cmocka_unit_test(stored_bounds_that_make_no_sense_give_way_to_the_initial_one),
        cmocka_unit_test(a_sum_without_a_name_or_beyond_any_memory_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
