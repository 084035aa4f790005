#include "support.h"

#include <glob.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/text.h"
#include "common/workdir/workdir.h"
#include "trainer/metrics/metrics_writer.h"

enum { POINTS = 1000, TIMEOUT_MS = 60000 };

/* From `fork_at` on it is a second try at the same steps. */
static const elastic_point *history(size_t fork_at)
{
    static elastic_point points[POINTS];
    for (size_t i = 0; i < POINTS; i++)
        points[i] =
            (elastic_point){(double)i + (i >= fork_at ? 0.5 : 0), i + 1, ELASTIC_TRAIN, {1, 2, 3}};
    return points;
}

static el_metrics_writer *open_writer(const char *folder)
{
    el_metrics_writer *writer;
    el_error err;
    assert_ok(el_metrics_writer_create(folder, &writer, &err));
    return writer;
}

static void plot(const char *folder, size_t fork_at, size_t count)
{
    el_metrics_writer *writer = open_writer(folder);
    el_metrics_writer_plot(writer, history(fork_at), count);
    el_metrics_writer_destroy(writer, TIMEOUT_MS);
}

static el_path path_of(const char *folder, const char *name)
{
    el_path path;
    el_error err;
    assert_ok(el_path_join(&path, folder, name, &err));
    return path;
}

static char *read_all(const char *folder, const char *name, size_t *bytes)
{
    char *text;
    el_error err;
    assert_ok(el_read_file(path_of(folder, name).text, 1 << 20, EL_IO, &text, bytes, &err));
    return text;
}

/* From `folder` on. There must be just one. */
static el_path curve_in(const char *folder)
{
    glob_t found;
    assert_int_equal(glob(path_of(folder, "tensorboard/*").text, 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 1);
    el_path name = path_of("tensorboard", el_path_name(found.gl_pathv[0]));
    globfree(&found);
    assert_true(el_starts_with(name.text, "tensorboard/" EL_CURVE_NAME));
    return name;
}

/* Compares with what one undisturbed writer makes. */
static void assert_curve(const char *folder, size_t fork_at, size_t count)
{
    el_error err;
    el_path clean = path_of(folder, "clean");
    assert_ok(el_remove_tree(clean.text, &err));
    assert_ok(el_make_folder(clean.text, &err));
    plot(clean.text, fork_at, count);
    size_t bytes[2];
    char *actual = read_all(folder, curve_in(folder).text, &bytes[0]);
    char *expected = read_all(clean.text, curve_in(clean.text).text, &bytes[1]);
    assert_true(bytes[1] > 60 * count);
    assert_int_equal(bytes[0], bytes[1]);
    assert_memory_equal(actual, expected, bytes[0]);
    free(actual);
    free(expected);
}

static void a_new_writer_mends_a_torn_record_and_fills_the_gap(void **state)
{
    plot(*state, POINTS, 600);
    assert_int_equal(truncate(path_of(*state, curve_in(*state).text).text, 40001), 0);
    plot(*state, POINTS, POINTS);
    assert_curve(*state, POINTS, POINTS);
}

static void steps_that_are_trained_again_replace_the_old_ones(void **state)
{
    el_metrics_writer *writer = open_writer(*state);
    el_metrics_writer_plot(writer, history(POINTS), 900);
    el_metrics_writer_plot(writer, history(500), 901);
    el_metrics_writer_plot(writer, history(300), 301);
    el_metrics_writer_destroy(writer, TIMEOUT_MS);
    assert_curve(*state, 300, 301);
}

/* A running TensorBoard reads on in the names that it knows, and then in later ones. */
static void a_file_only_grows_and_any_other_curve_has_a_later_name(void **state)
{
    el_error err;
    assert_ok(el_make_folder(path_of(*state, "tensorboard").text, &err));
    assert_ok(el_replace_file(path_of(*state, "tensorboard/" EL_CURVE_NAME).text, "old", 3, &err));
    plot(*state, POINTS, 600);
    el_path first = curve_in(*state);
    assert_true(strcmp(first.text, "tensorboard/" EL_CURVE_NAME) > 0);
    plot(*state, POINTS, 700);
    assert_string_equal(curve_in(*state).text, first.text);
    plot(*state, 500, 501);
    el_path restored = curve_in(*state);
    assert_true(strcmp(restored.text, first.text) > 0);
    assert_ok(el_remove_tree(path_of(*state, "tensorboard").text, &err));
    plot(*state, 500, 501);
    assert_true(strcmp(curve_in(*state).text, restored.text) > 0);
}

static void a_writer_that_is_behind_cuts_nothing_off(void **state)
{
    plot(*state, POINTS, POINTS);
    plot(*state, POINTS, 10);
    assert_curve(*state, POINTS, POINTS);
}

static void writers_side_by_side_make_one_curve(void **state)
{
    plot(*state, POINTS, POINTS);
    el_metrics_writer *writers[] = {open_writer(*state), open_writer(*state), open_writer(*state)};
    const elastic_point *points = history(200);
    for (size_t count = 201; count <= POINTS; count++)
        for (size_t i = 0; i < EL_COUNT(writers); i++)
            el_metrics_writer_plot(writers[i], points, count);
    for (size_t i = 0; i < EL_COUNT(writers); i++)
        el_metrics_writer_destroy(writers[i], TIMEOUT_MS);
    assert_curve(*state, 200, POINTS);
}

static void a_line_that_does_not_fit_leaves_no_part_behind(void **state)
{
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){16, usual.rlim_max}), 0);
    el_metrics_writer *writer = open_writer(*state);
    el_metrics_writer_append(writer, "logs/a", "head\n", "one\n");
    el_metrics_writer_append(writer, "logs/a", "head\n", "far too long a line\n");
    el_metrics_writer_append(writer, "logs/a", "head\n", "two\n");
    el_metrics_writer_destroy(writer, TIMEOUT_MS);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    size_t bytes;
    char *text = read_all(*state, "logs/a", &bytes);
    assert_string_equal(text, "head\none\ntwo\n");
    free(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(a_new_writer_mends_a_torn_record_and_fills_the_gap),
        folder_test(steps_that_are_trained_again_replace_the_old_ones),
        folder_test(a_file_only_grows_and_any_other_curve_has_a_later_name),
        folder_test(a_writer_that_is_behind_cuts_nothing_off),
        folder_test(writers_side_by_side_make_one_curve),
        folder_test(a_line_that_does_not_fit_leaves_no_part_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
