/* The step protocol's decisions, as tables. */
#include "support.h"

#include "trainer/core/step.h"

/* Two epochs of two steps, each followed by an evaluation. */
static const el_plan plan = {
    .epochs = 2, .train_samples = 4, .test_samples = 1, .global_batch = 2, .micro_batch = 1};

#define NEW .progress = {0}
#define MIDWAY .progress = {.step = 1, .position = 2}
#define EVALUATED .progress = {.step = 2, .epoch = 1, .evaluated_step = 2}
#define LAST_STEP_NEXT .progress = {.step = 3, .epoch = 1, .position = 2, .evaluated_step = 2}
#define LAST_EVALUATION_NEXT .progress = {.step = 4, .epoch = 2, .evaluated_step = 2}
#define COMPLETE .progress = {.step = 4, .epoch = 2, .evaluated_step = 4}
#define CUT_SHORT(evaluated)                                                                       \
    .progress = {.step = 1, .position = 2, .evaluated_step = (evaluated), .cut_short = true}
#define EQUAL .replicas = EL_REPLICAS_EQUAL
#define FOLLOWED .replicas = EL_REPLICAS_EQUAL, .save_followed = true
#define LEARNING .catch_up = EL_CATCH_UP_UNDER_WAY
#define STAY .staying = true

/* clang-format off */
static const struct {
    const char *name;
    el_shared shared;
    el_ballot ballot;
    el_step_action action;
} boundaries[] = {
    {"every ballot moves the save along",
     {MIDWAY}, {STAY}, EL_STEP_SAVE_IF_DUE},
    {"a plain step needs no check of its own",
     {MIDWAY, .save_followed = true}, {STAY}, EL_STEP_BEGIN_TASK},
    {"a save that is due is checked first",
     {MIDWAY}, {STAY, .save.due = true}, EL_STEP_CHECK_REPLICAS},
    {"and then begun",
     {MIDWAY, EQUAL}, {STAY, .save.due = true}, EL_STEP_SAVE_IF_DUE},
    {"a save under way holds nobody up",
     {MIDWAY, FOLLOWED}, {STAY, .save.working = true}, EL_STEP_BEGIN_TASK},
    {"a repair comes before the end",
     {COMPLETE, .replicas = EL_REPLICAS_DIFFER}, {STAY}, EL_STEP_REPAIR},
    {"and before a stop",
     {MIDWAY, .replicas = EL_REPLICAS_DIFFER}, {.stopping = true}, EL_STEP_REPAIR},

    {"a plain step goes on beside a learner",
     {MIDWAY, LEARNING, .save_followed = true}, {STAY}, EL_STEP_BEGIN_TASK},
    {"and so does a save that had begun",
     {MIDWAY, LEARNING}, {STAY, .save.working = true}, EL_STEP_SAVE_IF_DUE},
    {"a second joiner waits for the first",
     {MIDWAY, LEARNING, FOLLOWED}, {STAY, .superseded = true}, EL_STEP_BEGIN_TASK},
    {"a new save needs every rank's state",
     {MIDWAY, LEARNING}, {STAY, .save.due = true}, EL_STEP_END_CATCH_UP},
    {"so does an evaluation",
     {LAST_EVALUATION_NEXT, LEARNING, FOLLOWED}, {STAY}, EL_STEP_END_CATCH_UP},
    {"and a repair",
     {MIDWAY, LEARNING, .replicas = EL_REPLICAS_DIFFER}, {STAY}, EL_STEP_END_CATCH_UP},
    {"a leaver first sends its share",
     {MIDWAY, LEARNING}, {STAY, .leaving = true}, EL_STEP_END_CATCH_UP},
    {"and even one that fails waits until the learner is level",
     {MIDWAY, .catch_up = EL_CATCH_UP_REPLAYING}, {STAY, .leaving = true, .failing = true},
     EL_STEP_CHECK_REPLICAS},
    {"a catch-up that has had its steps ends",
     {MIDWAY, .catch_up = EL_CATCH_UP_TO_END}, {STAY}, EL_STEP_END_CATCH_UP},

    {"the last step is evaluated",
     {LAST_EVALUATION_NEXT, FOLLOWED}, {STAY}, EL_STEP_BEGIN_TASK},
    {"a complete job finishes",
     {COMPLETE, EQUAL}, {STAY}, EL_STEP_FINISH},
    {"even if all were to leave",
     {COMPLETE, EQUAL}, {.leaving = true}, EL_STEP_FINISH},
    {"a job that was cut short is evaluated",
     {CUT_SHORT(0), FOLLOWED}, {STAY}, EL_STEP_BEGIN_TASK},
    {"and then finishes",
     {CUT_SHORT(1), EQUAL}, {STAY}, EL_STEP_FINISH},

    {"the last ranks save before they leave",
     {MIDWAY, EQUAL}, {.leaving = true}, EL_STEP_STOP},
    {"one rank's word stops them all",
     {MIDWAY, EQUAL}, {STAY, .leaving = true, .stopping = true}, EL_STEP_STOP},
    {"a save that is due begins before a rank leaves",
     {MIDWAY, EQUAL}, {STAY, .leaving = true, .save.due = true}, EL_STEP_SAVE_IF_DUE},
    {"a rank that leaves others behind waits for no save",
     {MIDWAY, FOLLOWED}, {STAY, .leaving = true, .save.working = true}, EL_STEP_HAND_OVER},
    {"a new generation comes before NCCL",
     {MIDWAY, FOLLOWED}, {STAY, .superseded = true, .retry_nccl = true}, EL_STEP_HAND_OVER},
    {"NCCL is tried again",
     {MIDWAY, FOLLOWED}, {STAY, .retry_nccl = true}, EL_STEP_RETRY_NCCL},

    {"a rank that leaves is heard once more, as it may want to finish",
     {MIDWAY}, {STAY, .leaving = true}, EL_STEP_CHECK_REPLICAS},

    {"ranks agree on whether the weights are the best before any goes on",
     {EVALUATED, .keeps_best = true}, {STAY}, EL_STEP_CHECK_REPLICAS},
    {"which costs nothing after a step",
     {MIDWAY, .keeps_best = true}, {STAY}, EL_STEP_SAVE_IF_DUE},
    {"no step overwrites the best weights",
     {MIDWAY, FOLLOWED, .held_for_save = true}, {STAY}, EL_STEP_AWAIT_SAVE},
    {"but members come and go meanwhile",
     {MIDWAY, FOLLOWED, .held_for_save = true}, {STAY, .superseded = true}, EL_STEP_HAND_OVER},

    {"too few nodes save",
     {MIDWAY, EQUAL, .below_minimum = true}, {STAY}, EL_STEP_SAVE_ONCE},
    {"and wait",
     {MIDWAY, FOLLOWED, .below_minimum = true}, {STAY}, EL_STEP_AWAIT_NODES},
    {"they do not begin a job",
     {NEW, FOLLOWED, .below_minimum = true}, {STAY}, EL_STEP_AWAIT_NODES},
    {"but they take its last step",
     {LAST_STEP_NEXT, FOLLOWED, .below_minimum = true}, {STAY}, EL_STEP_BEGIN_TASK},
};
/* clang-format on */

static void each_boundary_leads_to_its_action(void **state)
{
    (void)state;
    for (size_t i = 0; i < EL_COUNT(boundaries); i++) {
        el_shared shared = boundaries[i].shared;
        shared.plan = &plan;
        el_step_action action = el_step_next(&shared, &boundaries[i].ballot);
        if (action != boundaries[i].action) fail_msg("%s: got %d", boundaries[i].name, action);
    }
}

static bool starts_save(el_step_action action, const el_shared *shared, const el_ballot *ballot)
{
    return action == EL_STEP_FINISH || action == EL_STEP_STOP || action == EL_STEP_SAVE_ONCE ||
           (action == EL_STEP_SAVE_IF_DUE &&
            (ballot->save.due || ballot->save.owed || shared->held_for_save));
}

static void only_replicas_that_were_found_equal_are_saved(void **state)
{
    (void)state;
    static const el_shared places[] = {{NEW}, {MIDWAY}, {LAST_STEP_NEXT}, {COMPLETE}};
    size_t saves = 0;
    for (size_t i = 0; i < 3 * EL_COUNT(places); i++) {
        for (unsigned bits = 0; bits < 4 << 9; bits++) {
            const el_shared shared = {.plan = &plan,
                                      .progress = places[i / 3].progress,
                                      .replicas = (el_replicas)(i % 3),
                                      .catch_up = (el_catch_up_stage)(bits >> 9),
                                      .below_minimum = bits & 1,
                                      .held_for_save = bits & 2,
                                      .save_followed = bits & 4};
            const el_ballot ballot = {.staying = bits & 8,
                                      .leaving = bits & 16,
                                      .stopping = bits & 32,
                                      .superseded = bits & 64,
                                      .save = {.due = bits & 128, .owed = bits & 256}};
            if (!starts_save(el_step_next(&shared, &ballot), &shared, &ballot)) continue;
            assert_int_equal(shared.replicas, EL_REPLICAS_EQUAL);
            assert_true(shared.catch_up == EL_CATCH_UP_NONE ||
                        shared.catch_up == EL_CATCH_UP_REPLAYING);
            saves++;
        }
    }
    assert_true(saves > 0);
}

static void each_vote_on_a_task_has_its_outcome(void **state)
{
    (void)state;
    static const struct {
        bool equal, unfinished, retracted, finishing, cut_short;
        el_task_outcome outcome;
    } votes[] = {
        {.equal = true, .outcome = EL_TASK_WHOLE},
        {.equal = true, .unfinished = true, .outcome = EL_TASK_PARTIAL},
        {.equal = true, .finishing = true, .outcome = EL_TASK_VOID},
        {.equal = true, .finishing = true, .unfinished = true, .outcome = EL_TASK_VOID},
        {.equal = true, .finishing = true, .cut_short = true, .outcome = EL_TASK_WHOLE},
        {.equal = true, .retracted = true, .unfinished = true, .outcome = EL_TASK_RETRACTED},
        {.outcome = EL_TASK_SPOILT},
        {.finishing = true, .unfinished = true, .outcome = EL_TASK_SPOILT},
    };
    for (size_t i = 0; i < EL_COUNT(votes); i++) {
        el_ballot ballot = {.unfinished = votes[i].unfinished,
                            .retracted = votes[i].retracted,
                            .finishing = votes[i].finishing,
                            .checksum = el_comparison_of(7)};
        ballot.checksum.value += !votes[i].equal;
        const el_progress progress = {.cut_short = votes[i].cut_short};
        assert_int_equal(el_step_judge_task(&progress, &ballot), votes[i].outcome);
    }
}

static void a_catch_up_is_as_short_as_the_links_allow(void **state)
{
    (void)state;
    const el_catch_up_terms terms = {.most_steps = 3, .step_us = 1000};
    assert_int_equal(el_catch_up_count_steps(terms, 100, 100), 0);
    assert_int_equal(el_catch_up_count_steps(terms, 101, 100), 1);
    assert_int_equal(el_catch_up_count_steps(terms, 400, 100), 2);
    assert_int_equal(el_catch_up_count_steps(terms, 1000000, 100), 3);
    assert_int_equal(el_catch_up_count_steps((el_catch_up_terms){.most_steps = 3}, 400, 100), 0);
}

static void each_word_of_a_ballot_is_a_field_of_its_own(void **state)
{
    (void)state;
    for (size_t set = 0; set < EL_BALLOT_WORDS; set++) {
        uint64_t words[EL_BALLOT_WORDS] = {0};
        uint64_t again[EL_BALLOT_WORDS];
        words[set] = 1;
        el_ballot ballot = el_ballot_decode(words);
        el_ballot_encode(&ballot, again);
        assert_memory_equal(words, again, sizeof words);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_boundary_leads_to_its_action),
        cmocka_unit_test(only_replicas_that_were_found_equal_are_saved),
        cmocka_unit_test(each_vote_on_a_task_has_its_outcome),
        cmocka_unit_test(a_catch_up_is_as_short_as_the_links_allow),
        cmocka_unit_test(each_word_of_a_ballot_is_a_field_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
