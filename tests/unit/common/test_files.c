#include "support.h"

#include <unistd.h>

#include "common/base/text.h"

static void paths_join_and_split(void **unused)
{
    (void)unused;
    el_error err;
    el_path path;
    assert_ok(el_path_join(&path, "a/", "b", &err));
    assert_ok(el_path_join(&path, path.text, "c", &err));
    assert_string_equal(path.text, "a/b/c");
    const char *const cases[][3] = {{"a/b/c", "a/b", "c"}, {"/a", "/", "a"}, {"a", ".", "a"}};
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        el_path_parent(&path, cases[i][0]);
        assert_string_equal(path.text, cases[i][1]);
        assert_string_equal(el_path_name(cases[i][0]), cases[i][2]);
    }
}

static void a_path_is_refused_rather_than_cut(void **unused)
{
    (void)unused;
    el_error err;
    el_path path;
    assert_ok(el_path_format(&path, &err, "%*s", PATH_MAX - 1, ""));
    assert_int_equal(el_path_join(&path, path.text, "", &err), EL_INVALID);
}

static void a_path_resolves_alike_before_and_after_it_is_made(void **folder)
{
    el_error err;
    el_path before;
    el_path after;
    assert_int_equal(chdir(*folder), 0);
    assert_ok(el_make_folder("real", &err));
    assert_int_equal(symlink("real", "link"), 0);
    assert_ok(el_path_resolve(&before, "./link//runs/job/", &err));
    assert_ok(el_make_folder("real/runs/job", &err));
    assert_ok(el_path_resolve(&after, "real/runs/job", &err));
    assert_string_equal(before.text, after.text);
    assert_true(before.text[0] == '/' && el_ends_with(before.text, "/real/runs/job"));
}

static void removing_a_tree_follows_no_link(void **folder)
{
    el_error err;
    assert_int_equal(chdir(*folder), 0);
    assert_ok(el_make_folder("kept/inner", &err));
    assert_ok(el_make_folder("doomed/inner", &err));
    assert_int_equal(symlink("../kept", "doomed/link"), 0);
    assert_ok(el_remove_tree("doomed", &err));
    assert_ok(el_remove_tree("doomed", &err));
    assert_true(!el_exists("doomed") && el_is_folder("kept/inner"));
}

static void a_failed_draft_leaves_the_old_file(void **folder)
{
    el_error err;
    el_atomic_file draft;
    assert_int_equal(chdir(*folder), 0);
    assert_ok(el_replace_file("file", "old", 3, &err));
    assert_ok(el_atomic_file_open(&draft, "file", &err));
    assert_ok(el_atomic_file_write(&draft, "new", 3, &err));
    assert_int_equal(el_atomic_file_close(&draft, EL_IO, &err), EL_IO);
    assert_false(el_exists(draft.draft.text));
    char *text;
    size_t bytes;
    assert_ok(el_read_file("file", 3, EL_IO, &text, &bytes, &err));
    assert_string_equal(text, "old");
    free(text);
}

static void errors_name_the_path_and_the_cause(void **folder)
{
    el_error err;
    char *text;
    size_t bytes;
    assert_int_equal(chdir(*folder), 0);
    assert_int_equal(el_read_file("file", 9, EL_INVALID, &text, &bytes, &err), EL_INVALID);
    assert_contains(err.message, "file: No such file");
    assert_ok(el_replace_file("file", "four", 4, &err));
    assert_int_equal(el_read_file("file", 3, EL_DAMAGED, &text, &bytes, &err), EL_DAMAGED);
    assert_contains(err.message, "file: it is larger than the limit of 3 bytes");
    assert_int_equal(el_make_folder("file/inner", &err), EL_IO);
    assert_contains(err.message, "file: Not a directory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_join_and_split),
        cmocka_unit_test(a_path_is_refused_rather_than_cut),
        folder_test(a_path_resolves_alike_before_and_after_it_is_made),
        folder_test(removing_a_tree_follows_no_link),
        folder_test(a_failed_draft_leaves_the_old_file),
        folder_test(errors_name_the_path_and_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
