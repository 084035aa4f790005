#include "support.h"

#include "common/cli/options.h"

typedef struct {
    bool fresh;
    const char *work_dir;
    el_words sets;
    int64_t threads;
    double grace;
    el_range nodes;
    el_words operands;
    bool answered;
    char line[256]; /* the words above point into this */
} parsed;

static el_status parse(const char *line, parsed *out, el_error *err)
{
    *out = (parsed){.threads = 1};
    const el_option options[] = {
        {"fresh", NULL, "", .flag = &out->fresh},
        {"work-dir", "DIR", "", .text = &out->work_dir},
        {"set", "KEY=VALUE", "", .list = &out->sets},
        {"threads", "N", "", .integer = &out->threads, .min = 1, .max = 64},
        {"grace", "S", "", .real = &out->grace, .min = 0, .max = 100},
        {"nodes", "MIN:MAX", "", .range = &out->nodes, .min = 1, .max = 8},
    };
    const el_command command = {.name = "test",
                                .options = options,
                                .option_count = EL_COUNT(options),
                                .reads_environment = true};
    char *argv[32] = {"test"};
    int argc = 1;
    char *rest = memcpy(out->line, line, strlen(line) + 1);
    while (rest && *rest)
        argv[argc++] = strsep(&rest, " ");
    return el_options_parse(&command, argc, argv, &out->operands, &out->answered, err);
}

static void options_of_every_kind_mix_with_operands(void **unused)
{
    (void)unused;
    el_error err;
    parsed got;
    assert_ok(parse("--fresh job.json --work-dir=a=b --set x=1 --threads 4 --set=y=2 --grace 0.5 "
                    "--nodes 2:8 -- --threads",
                    &got, &err));
    assert_true(got.fresh && got.grace == 0.5 && !got.answered);
    assert_string_equal(got.work_dir, "a=b");
    assert_int_equal(got.threads, 4);
    assert_true(got.nodes.min == 2 && got.nodes.max == 8);
    assert_int_equal(got.sets.count, 2);
    assert_string_equal(got.sets.items[1], "y=2");
    assert_int_equal(got.operands.count, 2);
    assert_string_equal(got.operands.items[0], "job.json");
    assert_string_equal(got.operands.items[1], "--threads");

    assert_ok(parse("--nodes 3", &got, &err));
    assert_true(got.nodes.min == 3 && got.nodes.max == 3 && got.threads == 1);
}

static void a_mistake_is_named(void **unused)
{
    (void)unused;
    const char *const cases[][2] = {
        {"--thraeds 2", "did you mean --threads?"},
        {"-threads 2", "did you mean --threads?"},
        {"--wo there", "did you mean --work-dir?"},
        {"--zzzzzzzzzz", "--help lists the options"},
        {"--threads", "--threads: needs a value (N)"},
        {"--work-dir --fresh", "--work-dir: needs a value"},
        {"--threads 0", "from 1 to 64, not \"0\""},
        {"--threads 2x", "whole number"},
        {"--threads 99999999999999999999", "whole number"},
        {"--grace nan", "expected a number"},
        {"--grace -1", "expected a number"},
        {"--nodes 4:2", "MIN <= MAX"},
        {"--nodes 2:", "MIN <= MAX"},
        {"--nodes 2:9", "MIN <= MAX"},
        {"--fresh=maybe", "expected 1, true, 0 or false"},
    };
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        el_error err;
        parsed got;
        assert_int_equal(parse(cases[i][0], &got, &err), EL_INVALID);
        assert_contains(err.message, cases[i][1]);
    }
}

static void the_command_line_wins_over_the_environment(void **unused)
{
    (void)unused;
    el_error err;
    parsed got;
    assert_int_equal(setenv("ELASTIC_WORK_DIR", "there", 1), 0);
    assert_int_equal(setenv("ELASTIC_THREADS", "many", 1), 0);
    assert_ok(parse("--threads 2", &got, &err));
    assert_string_equal(got.work_dir, "there");
    assert_int_equal(got.threads, 2);
    assert_int_equal(parse("", &got, &err), EL_INVALID);
    assert_contains(err.message, "ELASTIC_THREADS: ");
}

static void asking_for_the_version_ends_the_parse(void **unused)
{
    (void)unused;
    el_error err;
    parsed got;
    assert_ok(parse("--version --unknown", &got, &err));
    assert_true(got.answered);
}

static void words_stay_terminated_when_they_overflow(void **unused)
{
    (void)unused;
    el_words words = {0};
    for (size_t i = 0; i <= EL_WORDS_LIMIT; i++)
        el_words_add(&words, "word");
    assert_true(words.overflowed);
    assert_null(words.items[words.count]);
}

static void a_list_starts_with_its_variable(void **unused)
{
    (void)unused;
    el_error err;
    parsed got;
    assert_int_equal(clearenv(), 0);
    assert_int_equal(setenv("ELASTIC_SET", "x=1", 1), 0);
    assert_ok(parse("--set y=2", &got, &err));
    assert_int_equal(got.sets.count, 2);
    assert_string_equal(got.sets.items[0], "x=1");
    assert_string_equal(got.sets.items[1], "y=2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_of_every_kind_mix_with_operands),
        cmocka_unit_test(a_mistake_is_named),
        cmocka_unit_test(asking_for_the_version_ends_the_parse),
        cmocka_unit_test(words_stay_terminated_when_they_overflow),
        cmocka_unit_test(the_command_line_wins_over_the_environment),
        cmocka_unit_test(a_list_starts_with_its_variable),
    };
    return clearenv() == 0 ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
}
