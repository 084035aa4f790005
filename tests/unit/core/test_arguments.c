#include "support.h"

#include <sys/stat.h>
#include <unistd.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "common/cli/argv.h"

/* Splits `line` at its spaces. */
static json_t *describe(el_argv_kind kind, const char *line)
{
    static const char *const ignored[] = {"--my-tag", "notes.*", NULL};
    const char *words[1024] = {0};
    char *copy = strdup(line);
    char *rest = copy;
    for (size_t count = 0; (words[count] = strtok_r(rest, " ", &rest));)
        assert_true(++count < EL_COUNT(words));
    el_error err;
    json_t *settings = json_object();
    assert_ok(el_argv_describe(settings, words, ignored, kind, &err));
    free(copy);
    return settings;
}

/* Releases both. */
static bool agree(json_t *a, json_t *b)
{
    char list[256] = "";
    bool same = el_json_agree(a, b);
    assert_true(same == el_json_agree(b, a));
    assert_true(same == (el_json_differences(list, sizeof list, a, b, "there") == 0));
    json_decref(a);
    json_decref(b);
    return same;
}

static bool same_job(const char *a, const char *b)
{
    return agree(describe(EL_ARGV_IN_PLACE, a), describe(EL_ARGV_IN_PLACE, b));
}

static void write_text(const char *path, const char *text)
{
    el_error err;
    assert_ok(el_replace_file(path, text, strlen(text), &err));
}

static void only_what_decides_the_result_tells_runs_apart(void **state)
{
    enum { DIFFER, SAME_IN_PLACE, SAME };
    static const struct {
        int expected;
        const char *a, *b;
    } cases[] = {
        {SAME, "--lr 0.1 --weight-decay 5e-4", "--weight_decay=0.0005 +lr=1e-1"},
        {SAME, "net --betas 0.9 0.99 --shift -1 --amp", "--amp --shift -1 --betas 0.9 0.99 net"},
        {SAME, "--local_rank=0 --device cuda:0 -j 4 --loaders 2 --verbose",
         "--local-rank 3 --num-workers 8"},
        {SAME, "--log-interval 10 --resume", "--save-every 5 --resume runs/a data.num_workers=2"},
        {SAME, "--data-dir /mnt/a --data /mnt/a", "--data s3://bucket/b"},
        {SAME, "--my_tag a notes.text=b", ""},
        {SAME, "--hf-token one --db.password two", "--hf-token three"},
        {SAME_IN_PLACE, "--epochs 3 trainer.max_time=10", "--epochs 5"},
        {SAME_IN_PLACE, "--output_dir a --log-file a.log", "--output_dir b --log-file b.log"},
        {SAME_IN_PLACE, "/out/a --plot a.png", "/out/b --plot b.png"},
        {DIFFER, "--dropout 0.1", "--dropout 0.5"},
        {DIFFER, "--dropout 0.1", ""},
        {DIFFER, "--steps 50", "--steps 100"},
        {DIFFER, "~dropout", "~mixup"},
        {DIFFER, "experiment=a.yaml", "experiment=b.yaml"},
        {DIFFER, "--pretrained https://host/a.pt?x", "--pretrained https://host/b.pt?x"},
        {SAME_IN_PLACE, "--pretrained https://host/a.pt?x", "--pretrained /gone/a.pt"},
        {DIFFER, "--amp", ""},
        {DIFFER, "a b", "b a"},
        {DIFFER, "--betas 0.9 0.99", "--betas 0.9 0.98"},
        {DIFFER, "--lr 0.1 --lr 0.2", "--lr 0.2 --lr 0.1"},
        {DIFFER, "--model org/small", "--model org/large"},
        {DIFFER, "--model_name_or_path gpt2", "--model_name_or_path org/gpt2"},
        {DIFFER, "--data wikitext", "--data ptb"},
        {DIFFER, "--warmup-epochs 1", "--warmup-epochs 2"},
        {DIFFER, "warmup.epochs=1", "warmup.epochs=2"},
        {DIFFER, "--rank 8", "--rank 16"},
        {DIFFER, "--max-tokens 8", "--max-tokens 16"},
        {DIFFER, "--label-key a", "--label-key b"},
        {DIFFER, "--verbose resnet", "--verbose vit"},
        {DIFFER, "--resume resnet", "--resume vit"},
        {DIFFER, "--workers 4 18", "--workers 4 50"},
        {DIFFER, "--name \xfe", "--name \xff"},
    };
    assert_int_equal(chdir(*state), 0);
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        bool in_place = same_job(cases[i].a, cases[i].b);
        bool plain =
            agree(describe(EL_ARGV_PLAIN, cases[i].a), describe(EL_ARGV_PLAIN, cases[i].b));
        if (in_place != (cases[i].expected != DIFFER) || plain != (cases[i].expected == SAME))
            fail_msg("\"%s\" and \"%s\": %d in place, %d plain", cases[i].a, cases[i].b, in_place,
                     plain);
    }
}

static void an_input_may_move_but_not_change(void **state)
{
    assert_int_equal(chdir(*state), 0);
    write_text("a.yaml", "lr: 0.1");
    write_text("copy.yaml", "lr: 0.1");
    write_text("b.yaml", "lr: 0.2");
    assert_true(same_job("--config a.yaml", "--config ./copy.yaml"));
    assert_false(same_job("--config a.yaml", "--config b.yaml"));
    assert_false(same_job("a.yaml", "b.yaml"));
    json_t *before = describe(EL_ARGV_IN_PLACE, "a.yaml");
    write_text("a.yaml", "lr: 0.3");
    assert_false(agree(before, describe(EL_ARGV_IN_PLACE, "a.yaml")));

    const char *const models[][2] = {{"base", "1"}, {"moved", "1"}, {"tuned", "2"}};
    for (size_t i = 0; i < EL_COUNT(models); i++) {
        char path[64];
        assert_int_equal(mkdir(models[i][0], 0700), 0);
        el_format(path, sizeof path, "%s/model.safetensors", models[i][0]);
        write_text(path, models[i][1]);
    }
    assert_true(same_job("--model_name_or_path base", "--model_name_or_path ./moved"));
    assert_false(same_job("--model_name_or_path ./base", "--model_name_or_path ./tuned"));
    assert_false(same_job("--arch base", "--arch moved"));
    assert_true(same_job("--model ./base", "--model ./moved"));
    assert_false(same_job("--model ./base", "--model ./tuned"));
    assert_false(same_job("--model-dir base", "--model-dir tuned"));
    assert_false(same_job("--ckpt base/model.safetensors", "--ckpt tuned/model.safetensors"));

    write_text("a.csv", "0,1");
    write_text("copy.csv", "0,1");
    assert_true(same_job("--data-path a.csv", "--data-path copy.csv"));
    before = describe(EL_ARGV_IN_PLACE, "--data-path a.csv");
    write_text("a.csv", "0,2");
    assert_false(agree(before, describe(EL_ARGV_IN_PLACE, "--data-path a.csv")));
}

static void an_output_may_come_to_exist_and_grow(void **state)
{
    const char *line = "--plots runs/a --dump d.json --metrics m.json train.log --ckpt a.pt";
    assert_int_equal(chdir(*state), 0);
    write_text("m.json", "1");
    write_text("train.log", "1");
    write_text("a.pt", "1");
    json_t *before = describe(EL_ARGV_IN_PLACE, line);
    el_error err;
    assert_ok(el_make_folder("runs/a", &err));
    write_text("d.json", "2");
    write_text("m.json", "2");
    write_text("train.log", "2");
    write_text("a.pt", "2");
    assert_true(agree(before, describe(EL_ARGV_IN_PLACE, line)));
}

static void a_pipe_is_left_for_the_program_to_read(void **state)
{
    assert_int_equal(chdir(*state), 0);
    assert_int_equal(mkfifo("pipe.yaml", 0600), 0);
    assert_true(same_job("--config pipe.yaml", "--config missing/pipe.yaml"));
}

static void credentials_are_never_in_clear(void **state)
{
    (void)state;
    const char *line = "--token HUSH --api-key=HUSH db.password=HUSH --secret HUSH=1 --key -HUSH "
                       "--slack_token HUSH --db postgres://me:HUSH@host/x https://host/a?sig=HUSH "
                       "hf_HUSHHUSHHUSHHUSHHUSHHUSH --extra {\"token\":\"HUSH\"} --env KEY=HUSH";
    for (el_argv_kind kind = EL_ARGV_IN_PLACE; kind <= EL_ARGV_PLAIN; kind++) {
        json_t *settings = describe(kind, line);
        char *text = json_dumps(settings, 0);
        assert_contains(text, "arguments.db");
        if (strstr(text, "HUSH")) fail_msg("%s", text);
        free(text);
        json_decref(settings);
    }
}

static void a_long_command_line_is_bounded_and_still_counts(void **state)
{
    (void)state;
    char lines[2][4096] = {""};
    for (int i = 0; i < 600; i++)
        for (int j = 0; j < 2; j++)
            el_append(lines[j], sizeof lines[j], "%d ", i == 599 ? j : i);
    json_t *settings = describe(EL_ARGV_IN_PLACE, lines[0]);
    assert_int_equal(json_object_size(settings), 257);
    assert_true(agree(settings, describe(EL_ARGV_IN_PLACE, lines[0])));
    assert_false(same_job(lines[0], lines[1]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(only_what_decides_the_result_tells_runs_apart),
        folder_test(an_input_may_move_but_not_change),
        folder_test(an_output_may_come_to_exist_and_grow),
        folder_test(a_pipe_is_left_for_the_program_to_read),
        cmocka_unit_test(credentials_are_never_in_clear),
        cmocka_unit_test(a_long_command_line_is_bounded_and_still_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
