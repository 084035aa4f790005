/* Runs the elastic-ckpt program. */
#include "fixture.h"

#include "common/base/json.h"
#include "common/base/net.h"
#include "common/base/process.h"
#include "common/base/text.h"

typedef struct {
    int exit_code;
    char text[16384]; /* standard output and error */
} outcome;

static int run_into(const char *output_path, const char *verb, const char *first,
                    const char *second)
{
    el_error err;
    el_words argv = {0};
    const char *const words[] = {ELASTIC_CKPT, verb, first, second};
    for (size_t i = 0; i < EL_COUNT(words) && words[i]; i++)
        el_words_add(&argv, words[i]);
    pid_t pid;
    assert_ok(el_spawn(&(el_spawn_options){.argv = &argv, .output_path = output_path}, &pid, &err));
    return el_exit_code_of(el_wait_for_exit(pid));
}

static outcome run(const char *folder, const char *verb, const char *first, const char *second)
{
    el_error err;
    el_path log = path_in(folder, "output.txt");
    outcome result = {.exit_code = run_into(log.text, verb, first, second)};
    char *text = read_text(log.text);
    el_copy(result.text, sizeof result.text, text);
    free(text);
    assert_ok(el_remove_tree(log.text, &err));
    return result;
}

static void assert_outcome(outcome result, int exit_code, const char *part)
{
    assert_contains(result.text, part);
    assert_int_equal(result.exit_code, exit_code);
}

static void list_shows_the_newest_first_with_paths_for_a_shell(void **folder)
{
    el_path work_dir = path_in(*folder, "it's mine");
    flip_bit(save_step(work_dir.text, 10).text, EL_MANIFEST_FILE, 9);
    save_step(work_dir.text, 20);
    outcome listed = run(*folder, "list", work_dir.text, NULL);
    assert_outcome(listed, 0, "PATH\n       20      2   88.50       2");
    assert_outcome(listed, 0,
                   "/it'\\''s mine/checkpoints/step-00000020-00000000000001'\n       10");
    assert_outcome(listed, 0, "damaged");
    assert_outcome(run(*folder, "list", *folder, NULL), 0, "holds no checkpoint");
}

static void inspect_shows_the_digest_and_the_tensors(void **folder)
{
    el_error err;
    el_snapshot state = make_state(20, 100);
    el_digest digest;
    assert_ok(el_layout_digest(&state.layout, el_bytes_in_memory(state.bytes), &digest, &err));
    json_object_set_new(state.run, "start", json_string("a\033[2J\nb"));
    el_path path = save_state(*folder, &state, 1, 3);

    outcome shown = run(*folder, "inspect", *folder, NULL);
    assert_outcome(shown, 0, digest.text);
    assert_outcome(shown, 0, "evaluation  step 20, top1 88.5\n");
    assert_outcome(shown, 0, "a?[2J?b");
    assert_outcome(shown, 0, "[3, 1, 5]");

    json_t *report = json_loads(run(*folder, "inspect", "--json", *folder).text, 0, NULL);
    assert_string_equal(el_json_text(report, "digest"), digest.text);
    assert_string_equal(el_json_text(report, "path"), path.text);
    assert_true(json_equal(json_object_get(report, "run"), state.run));
    assert_int_equal(json_array_size(json_object_get(report, "shards")), 3);
    json_decref(report);
    el_snapshot_deinit(&state);
}

static void verify_names_every_bad_file_of_every_checkpoint(void **folder)
{
    el_path old = save_step(*folder, 10);
    el_path newest = save_step(*folder, 20);
    assert_outcome(run(*folder, "verify", *folder, NULL), 0, old.text);
    flip_bit(old.text, "shard-00000-of-00002.lmdb", 9);
    flip_bit(old.text, "shard-00001-of-00002.lmdb", 9);
    outcome verified = run(*folder, "verify", *folder, NULL);
    assert_outcome(verified, 2, path_in(old.text, "shard-00000-of-00002.lmdb").text);
    assert_outcome(verified, 2, path_in(old.text, "shard-00001-of-00002.lmdb").text);
    assert_outcome(verified, 2, "1 of 2 checkpoints");
    assert_outcome(run(*folder, "verify", newest.text, NULL), 0, "ok");
    assert_false(has_file(old.text, "damaged.txt"));
}

static char *export_from(const char *folder, const char *name, const el_snapshot *state,
                         size_t ranks, size_t *bytes)
{
    el_error err;
    el_path work_dir = path_in(folder, name);
    el_path out = path_in(work_dir.text, "model.safetensors");
    save_state(work_dir.text, state, (el_token)ranks, ranks);
    assert_outcome(run(folder, "export", work_dir.text, out.text), 0, "step 20");
    char *file;
    assert_ok(el_read_file(out.text, 1 << 20, EL_IO, &file, bytes, &err));
    return file;
}

static void export_writes_the_model_alone_whatever_saved_it(void **folder)
{
    el_snapshot state = make_state(20, 100);
    size_t bytes;
    size_t other_bytes;
    char *file = export_from(*folder, "one", &state, 1, &bytes);
    char *other = export_from(*folder, "five", &state, 5, &other_bytes);
    assert_int_equal(bytes, other_bytes);
    assert_memory_equal(file, other, bytes);

    size_t header_bytes = el_get_u64((const uint8_t *)file);
    assert_int_equal(header_bytes % 8, 0);
    assert_int_equal(bytes, 8 + header_bytes + 30 + 400 + 8);
    json_t *header = json_loadb(file + 8, header_bytes, 0, NULL);
    assert_int_equal(json_object_size(header), 5);
    for (size_t i = 0; i < 4; i++) {
        const el_tensor_info *tensor = &state.layout.tensors[i];
        const char *dtype;
        int begin;
        int end;
        assert_int_equal(json_unpack(header, "{s:{s:s, s:[ii]}}", tensor->name, "dtype", &dtype,
                                     "data_offsets", &begin, &end),
                         0);
        assert_string_equal(dtype, tensor->dtype);
        assert_int_equal(end - begin, tensor->bytes);
        assert_int_equal((size_t)begin % el_dtype_bytes(dtype), 0);
        assert_memory_equal(file + 8 + header_bytes + begin, state.bytes + tensor->offset,
                            tensor->bytes);
    }
    json_decref(header);
    free(file);
    free(other);
    el_snapshot_deinit(&state);
}

static void class_names_are_shown_and_exported(void **folder)
{
    el_snapshot state = make_state(20, 100);
    json_object_set_new(state.run, "class_names", json_pack("[ss]", "cat", "sea lion"));
    save_state(*folder, &state, 1, 1);
    assert_outcome(run(*folder, "inspect", *folder, NULL), 0, "classes     2: cat, sea lion\n");
    const char *const names[] = {"a.pt", "a.safetensors"};
    for (size_t i = 0; i < EL_COUNT(names); i++) {
        el_path out = path_in(*folder, names[i]);
        assert_outcome(run(*folder, "export", *folder, out.text), 0, "step 20");
        assert_outcome(run(*folder, "inspect", out.text, NULL), 0,
                       "classes     2: cat, sea lion\n");
    }
    el_snapshot_deinit(&state);
}

static void bad_arguments_get_one_message_and_exit_2(void **folder)
{
    el_path missing = path_in(*folder, "missing/a.safetensors");
    const char *const cases[][4] = {
        {NULL, NULL, NULL, "give a command"},
        {"lits", *folder, NULL, "unknown command \"lits\""},
        {"export", *folder, NULL, "usage: elastic-ckpt export"},
        {"verify", "--json", *folder, "usage: elastic-ckpt verify"},
        {"list", missing.text, NULL, "No such file"},
        {"list", ELASTIC_CKPT, NULL, "is a file"},
        {"inspect", ELASTIC_CKPT, NULL, "not a PyTorch or safetensors file"},
        {"list", "--backbone", *folder, "usage: elastic-ckpt list"},
        {"inspect", *folder, NULL, "holds no checkpoint"},
        {"verify", *folder, NULL, "holds no checkpoint"},
        {"export", *folder, "model.onnx", "must end in .safetensors"},
        {"export", *folder, missing.text, "there is no folder"},
    };
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        outcome result = run(*folder, cases[i][0], cases[i][1], cases[i][2]);
        assert_outcome(result, 2, cases[i][3]);
        assert_string_equal(strchr(result.text, '\n'), "\n");
    }
}

static void output_that_cannot_be_written_is_a_failure(void **folder)
{
    save_step(*folder, 1);
    assert_int_equal(run_into("/dev/full", "list", *folder, NULL), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(list_shows_the_newest_first_with_paths_for_a_shell),
        folder_test(inspect_shows_the_digest_and_the_tensors),
        folder_test(verify_names_every_bad_file_of_every_checkpoint),
        folder_test(export_writes_the_model_alone_whatever_saved_it),
        folder_test(class_names_are_shown_and_exported),
        folder_test(bad_arguments_get_one_message_and_exit_2),
        folder_test(output_that_cannot_be_written_is_a_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
