#include "support.h"

#include <jansson.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "trainer/job/job_file.h"
#include "trainer/job/settings.h"

#define REQUIRED "\"model\": {\"name\": \"convnet\"}, \"data\": {\"path\": \"d\"}"
#define JOB(rest) "{" REQUIRED ", " rest "}"
#define SET(...) (&(el_words){{__VA_ARGS__}, EL_COUNT(((const char *[]){__VA_ARGS__})), false})

static const char smallest[] = "{" REQUIRED "}";
static const el_words none;

static el_status load_bytes(el_job_file *job, const char *folder, const char *text, size_t bytes,
                            const el_words *overrides, el_error *out_err)
{
    el_error err;
    el_path path;
    assert_ok(el_path_join(&path, folder, "job.json", &err));
    assert_ok(el_replace_file(path.text, text, bytes, &err));
    return el_job_file_load(job, path.text, NULL, overrides, out_err);
}

static el_job_file last_loaded;

/* The job lasts until the next call. */
static el_job_file load(const char *folder, const char *text, const el_words *overrides)
{
    el_error err;
    el_job_file_deinit(&last_loaded);
    assert_ok(load_bytes(&last_loaded, folder, text, strlen(text), overrides, &err));
    return last_loaded;
}

static el_error refusal(const char *folder, const char *text, const el_words *overrides)
{
    el_error err;
    el_job_file job;
    assert_int_equal(load_bytes(&job, folder, text, strlen(text), overrides, &err), EL_INVALID);
    return err;
}

static void defaults_fill_in_all_but_the_model_and_the_data(void **state)
{
    el_job_file job = load(*state, smallest, &none);
    assert_int_equal(job.batch.global, 128);
    assert_int_equal(job.batch.micro, 32);
    assert_false(job.batch.drop_last);
    assert_true(job.optimizer.lr == 0.05 && job.optimizer.momentum == 0);
    assert_string_equal(job.schedule.name, "constant");
    assert_int_equal(job.epochs, 1);
    assert_int_equal(job.data.classes, 0);
    assert_true(job.checkpoint.every_seconds == 300);
    assert_int_equal(job.checkpoint.keep, 3);
}

static void every_key_reaches_its_member(void **state)
{
    el_job_file job = load(
        *state,
        "{\"model\": {\"name\": \"net\", \"classes\": 7, \"channels\": 3, \"weights\": \"/w\"},"
        " \"data\": {\"format\": \"idx\", \"path\": \"/d\", \"train_limit\": 1e3,"
        "  \"test_limit\": 50, \"train_transforms\": [{\"op\": \"pad\", \"pixels\": 2}],"
        "  \"test_transforms\": [{\"op\": \"normalize\", \"mean\": [1, 2, 3], \"std\": 0.5}]},"
        " \"batch\": {\"global\": 96, \"micro\": 20, \"drop_last\": true},"
        " \"optimizer\": {\"lr\": 1, \"momentum\": 0.9, \"nesterov\": true,"
        "  \"weight_decay\": 1e-4},"
        " \"schedule\": {\"name\": \"cosine\", \"per\": \"step\", \"epochs\": 9},"
        " \"epochs\": 4.0, \"seed\": 212, \"precision\": \"bf16\", \"reduce\": \"all-reduce\","
        " \"checkpoint\": {\"every_steps\": 5, \"every_epochs\": 6, \"every_seconds\": 0.5,"
        "  \"keep\": 8}}",
        &none);
    assert_string_equal(job.model.name, "net");
    assert_string_equal(job.model.weights.text, "/w");
    assert_true(job.data.classes == 7 && job.data.channels == 3);
    assert_string_equal(job.data.path.text, "/d");
    assert_true(job.data.limit[EL_TRAIN_SET] == 1000 && job.data.limit[EL_TEST_SET] == 50);
    assert_int_equal(job.data.transforms[EL_TRAIN_SET].items[0].pixels, 2);
    const el_transform *normalize = &job.data.transforms[EL_TEST_SET].items[0];
    assert_int_equal(normalize->op, EL_TRANSFORM_NORMALIZE);
    assert_true(normalize->mean.count == 3 && normalize->mean.values[2] == 3);
    assert_true(normalize->std.count == 1 && normalize->std.values[0] == 0.5);
    assert_true(job.batch.global == 96 && job.batch.micro == 20 && job.batch.drop_last);
    assert_true(job.optimizer.lr == 1 && job.optimizer.momentum == 0.9);
    assert_true(job.optimizer.nesterov && job.optimizer.weight_decay == 1e-4);
    assert_string_equal(job.schedule.per, "step");
    assert_string_equal(job.precision, "bf16");
    assert_true(job.schedule.epochs == 9 && job.epochs == 4 && job.seed == 212);
    assert_true(job.checkpoint.every_steps == 5 && job.checkpoint.every_epochs == 6);
    assert_true(job.checkpoint.every_seconds == 0.5 && job.checkpoint.keep == 8);
}

static void a_micro_batch_is_no_larger_than_the_global_one(void **state)
{
    assert_int_equal(load(*state, smallest, SET("batch.global=8")).batch.micro, 8);
}

static void a_path_is_relative_to_where_it_was_written(void **state)
{
    el_error err;
    el_path beside_the_file;
    assert_ok(el_path_join(&beside_the_file, *state, "d", &err));
    el_job_file job = load(*state, smallest, SET("model.weights=2024"));
    assert_string_equal(job.data.path.text, beside_the_file.text);
    assert_string_equal(job.model.weights.text, "2024");
    job = load(*state, smallest, SET("data.path=caf\xE9"));
    assert_string_equal(job.data.path.text, "caf\xE9");
}

static void overrides_take_json_or_plain_text_and_the_last_wins(void **state)
{
    el_job_file job = load(*state, JOB("\"epochs\": 5, \"optimizer\": {\"momentum\": 0.5}"),
                           SET("seed=1", "seed=2", "schedule.name=cosine", "schedule.per=\"step\"",
                               "optimizer={\"nesterov\": true}", "optimizer.lr=.25", "epochs=null",
                               "data.test_transforms=[{\"op\": \"pad\", \"pixels\": 1}]"));
    assert_int_equal(job.seed, 2);
    assert_string_equal(job.schedule.name, "cosine");
    assert_string_equal(job.schedule.per, "step");
    assert_true(job.optimizer.nesterov && job.optimizer.momentum == 0.5);
    assert_true(job.optimizer.lr == 0.25);
    assert_int_equal(job.epochs, 1);
    assert_int_equal(job.data.transforms[EL_TEST_SET].count, 1);
}

static void a_windows_file_is_read(void **state)
{
    const char *text = "\xEF\xBB\xBF{\r\n" REQUIRED ",\r\n\"epochs\": 3\r\n}\r\n";
    assert_int_equal(load(*state, text, &none).epochs, 3);
}

static void comments_and_trailing_commas_are_passed_over_but_not_within_text(void **state)
{
    el_job_file job =
        load(*state,
             "# a \"job\n{\"model\": {\"name\": \"a,}/*\\\"#\",}, // it's \xE9\r\n"
             "\"data\": {\"path\": \"//d\\\\\" /* \" // \n */ , /**/ },\n"
             "\"schedule\": {\"name\": \"multistep\", \"milestones\": [1, 2, // 3,\n],},} // end",
             &none);
    assert_string_equal(job.model.name, "a,}/*\"#");
    assert_string_equal(job.data.path.text, "//d\\");
    assert_int_equal(json_array_size(job.schedule.milestones), 2);
}

static void adamw_has_pytorchs_defaults(void **state)
{
    el_optimizer_config got = load(*state, smallest, SET("optimizer.name=adamw")).optimizer;
    assert_true(got.lr == 0.001 && got.weight_decay == 0.01 && got.eps == 1e-8);
    assert_true(got.betas[0] == 0.9 && got.betas[1] == 0.999);
    got = load(*state, smallest, SET("optimizer.weight_decay=0", "optimizer.name=adamw")).optimizer;
    assert_true(got.weight_decay == 0);
}

static void utf16_is_named_with_or_without_its_mark(void **state)
{
    const char *const texts[] = {"\xFF\xFE{\0", "\xFE\xFF\0{", "{\0}\0", "\0{\0}"};
    for (size_t i = 0; i < EL_COUNT(texts); i++) {
        el_error err;
        el_job_file job;
        assert_int_equal(load_bytes(&job, *state, texts[i], 4, &none, &err), EL_INVALID);
        assert_contains(err.message, "job.json: it is UTF-16");
    }
}

static void a_bad_file_is_refused_with_its_name_the_key_and_the_cause(void **state)
{
    static const char *const cases[][2] = {
        {" \n", "it is empty"},
        {"[]", "expected one JSON object"},
        {"{\n  \"epochs\": 2\n  \"seed\": 1}", "line 3, column 8: '}' expected"},
        {"{\n  \"epochs\": 2 // two\n  \"seed\": 1}", "is a comma missing before it?"},
        {"{/* one\n two */ \"epochs\": 2,,\n}", "line 2, column 21"},
        {"{,}", "line 1, column 2"},
        {"{\n/* a note\n}", "line 2: this comment is never closed"},
        {"// only a note", "it is empty"},
        {"{'epochs': 2}", "JSON takes only double quotes"},
        {"{\xE2\x80\x9Cx\xE2\x80\x9D: 2}", "typographic"},
        {"{\"batch\": {\"drop_last\": True}}", "write true"},
        {"{\"data\": {\"path\": \"C:\\data\"}}", "write each \\ as \\\\"},
        {"{\"data\": {\"path\": \"C:\\users\"}}", "write each \\ as \\\\"},
        {JOB("\"optimizer\": {\"name\": \"adamw\", \"momentum\": 0.9}"),
         "optimizer.momentum is for sgd, not for adamw"},
        {JOB("\"optimizer\": {\"name\": \"adamw\", \"betas\": [0.9, 1]}"),
         "optimizer.betas: expected a number"},
        {JOB("\"schedule\": {\"milestones\": [3]}"), "is for multistep, not for constant"},
        {JOB("\"schedule\": {\"name\": \"step\"}"), "the step schedule needs schedule.step_size"},
        {JOB("\"schedule\": {\"name\": \"multistep\", \"milestones\": [0.5]}"),
         "milestones: expected a whole number"},
        {JOB("\"schedule\": {\"warmup_epochs\": 1, \"warmup_steps\": 1}"), "not both"},
        {JOB("\"seed\": 1, \"seed\": 2"), "duplicate object key near '\"seed\"'"},
        {"{\"data\": {\"path\": \"d\"}}", "model.name is required"},
        {"{\"model\": {\"name\": \"convnet\"}}", "data.path is required"},
        {JOB("\"epoch\": 2"), "unknown key \"epoch\"; did you mean \"epochs\"?"},
        {JOB("\"optimiser\": {}"), "did you mean \"optimizer\"?"},
        {JOB("\"lr\": 1"), "did you mean \"optimizer.lr\"?"},
        {JOB("\"batch\": {\"mikro\": 1}"),
         "\"batch.mikro\"; did you mean \"batch.micro\"? (batch has global, micro, drop_last)"},
        {JOB("\"optimizer.lr\": 1"), "write \"optimizer.lr\" as \"optimizer\": {\"lr\": ...}"},
        {JOB("\"batch\": 32"), "batch: expected an object"},
        {JOB("\"epochs\": \"2\""), "epochs: expected a whole number from 1 to 1000000, not \"2\""},
        {JOB("\"epochs\": 1.5"), "epochs: expected a whole number"},
        {JOB("\"batch\": {\"global\": 0}"), "batch.global: expected a whole number from 1"},
        {JOB("\"seed\": 9007199254740993"), "seed: expected a whole number from 0"},
        {JOB("\"batch\": {\"drop_last\": 1}"), "batch.drop_last: expected true or false, not 1"},
        {JOB("\"optimizer\": {\"lr\": -1}"), "optimizer.lr: expected a number from 0"},
        {JOB("\"optimizer\": {\"nesterov\": true}"), "needs an optimizer.momentum above 0"},
        {JOB("\"schedule\": {\"name\": \"cosin\"}"),
         "\"multistep\" or \"cosine\", not \"cosin\"; did you mean \"cosine\"?"},
    };
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        el_error err = refusal(*state, cases[i][0], &none);
        assert_contains(err.message, "/job.json: ");
        assert_contains(err.message, cases[i][1]);
    }
}

static void a_bad_override_blames_set_and_not_the_file(void **state)
{
    static const char *const cases[][2] = {
        {"epochs", "expected KEY=VALUE"},
        {"precision=fp16", "bf16"},
        {"optimizer.momentun=1", "did you mean \"optimizer.momentum\"?"},
        {"optimizer.learning_rate=1", "did you mean \"optimizer.lr\"?"},
        {"epochs=two", "epochs: expected a whole number from 1 to 1000000, not \"two\""},
        {"optimizer.lr=nan", "optimizer.lr: expected a number"},
        {"data.path=", "data.path: it is empty"},
        {"data.test_transforms=[{op}]", "data.test_transforms: column 4 of the value"},
        {"data.test_transforms=[{\"op\": \"resize\", \"size\": [1, 2, 3]}]", "[HEIGHT, WIDTH]"},
        {"data.test_transforms=[{\"op\": \"flip\", \"p\": 1}]", "unknown key \"p\" for flip"},
        {"data.test_transforms=[{\"op\": \"random_resized_crop\", \"size\": 1, \"ratio\": [2, 1]}]",
         "ratio: expected [LOWEST, HIGHEST]"},
        {"data.test_transforms={}", "expected a list"},
        {"data.test_transforms=[\"pad\"]", "item 1: expected an object with \"op\""},
        {"data.test_transforms=[{\"op\": \"normalise\"}]", "did you mean \"normalize\"?"},
        {"data.test_transforms=[{\"op\": \"pad\"}]", "item 1: pad needs \"pixels\""},
        {"data.test_transforms=[{\"op\": \"pad\", \"pixel\": 1}]", "did you mean \"pixels\"?"},
        {"data.test_transforms=[{\"op\": \"normalize\", \"mean\": 0, \"std\": [0]}]",
         "std: expected a number from 1e-06"},
        {"data.test_transforms=[{\"op\": \"normalize\", \"mean\": [1,1,1,1,1], \"std\": 1}]",
         "mean: expected one number, or one for each channel"},
    };
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        el_error err = refusal(*state, smallest, SET(cases[i][0]));
        assert_contains(err.message, cases[i][1]);
        assert_true(el_starts_with(err.message, "--set: "));
        assert_null(strstr(err.message, "job.json"));
    }
}

static json_t *settings_of(const char *folder, const el_words *overrides)
{
    el_error err;
    el_job_file job = load(folder, JOB("\"schedule\": {\"name\": \"cosine\"}"), overrides);
    el_dataset_info data = {.format = "idx", .classes = 10, .shape = {1, 32, 32}, .digest = 0xabc};
    char *text;
    assert_ok(el_job_file_settings(&job, &data, &text, &err));
    json_t *settings = json_loads(text, 0, NULL);
    free(text);
    assert_string_equal(el_json_text(settings, "data.digest"), "0000000000000abc");
    return settings;
}

static size_t differences(const char *folder, const el_words *some, const el_words *others)
{
    json_t *a = settings_of(folder, some);
    json_t *b = settings_of(folder, others);
    char text[EL_MESSAGE_BYTES] = "";
    size_t count = el_json_differences(text, sizeof text, a, b, "there");
    json_decref(a);
    json_decref(b);
    return count;
}

static void settings_ignore_spelling_paths_checkpoints_and_more_epochs(void **state)
{
    assert_int_equal(differences(*state, SET("optimizer.lr=1"), SET("optimizer.lr=1.0")), 0);
    assert_int_equal(
        differences(*state, &none,
                    SET("optimizer.lr=5e-2", "model.classes=10", "data.format=idx",
                        "data.path=/elsewhere", "model.weights=w", "checkpoint.keep=9", "epochs=7",
                        "schedule.epochs=1", "model.recompute=true", "data.train_transforms=[]")),
        0);
}

static void settings_show_each_change_that_decides_the_result(void **state)
{
    const char *const changes[] = {
        "model.name=other",
        "model.freeze=[\"fc\"]",
        "model.layers=[{}]",
        "model.head_std=1",
        "loss.label_smoothing=0.1",
        "optimizer.clip_norm=1",
        "schedule.min_lr=0.01",
        "optimizer.lr=0.050000001",
        "optimizer.momentum=0.9",
        "optimizer.weight_decay=1e-4",
        "schedule.per=step",
        "schedule.epochs=3",
        "epochs=3",
        "data.train_transforms=[{\"op\": \"pad\", \"pixels\": 1}]",
        "data.test_transforms=[{\"op\": \"normalize\", \"mean\": 0, \"std\": 2}]",
    };
    for (size_t i = 0; i < EL_COUNT(changes); i++)
        assert_int_equal(differences(*state, &none, SET(changes[i])), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(defaults_fill_in_all_but_the_model_and_the_data),
        folder_test(every_key_reaches_its_member),
        folder_test(a_micro_batch_is_no_larger_than_the_global_one),
        folder_test(a_path_is_relative_to_where_it_was_written),
        folder_test(overrides_take_json_or_plain_text_and_the_last_wins),
        folder_test(a_windows_file_is_read),
        folder_test(comments_and_trailing_commas_are_passed_over_but_not_within_text),
        folder_test(adamw_has_pytorchs_defaults),
        folder_test(utf16_is_named_with_or_without_its_mark),
        folder_test(a_bad_file_is_refused_with_its_name_the_key_and_the_cause),
        folder_test(a_bad_override_blames_set_and_not_the_file),
        folder_test(settings_ignore_spelling_paths_checkpoints_and_more_epochs),
        folder_test(settings_show_each_change_that_decides_the_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
