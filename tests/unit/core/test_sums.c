#include <float.h>
#include <math.h>

#include "ranks.h"
#include "trainer/comm/tree.h"
#include "trainer/core/group/overlap.h"
#include "trainer/core/sum/grids.h"

/* The weights are large enough to be narrow. */
enum { WEIGHT, EMPTY, BIAS, OTHER_WEIGHT, HITS, TENSORS, MICRO_COUNT = 7 };
enum { WEIGHTS = 16411, BIAS_AT = WEIGHTS, OTHER_AT = BIAS_AT + 5, HITS_AT = OTHER_AT + WEIGHTS };
enum { VALUES = HITS_AT + 1 };

static const elastic_sum specs[TENSORS] = {{"weight", WEIGHTS, ELASTIC_MEAN},
                                           {"empty", 0, ELASTIC_MEAN},
                                           {"bias", 5, ELASTIC_MEAN},
                                           {"other weight", WEIGHTS, ELASTIC_MEAN},
                                           {"hits", 1, ELASTIC_TOTAL}};

/* The last micro-batch has taken in a remainder, so it is the heaviest. */
static const el_batch batch = {
    .training = true, .samples = 227, .micro_batch = 32, .micro_count = MICRO_COUNT};

typedef struct {
    float of[MICRO_COUNT][VALUES];
} addends;

static double size_at(size_t index, double weight_size, double bias_size)
{
    return index < BIAS_AT ? weight_size : index < OTHER_AT ? bias_size : 1;
}

/* Some values are the same in all micro-batches, so their sums are as large as can be. */
static void draw(addends *a, double weight_size, double bias_size)
{
    for (size_t micro = 0; micro < MICRO_COUNT; micro++) {
        for (size_t i = 0; i < HITS_AT; i++)
            a->of[micro][i] = (float)((2 * el_random_unit(i % 3 ? micro : 0, i) - 1) *
                                      size_at(i, weight_size, bias_size));
        a->of[micro][HITS_AT] = (float)(20 + micro);
    }
}

static void open_sums(el_sums *sums)
{
    el_error err;
    assert_ok(el_sums_init(sums, &el_host_device, specs, TENSORS, NULL, &err));
}

static void add_micro_batch(el_sums *sums, const addends *a, size_t micro)
{
    uint64_t samples = el_batch_micro_samples(&batch, micro);
    for (size_t i = 0; i < TENSORS; i++)
        el_sums_add(sums, i, &batch, (el_share){samples, (double)samples},
                    a->of[micro] + sums->items[i].offset, &(el_additions){.device = sums->device});
}

static void sum_alone(el_sums *sums, const addends *a, uint64_t peaks[TENSORS])
{
    el_error err;
    el_sums_clear(sums);
    for (size_t micro = 0; micro < MICRO_COUNT; micro++)
        add_micro_batch(sums, a, micro);
    assert_ok(el_sums_read_peaks(sums, &batch, peaks, &err));
    el_sums_finish_alone(sums, &batch);
}

/* Commits it, if it stands. */
static bool attempt(el_sums *sums, const addends *a)
{
    el_error err;
    uint64_t peaks[TENSORS];
    sum_alone(sums, a, peaks);
    assert_null(el_sums_find_diverged(sums, peaks));
    if (!el_grids_judge(sums, &batch, peaks)) return false;
    assert_ok(el_grids_commit(sums, &batch, peaks, 1, &err));
    return true;
}

/* Results may be off by their rounding to float, and by a little of the tensor's size. */
static void assert_accurate(const el_sums *sums, const addends *a, double weight_size,
                            double bias_size, double little)
{
    for (size_t i = 0; i < OTHER_AT; i++) {
        double exact = 0;
        for (size_t micro = 0; micro < MICRO_COUNT; micro++)
            exact += (double)a->of[micro][i] * (double)el_batch_micro_samples(&batch, micro);
        exact /= (double)batch.samples;
        double rounding = size_at(i, weight_size, bias_size) * (i < BIAS_AT ? little : 0x1p-32);
        double allowed = fabs(exact) * 0x1p-24 + rounding + FLT_TRUE_MIN;
        if (!(fabs(sums->results[i] - exact) <= allowed))
            fail_msg("value %zu is %.9g and not %.9g", i, sums->results[i], exact);
    }
    assert_true(sums->results[HITS_AT] == 20 + 21 + 22 + 23 + 24 + 25 + 26);
}

static void copy_grids(el_sums *to, const el_sums *from)
{
    json_t *grids = el_grids_to_json(from);
    assert_non_null(grids);
    el_grids_set(to, grids);
    json_decref(grids);
}

typedef struct {
    const addends *addends;
    uint64_t seed; /* of who adds which micro-batch, in which order, and how they are exchanged */
    el_sums sums[RANK_LIMIT];
    bool resent[RANK_LIMIT];
} step;

static bool is_ours(const step *s, const test_rank *rank, size_t micro)
{
    return el_random(s->seed, micro) % rank->generation->world == rank->index;
}

static void add_share(const step *s, const test_rank *rank, el_sums *sums, el_arrivals *arrivals)
{
    for (size_t i = 0; i < MICRO_COUNT; i++) {
        size_t micro = el_random_permute(s->seed, MICRO_COUNT, i);
        if (!is_ours(s, rank, micro)) continue;
        add_micro_batch(sums, s->addends, micro);
        for (size_t sum = 0; arrivals && sum < TENSORS; sum++)
            el_arrivals_note_add(arrivals, sum);
    }
}

/* As a task does it, with the exchange's thread at work from the start. */
static el_status add_and_exchange(test_rank *rank, step *s, const el_round *round,
                                  el_exchange *exchange, el_arrivals *arrivals, el_overlap *overlap)
{
    el_error *err = &rank->err;
    size_t share = 0;
    for (size_t micro = 0; micro < MICRO_COUNT; micro++)
        share += is_ours(s, rank, micro);
    for (size_t i = 0; i < TENSORS; i++)
        arrivals->turns[i] = el_random(s->seed, i) % 3;
    el_arrivals_order_sums(arrivals);
    el_arrivals_open(arrivals, share);
    el_grids_choose_widths(round->sums);
    el_exchange_begin(exchange, round);
    el_overlap_start(overlap, exchange, arrivals);
    add_share(s, rank, round->sums, arrivals);
    uint64_t peaks[TENSORS];
    el_status status = el_sums_read_peaks(round->sums, &batch, peaks, err);
    el_arrivals_close(arrivals);
    if (status == EL_OK)
        status = el_tree_reduce(&rank->links, EL_TREE_MAX, peaks, TENSORS, &rank->wait, err);
    EL_ASSERT(el_overlap_stop(overlap, err) == EL_OK);
    EL_TRY(status);
    EL_TRY(el_exchange_finish(exchange, &rank->wait, err));
    s->resent[rank->index] = el_grids_choose_overflowed(round->sums, &batch, peaks);
    if (!s->resent[rank->index]) return EL_OK;
    el_exchange_begin(exchange, round);
    return el_exchange_finish(exchange, &rank->wait, err);
}

/* The buckets begin and end within tensors, and do not divide among the ranks. */
static el_status sum_over_ranks(test_rank *rank, void *data)
{
    static const atomic_bool never;
    step *s = data;
    el_round round = {.links = &rank->links,
                      .bucket_bytes = s->seed == 0 ? EL_BUCKET_LIMIT_BYTES
                                                   : 3000 + el_random(s->seed, 0) % 30000,
                      .by_server = s->seed % 2,
                      .sums = &s->sums[rank->index],
                      .batch = &batch};
    el_exchange exchange = {0};
    el_arrivals arrivals = {0};
    el_overlap overlap = {0};
    el_error *err = &rank->err;
    size_t chunk_bytes = el_exchange_chunk_bytes(VALUES, round.bucket_bytes, rank->links.world);
    EL_TRY(el_comm_create_tcp(&rank->links, chunk_bytes, &rank->wait, &round.comm, err));
    el_status status = el_exchange_init(&exchange, &el_host_device, VALUES, round.by_server, err);
    if (status == EL_OK) status = el_arrivals_init(&arrivals, round.sums, err);
    if (status == EL_OK) status = el_overlap_init(&overlap, &never, err);
    if (status == EL_OK) status = add_and_exchange(rank, s, &round, &exchange, &arrivals, &overlap);
    round.comm->ops->abort(round.comm);
    el_overlap_deinit(&overlap);
    el_arrivals_deinit(&arrivals);
    el_exchange_deinit(&exchange);
    return status;
}

static void check_split(const el_sums *reference, const addends *a, size_t world, uint64_t seed,
                        bool resent)
{
    test_group *group = group_connect(world);
    step s = {.addends = a, .seed = seed};
    for (size_t i = 0; i < world; i++) {
        open_sums(&s.sums[i]);
        copy_grids(&s.sums[i], reference);
    }
    group_run(group, sum_over_ranks, &s);
    for (size_t i = 0; i < world; i++) {
        assert_memory_equal(s.sums[i].results, reference->results, VALUES * sizeof(float));
        assert_int_equal(s.resent[i], resent);
        el_sums_deinit(&s.sums[i]);
    }
    group_destroy(group);
}

static void any_order_and_any_split_over_ranks_give_the_same_bits(void **unused)
{
    (void)unused;
    /* Wide with no history, narrow, and narrow with an overflow. */
    static const struct {
        double weight_size;
        bool narrow, resent;
    } steps[] = {{0.01, false, false}, {0.01, true, false}, {1, true, true}};
    static addends a;
    el_sums reference;
    open_sums(&reference);
    for (size_t i = 0; i < EL_COUNT(steps); i++) {
        uint64_t peaks[TENSORS];
        draw(&a, steps[i].weight_size, 3);
        sum_alone(&reference, &a, peaks);
        assert_int_equal(reference.items[WEIGHT].grid.narrow, steps[i].narrow);
        assert_accurate(&reference, &a, steps[i].weight_size, 3, 0x1p-24);
        for (size_t world = 2; world <= RANK_LIMIT; world++)
            for (uint64_t seed = 0; seed < 4; seed++)
                check_split(&reference, &a, world, seed, steps[i].resent);
        assert_true(attempt(&reference, &a));
    }
    el_sums_deinit(&reference);
}

static el_status add_to_first_sums(test_rank *rank, void *data)
{
    step *s = data;
    add_share(s, rank, &s->sums[0], NULL);
    return EL_OK;
}

static void threads_that_add_side_by_side_give_the_same_bits(void **unused)
{
    (void)unused;
    static addends a;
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
        el_sums_finish_alone(&s.sums[0], &batch);
        assert_memory_equal(s.sums[0].results, reference.results, VALUES * sizeof(float));
    }
    group_destroy(threads);
    el_sums_deinit(&s.sums[0]);
    el_sums_deinit(&reference);
}

static void the_result_is_the_double_precision_mean_rounded_to_float(void **unused)
{
    (void)unused;
    static addends a;
    draw(&a, 1, 200);
    el_sums sums;
    open_sums(&sums);
    assert_true(attempt(&sums, &a));
    assert_accurate(&sums, &a, 1, 200, 0x1p-40);
    el_sums_deinit(&sums);
}

static void a_jump_in_size_either_way_costs_one_retry(void **unused)
{
    (void)unused;
    const double sizes[] = {1e9, 1e-9, FLT_MAX, 1e-42, 1};
    el_sums sums;
    open_sums(&sums);
    for (size_t i = 0; i < EL_COUNT(sizes); i++) {
        static addends a;
        draw(&a, sizes[i], 1);
        uint64_t committed = el_grids_hash(&sums, false);
        assert_false(attempt(&sums, &a));
        assert_int_equal(el_grids_hash(&sums, false), committed);
        assert_true(attempt(&sums, &a));
        assert_accurate(&sums, &a, sizes[i], 1, 0x1p-32);
    }
    el_sums_deinit(&sums);
}

static void grids_follow_a_steady_change_without_a_retry(void **unused)
{
    (void)unused;
    for (int sign = -1; sign <= 1; sign += 2) {
        el_sums sums;
        open_sums(&sums);
        for (int exponent = 0; exponent < 120; exponent += 2) {
            static addends a;
            draw(&a, ldexp(1, sign * exponent), ldexp(1, -sign * exponent));
            assert_true(attempt(&sums, &a));
        }
        el_sums_deinit(&sums);
    }
}

/* The largest peak that passes the test, which the grid's envelope does. */
static float find_largest(bool (*test)(el_grid, el_grid_load, uint64_t), el_grid grid,
                          el_grid_load load)
{
    uint32_t passes = 0x3f000000;
    for (uint32_t fails = EL_INFINITY_BITS; fails - passes > 1;) {
        uint32_t middle = passes + (fails - passes) / 2;
        *(test(grid, load, middle) ? &passes : &fails) = middle;
    }
    float peak;
    memcpy(&peak, &passes, sizeof peak);
    return peak;
}

static void check_largest(uint64_t micro_count, bool narrow, bool in_32_bits)
{
    el_error err;
    el_batch many = {.samples = 32 * micro_count, .micro_batch = 32, .micro_count = micro_count};
    el_sums sums;
    assert_ok(
        el_sums_init(&sums, &el_host_device, &(elastic_sum){"x", 2, ELASTIC_MEAN}, 1, NULL, &err));
    el_sum *sum = sums.items;
    sum->trial.narrow = narrow;
    float largest = find_largest(in_32_bits ? el_grid_fits_32_bits : el_grid_holds, sum->trial,
                                 el_sum_load(sum, &many));
    for (size_t micro = 0; micro < micro_count; micro++)
        el_sums_add(&sums, 0, &many, (el_share){32, 32}, (float[]){largest, -largest},
                    &(el_additions){.device = sums.device});
    uint64_t peak;
    assert_ok(el_sums_read_peaks(&sums, &many, &peak, &err));
    assert_int_equal(sum->may_have_carried, !in_32_bits);
    el_sums_finish_alone(&sums, &many);
    double grid_step = el_sum_unit(sum, &many, 32);
    assert_true(largest > 1 && fabsf(sums.results[0] - largest) <= grid_step);
    assert_true(sums.results[1] == -sums.results[0]);
    el_sums_deinit(&sums);
}

static void the_largest_values_that_fit_never_overflow_the_sum(void **unused)
{
    (void)unused;
    const uint64_t micro_counts[] = {1, 3, 2048, 2049, 65536};
    for (size_t i = 0; i < EL_COUNT(micro_counts); i++) {
        check_largest(micro_counts[i], false, false);
        check_largest(micro_counts[i], true, false);
        check_largest(micro_counts[i], true, true);
    }
}

static bool is_narrow_after(el_sums *sums, addends *a, size_t every, float factor)
{
    draw(a, 1, 1);
    for (size_t micro = 0; micro < MICRO_COUNT; micro++)
        for (size_t i = 0; i < WEIGHTS; i++)
            a->of[micro][i] *= (factor == 0) == (i % every != 0) ? factor : 1;
    assert_true(attempt(sums, a));
    assert_true(sums->items[OTHER_WEIGHT].grid.narrow && !sums->items[BIAS].grid.narrow);
    return sums->items[WEIGHT].grid.narrow;
}

static void a_tensor_with_many_small_values_or_mostly_zeros_is_wide(void **unused)
{
    (void)unused;
    static addends a;
    el_sums sums;
    open_sums(&sums);
    assert_true(is_narrow_after(&sums, &a, 2, 0));          /* only every 2nd is not 0 */
    assert_false(is_narrow_after(&sums, &a, 50, 0x1p-20F)); /* every 50th is small */
    assert_false(is_narrow_after(&sums, &a, 2, 0));         /* which is no way back */
    assert_true(is_narrow_after(&sums, &a, 1, 1));
    assert_true(is_narrow_after(&sums, &a, 2, 0));
    assert_false(is_narrow_after(&sums, &a, 10, 0));
    el_sums_deinit(&sums);
}

static void a_spike_does_not_cost_the_next_step_its_grid(void **unused)
{
    (void)unused;
    static addends a;
    el_sums sums;
    open_sums(&sums);
    const double sizes[] = {1, 1, 1000, 1};
    for (size_t i = 0; i < EL_COUNT(sizes); i++) {
        draw(&a, sizes[i], 1);
        assert_true(attempt(&sums, &a));
        assert_accurate(&sums, &a, sizes[i], 1, 0x1p-20);
    }
    el_sums_deinit(&sums);
}

static void a_tensor_of_zeros_keeps_its_grid(void **unused)
{
    (void)unused;
    static addends a;
    el_sums sums;
    open_sums(&sums);
    draw(&a, 1, 100);
    assert_true(attempt(&sums, &a));
    uint64_t before = el_grids_hash(&sums, false);
    draw(&a, 0, 0);
    assert_true(attempt(&sums, &a));
    assert_true(sums.items[WEIGHT].grid.narrow);
    assert_int_equal(el_grids_hash(&sums, false), before);
    assert_accurate(&sums, &a, 0, 0, 0);
    el_sums_deinit(&sums);
}

static void a_nan_or_an_infinity_names_its_tensor(void **unused)
{
    (void)unused;
    const float bad[] = {NAN, -NAN, INFINITY, -INFINITY};
    el_sums sums;
    open_sums(&sums);
    for (size_t i = 0; i < EL_COUNT(bad); i++) {
        static addends a;
        uint64_t peaks[TENSORS];
        draw(&a, FLT_MAX, 1);
        a.of[i][BIAS_AT + i] = bad[i];
        sum_alone(&sums, &a, peaks);
        assert_ptr_equal(el_sums_find_diverged(&sums, peaks), &sums.items[BIAS]);
        assert_string_equal(sums.items[BIAS].name, "bias");
    }
    el_sums_deinit(&sums);
}

static void only_committed_grids_are_saved_and_a_trial_can_be_forgotten(void **unused)
{
    (void)unused;
    static addends a;
    el_sums sums, copy;
    open_sums(&sums);
    open_sums(&copy);
    draw(&a, 100, 0.001);
    assert_true(attempt(&sums, &a));
    assert_false(el_grids_forget_trial(&sums));
    draw(&a, 1e20, 1);
    assert_false(attempt(&sums, &a));

    copy_grids(&copy, &sums);
    assert_int_not_equal(el_grids_hash(&copy, true), el_grids_hash(&sums, true));
    assert_true(el_grids_forget_trial(&sums));
    assert_true(copy.items[WEIGHT].grid.narrow);
    assert_int_equal(el_grids_hash(&copy, true), el_grids_hash(&sums, true));
    el_sums_deinit(&sums);
    el_sums_deinit(&copy);
}

static void stored_grids_that_make_no_sense_count_as_no_history(void **unused)
{
    (void)unused;
    el_sums sums;
    open_sums(&sums);
    json_t *grids = json_pack("{s:[I, b], s:s, s:[i, b], s:[i, b]}", "weight", (json_int_t)1 << 40,
                              true, "bias", "3", "other weight", 513, true, "hits", -7, true);
    el_grids_set(&sums, grids);
    json_decref(grids);
    for (size_t i = 0; i < TENSORS; i++) {
        assert_int_equal(sums.items[i].grid.has_history, i == HITS);
        assert_int_equal(sums.items[i].grid.envelope, i == HITS ? -7 : 0);
        assert_false(sums.items[i].grid.narrow);
    }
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
        assert_int_equal(el_sums_init(&sums, &el_host_device, pair, 2, NULL, &err), EL_INVALID);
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
        cmocka_unit_test(grids_follow_a_steady_change_without_a_retry),
        cmocka_unit_test(the_largest_values_that_fit_never_overflow_the_sum),
        cmocka_unit_test(a_tensor_of_zeros_keeps_its_grid),
        cmocka_unit_test(a_tensor_with_many_small_values_or_mostly_zeros_is_wide),
        cmocka_unit_test(a_spike_does_not_cost_the_next_step_its_grid),
        cmocka_unit_test(a_nan_or_an_infinity_names_its_tensor),
        cmocka_unit_test(only_committed_grids_are_saved_and_a_trial_can_be_forgotten),
        cmocka_unit_test(stored_grids_that_make_no_sense_count_as_no_history),
        cmocka_unit_test(a_sum_without_a_name_or_beyond_any_memory_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
