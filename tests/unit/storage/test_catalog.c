#include "fixture.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "storage/prune.h"

#define SHARD "shard-00000-of-00002.lmdb"

/* `expected` is the steps in order, each followed by "!" if it has a note, and a space. */
static void assert_listed(const char *work_dir, const char *expected)
{
    el_error err;
    el_catalog catalog;
    char steps[256] = "";
    el_store store = store_of(work_dir);
    assert_ok(el_catalog_list(&store, &catalog, &err));
    for (size_t i = 0; i < catalog.count; i++)
        el_append(steps, sizeof steps, "%" PRIu64 "%s ", catalog.entries[i].step,
                  catalog.entries[i].damaged ? "!" : "");
    el_catalog_deinit(&catalog);
    assert_string_equal(steps, expected);
}

/* The step that was loaded, or -1 if none was found. */
static int64_t load_step(const char *work_dir, uint64_t min_step)
{
    el_error err;
    el_loaded loaded;
    assert_ok(load_newest(work_dir, min_step, &loaded, &err));
    int64_t step = loaded.found ? (int64_t)loaded.manifest.step : -1;
    if (loaded.found) {
        el_snapshot expected = make_state((uint64_t)step, 100);
        assert_same_state(&(el_snapshot){loaded.manifest.layout, loaded.manifest.run, loaded.bytes},
                          &expected);
        el_snapshot_deinit(&expected);
    }
    el_loaded_deinit(&loaded);
    return step;
}

static void assert_load_fails(const char *work_dir, el_status status, const char *message)
{
    el_error err;
    el_loaded loaded;
    assert_int_equal(load_newest(work_dir, 0, &loaded, &err), status);
    assert_contains(err.message, message);
    el_loaded_deinit(&loaded);
}

static el_path make_entry(const char *work_dir, const char *name)
{
    el_error err;
    el_path path = path_in(store_of(work_dir).location.text, name);
    assert_ok(el_make_folder(path.text, &err));
    return path;
}

/* Release *run, which is NULL if there is no checkpoint. */
static el_status peek(const char *work_dir, json_t **run, el_path *path, el_error *err)
{
    el_store store = store_of(work_dir);
    el_manifest manifest;
    el_checkpoint_name name = {""};
    EL_TRY(el_catalog_peek(&store, &manifest, &name, err));
    *run = json_incref(manifest.run);
    *path = el_store_show(&store, name.text, NULL);
    el_manifest_deinit(&manifest);
    return EL_OK;
}

static el_status prune(const char *work_dir, const char *path, size_t keep, el_error *err)
{
    el_store store = store_of(work_dir);
    return el_prune(&store, el_path_name(path), (el_prune_rules){.keep = keep, .spare_best = true},
                    err);
}

static void an_unused_work_folder_has_nothing(void **folder)
{
    el_error err;
    el_path path;
    json_t *run = json_null();
    assert_listed(*folder, "");
    assert_int_equal(load_step(*folder, 0), -1);
    assert_ok(peek(*folder, &run, &path, &err));
    assert_null(run);
}

static void only_our_names_are_listed_and_the_newest_first(void **folder)
{
    save_step(*folder, 99999999);
    save_step(*folder, 100000000);
    save_step(*folder, 0);
    make_entry(*folder, ".partial-step-00000007-00000000000001");
    make_entry(*folder, "step-00000007-00000000000001.copy");
    make_entry(*folder, "step-7-1");
    make_entry(*folder, "step-");
    assert_listed(*folder, "100000000 99999999 0 ");
}

static void of_one_step_the_evaluated_is_newer_and_then_the_finished(void **folder)
{
    el_error err;
    el_snapshot state = make_state(9, 100);
    save_state(*folder, &state, 1, 1);
    save_state(*folder, &state, 3, 1);
    json_object_set_new(state.run, "evaluated_step", json_integer(9));
    el_path evaluated = save_state(*folder, &state, 2, 1);
    json_t *run;
    el_path path;
    assert_ok(peek(*folder, &run, &path, &err));
    assert_string_equal(path.text, evaluated.text);
    assert_true(json_equal(run, state.run));
    json_decref(run);

    json_object_set_new(state.run, "cut_short", json_true());
    el_path finished = save_state(*folder, &state, 4, 1);
    assert_ok(peek(*folder, &run, &path, &err));
    assert_string_equal(path.text, finished.text);
    json_decref(run);
    el_snapshot_deinit(&state);
}

static void a_damaged_checkpoint_gets_a_note_and_loses_it_once_mended(void **folder)
{
    save_step(*folder, 1);
    el_path newest = save_step(*folder, 2);
    flip_bit(newest.text, SHARD, 70000);
    assert_int_equal(load_step(*folder, 0), 1);
    assert_int_equal(load_step(*folder, 2), -1);
    char *note = read_text(path_in(newest.text, "damaged.txt").text);
    assert_contains(note, SHARD);
    free(note);

    flip_bit(newest.text, SHARD, 70000);
    assert_int_equal(load_step(*folder, 1), 1);
    assert_listed(*folder, "2! 1 ");
    assert_int_equal(load_step(*folder, 0), 2);
    assert_listed(*folder, "2 1 ");
}

static void a_run_does_not_start_afresh_over_damaged_checkpoints(void **folder)
{
    flip_bit(save_step(*folder, 1).text, EL_MANIFEST_FILE, 9);
    assert_int_equal(load_step(*folder, 1), -1);
    el_error err;
    el_loaded loaded;
    assert_ok(load_newest(*folder, 0, &loaded, &err));
    assert_true(loaded.passed_over && !loaded.found);
    el_loaded_deinit(&loaded);
    el_snapshot state;
    el_path path;
    assert_int_equal(el_catalog_load_source(*folder, &state, &path, &err), EL_DAMAGED);
    assert_contains(err.message, "every checkpoint");
}

static void a_checkpoint_under_the_name_of_another_step_is_passed_over(void **folder)
{
    el_path wrong = path_in(store_of(*folder).location.text, el_checkpoint_named(9, 1).text);
    assert_int_equal(rename(save_step(*folder, 1).text, wrong.text), 0);
    save_step(*folder, 2);
    assert_int_equal(load_step(*folder, 0), 2);
}

static void a_file_that_cannot_be_read_is_not_called_damaged(void **folder)
{
    save_step(*folder, 1);
    el_path shard = path_in(save_step(*folder, 2).text, SHARD);
    /* Unlike a permission, a loop of links stops root too. */
    assert_int_equal(unlink(shard.text), 0);
    assert_int_equal(symlink(SHARD, shard.text), 0);
    assert_load_fails(*folder, EL_IO, SHARD);
    assert_listed(*folder, "2 1 ");
}

static void peeking_reads_only_manifests_and_writes_nothing(void **folder)
{
    el_error err;
    flip_bit(save_step(*folder, 1).text, SHARD, 9);
    flip_bit(save_step(*folder, 2).text, EL_MANIFEST_FILE, 9);
    json_t *run;
    el_path path;
    assert_ok(peek(*folder, &run, &path, &err));
    assert_int_equal(el_json_integer(run, "step"), 1);
    assert_listed(*folder, "2 1 ");
    json_decref(run);
}

static void a_later_release_is_never_skipped_or_pruned(void **folder)
{
    el_error err;
    save_step(*folder, 1);
    mark_as_later_release(save_step(*folder, 2).text);
    assert_load_fails(*folder, EL_INVALID, "later release");
    json_t *run;
    el_path path;
    assert_int_equal(peek(*folder, &run, &path, &err), EL_INVALID);
    assert_ok(prune(*folder, save_step(*folder, 3).text, 1, &err));
    assert_listed(*folder, "3 2 ");
}

static void a_source_is_a_work_folder_its_checkpoints_or_one_of_them(void **folder)
{
    el_error err;
    el_path good = save_step(*folder, 2);
    el_path moved = path_in(*folder, "kept");
    assert_int_equal(rename(save_step(*folder, 1).text, moved.text), 0);
    flip_bit(save_step(*folder, 3).text, SHARD, 9);
    el_path inner = path_in(*folder, "checkpoints/");
    const char *const cases[][2] = {{*folder, good.text},
                                    {inner.text, good.text},
                                    {good.text, good.text},
                                    {moved.text, moved.text}};
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        el_snapshot loaded;
        el_path path;
        assert_ok(el_catalog_load_source(cases[i][0], &loaded, &path, &err));
        assert_string_equal(path.text, cases[i][1]);
        el_snapshot_deinit(&loaded);
    }
    assert_listed(*folder, "3 2 ");
}

static void pruning_counts_only_undamaged_checkpoints_and_spares_later_ones(void **folder)
{
    el_error err;
    save_step(*folder, 1);
    save_step(*folder, 2);
    flip_bit(save_step(*folder, 3).text, SHARD, 9);
    assert_int_equal(load_step(*folder, 0), 2);
    el_path complete = save_step(*folder, 4);
    el_path later = save_step(*folder, 5);
    assert_ok(prune(*folder, complete.text, 0, &err));
    assert_listed(*folder, "5 4 3! 2 1 ");
    assert_ok(prune(*folder, complete.text, 2, &err));
    assert_listed(*folder, "5 4 3! 2 ");
    assert_ok(prune(*folder, later.text, 1, &err));
    assert_listed(*folder, "5 ");
    assert_ok(prune(*folder, complete.text, 1, &err));
    assert_int_equal(count_files(path_in(*folder, "checkpoints").text), 1);
}

static void pruning_removes_leftovers_up_to_its_step_and_nothing_foreign(void **folder)
{
    el_error err;
    el_path older = make_entry(*folder, ".partial-step-00000003-00000000000007");
    el_path same = make_entry(*folder, ".partial-step-00000004-00000000000007");
    /* As a run of the first release leaves them. */
    assert_ok(el_replace_file(path_in(older.text, "receipt-00000.json").text, "{}", 2, &err));
    assert_ok(el_replace_file(path_in(same.text, EL_MANIFEST_FILE).text, "", 0, &err));
    make_entry(*folder, ".partial-step-00000005-00000000000007");
    make_entry(*folder, ".partial-mine");
    make_entry(*folder, "step-00000001-keep");
    assert_ok(prune(*folder, save_step(*folder, 4).text, 0, &err));
    assert_false(el_exists(older.text) || el_exists(same.text));
    assert_int_equal(count_files(path_in(*folder, "checkpoints").text), 4);
}

typedef struct {
    const char *work_dir;
    atomic_bool stop;
    el_error err;
} reader;

static void *load_until_stopped(void *user)
{
    reader *self = user;
    el_snapshot loaded;
    el_path path;
    while (!self->stop &&
           el_catalog_load_source(self->work_dir, &loaded, &path, &self->err) == EL_OK) {
        el_snapshot_deinit(&loaded);
        el_loaded restored;
        el_status status = load_newest(self->work_dir, 0, &restored, &self->err);
        bool found = restored.found;
        el_loaded_deinit(&restored);
        if (status != EL_OK) return self->err.message;
        if (!found) return "a restore found nothing";
    }
    return self->stop ? NULL : self->err.message;
}

static void a_source_and_a_restore_load_while_a_run_prunes_it(void **folder)
{
    el_error err;
    save_step(*folder, 1);
    reader other = {.work_dir = *folder};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, load_until_stopped, &other), 0);
    for (uint64_t step = 2; step < 100; step++)
        assert_ok(prune(*folder, save_step(*folder, step).text, 1, &err));
    other.stop = true;
    void *failure;
    assert_int_equal(pthread_join(thread, &failure), 0);
    if (failure) fail_msg("%s", (const char *)failure);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(an_unused_work_folder_has_nothing),
        folder_test(only_our_names_are_listed_and_the_newest_first),
        folder_test(of_one_step_the_evaluated_is_newer_and_then_the_finished),
        folder_test(a_damaged_checkpoint_gets_a_note_and_loses_it_once_mended),
        folder_test(a_run_does_not_start_afresh_over_damaged_checkpoints),
        folder_test(a_checkpoint_under_the_name_of_another_step_is_passed_over),
        folder_test(a_file_that_cannot_be_read_is_not_called_damaged),
        folder_test(peeking_reads_only_manifests_and_writes_nothing),
        folder_test(a_later_release_is_never_skipped_or_pruned),
        folder_test(a_source_is_a_work_folder_its_checkpoints_or_one_of_them),
        folder_test(pruning_counts_only_undamaged_checkpoints_and_spares_later_ones),
        folder_test(pruning_removes_leftovers_up_to_its_step_and_nothing_foreign),
        folder_test(a_source_and_a_restore_load_while_a_run_prunes_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
