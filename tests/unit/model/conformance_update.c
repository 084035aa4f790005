/* The part of the suite for what follows the layers: the loss, and the update. */
#include <math.h>

#include "bench.h"
#include "common/base/random.h"
#include "reference.h"
#include "support.h"

static const float *score(bench *b, const double *logits, const int32_t *labels, size_t batch,
                          size_t classes, double smoothing, float *gradient)
{
    el_error err;
    el_loss loss = {.batch = batch,
                    .classes = classes,
                    .smoothing = smoothing,
                    .logits = put(b, logits, batch * classes),
                    .labels = put_bytes(b, labels, batch * sizeof *labels),
                    .scores = put(b, NULL, EL_SCORE_COUNT),
                    .samples = put_bytes(b, keep(b, zeros(batch, sizeof(el_sample_score))),
                                         batch * sizeof(el_sample_score))};
    loss.gradient = gradient;
    assert_ok(b->ops->loss(b->lane, &loss, &err));
    return get(b, loss.scores, EL_SCORE_COUNT);
}

static void the_loss_matches_the_reference_where_a_float_exp_overflows(void **state)
{
    enum { BATCH = 5, CLASSES = 13, COUNT = BATCH * CLASSES };
    bench *b = *state;
    const int32_t labels[BATCH] = {0, 12, 7, 7, 3};
    double *logits = keep(b, random_values(1, COUNT));
    for (size_t i = 0; i < COUNT; i++)
        logits[i] = (float)(200 + 4 * logits[i]);
    const double smoothings[] = {0, 0.2};
    for (size_t i = 0; i < EL_COUNT(smoothings); i++) {
        double expected[COUNT];
        double loss = reference_loss(expected, logits, labels, BATCH, CLASSES, smoothings[i]);
        float *gradient = put(b, NULL, COUNT);
        const float *scores = score(b, logits, labels, BATCH, CLASSES, smoothings[i], gradient);
        assert_close("loss", &scores[EL_SCORE_LOSS], &loss, 1, b->subject->tolerance);
        assert_close("gradient", get(b, gradient, COUNT), expected, COUNT, b->subject->tolerance);
    }
}

static void hits_go_by_rank_and_ties_to_the_lower_class(void **state)
{
    const double logits[] = {0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 5,
                             1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    const int32_t labels[] = {5, 1, 0, 0, 4, 5};
    const float *scores = score(*state, logits, labels, 6, 6, 0, NULL);
    assert_true(scores[EL_SCORE_TOP1] == 2);
    assert_true(scores[EL_SCORE_TOP5] == 4);
}

static void a_nan_logit_makes_the_loss_a_nan(void **state)
{
    for (size_t place = 0; place < 3; place++) {
        double logits[] = {1, 2, 3};
        logits[place] = NAN;
        const int32_t label = 2;
        assert_true(isnan(score(*state, logits, &label, 1, 3, 0, NULL)[EL_SCORE_LOSS]));
    }
}

static void sgd_follows_pytorchs_rule(void **state)
{
    enum { COUNT = 77 };
    bench *b = *state;
    el_error err;
    const el_sgd cases[] = {{0.1F, 0, 0, false},
                            {0.1F, 0, 0.01F, false},
                            {0.05F, 0.9F, 0.01F, false},
                            {0.05F, 0.9F, 0.01F, true}};
    for (const el_sgd *sgd = cases; sgd < cases + EL_COUNT(cases); sgd++) {
        double *want = keep(b, random_values(0, COUNT));
        double buffer[COUNT] = {0};
        float *weights = put(b, want, COUNT);
        float *velocity = sgd->momentum > 0 ? put(b, buffer, COUNT) : NULL;
        for (uint64_t step = 1; step <= 4; step++) {
            const double *gradient = keep(b, random_values(step, COUNT));
            el_update update = {weights, velocity, NULL,   put(b, gradient, COUNT),
                                COUNT,   0.5F,     EL_SGD, .sgd = *sgd};
            assert_ok(b->ops->update(b->lane, &update, 1, &err));
            for (size_t i = 0; i < COUNT; i++) {
                double slope = gradient[i] / 2 + sgd->weight_decay * want[i];
                buffer[i] = step == 1 ? slope : sgd->momentum * buffer[i] + slope;
                want[i] -=
                    sgd->rate * (sgd->nesterov ? slope + sgd->momentum * buffer[i] : buffer[i]);
            }
        }
        assert_close("weights", get(b, weights, COUNT), want, COUNT, 3e-7);
    }
}

/* Replicas on different devices must stay equal, down to values that decay to nothing. */
static void updates_round_as_plain_c_does(void **state)
{
    enum { COUNT = 1400 };
    enum { WEIGHTS, VELOCITY, FIRST, SECOND, RUNNING, GRADIENT, ROWS };
    bench *b = *state;
    el_error err;
    const el_sgd sgd = {0.05F, 0.9F, 0.01F, true};
    const el_adamw adamw = {0.999F, 0.1F, 0.99F, 0.01F, 0.003F, 0.7F, 1e-8F};
    float want[ROWS][COUNT];
    for (size_t i = 0; i < ROWS * COUNT; i++)
        want[i / COUNT][i % COUNT] =
            (float)ldexp(2 * el_random_unit(1, i) - (i / COUNT != SECOND), -(int)(i % 140));
    float(*memory)[COUNT] = put_bytes(b, want, sizeof want);
    el_update update = {
        memory[WEIGHTS], memory[VELOCITY], memory[SECOND], memory[GRADIENT], COUNT, 0.3F,
        EL_SGD,          .sgd = sgd};
    assert_ok(b->ops->update(b->lane, &update, 1, &err));
    const el_update next[] = {
        {memory[WEIGHTS], memory[FIRST], memory[SECOND], memory[GRADIENT], COUNT, 0.3F, EL_ADAMW,
         .adamw = adamw},
        {memory[RUNNING], .gradient = memory[GRADIENT], .count = COUNT, .rule = EL_TRACK}};
    assert_ok(b->ops->update(b->lane, next, EL_COUNT(next), &err));
    for (size_t i = 0; i < COUNT; i++) {
        float gradient = 0.3F * want[GRADIENT][i];
        float weight = el_sgd_with_momentum(sgd, want[WEIGHTS][i], &want[VELOCITY][i], gradient);
        want[WEIGHTS][i] =
            el_adamw_step(adamw, weight, &want[FIRST][i], &want[SECOND][i], gradient);
        want[RUNNING][i] = el_track_statistic(want[RUNNING][i], want[GRADIENT][i]);
        for (size_t row = 0; row < GRADIENT; row++)
            assert_true(fpclassify(want[row][i]) != FP_SUBNORMAL);
    }
    assert_memory_equal(get(b, *memory, ROWS * COUNT), want, sizeof want);
}

static void squares_are_summed_in_a_fixed_order(void **state)
{
    enum { COUNT = 5 * EL_SQUARE_PARTS + 77 };
    bench *b = *state;
    el_error err;
    const double *values = keep(b, random_values(1, COUNT));
    double *want = keep(b, zeros(EL_SQUARE_PARTS, sizeof *want));
    for (size_t i = 0; i < COUNT; i++)
        want[i % EL_SQUARE_PARTS] += values[i] * values[i];
    void *parts = put(b, NULL, 2 * EL_SQUARE_PARTS);
    assert_ok(b->ops->sum_squares(b->lane, parts, put(b, values, COUNT), COUNT, &err));
    assert_memory_equal(get(b, parts, 2 * EL_SQUARE_PARTS), want, EL_SQUARE_PARTS * sizeof *want);
}

int run_loss_and_update_tests(conformance_subject subject)
{
    const struct CMUnitTest tests[] = {
        bench_test(the_loss_matches_the_reference_where_a_float_exp_overflows),
        bench_test(hits_go_by_rank_and_ties_to_the_lower_class),
        bench_test(a_nan_logit_makes_the_loss_a_nan),
        bench_test(sgd_follows_pytorchs_rule),
        bench_test(updates_round_as_plain_c_does),
        bench_test(squares_are_summed_in_a_fixed_order),
    };
    return cmocka_run_group_tests_name(subject.backend->numerics, tests, NULL, NULL);
}
