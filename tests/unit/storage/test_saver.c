#include "fixture.h"

#include <sys/resource.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "storage/partial.h"

/* Two ranks that are about to save one step. */
typedef struct {
    el_snapshot state;
    el_saver *savers[2];
    el_partial paths;
    atomic_int completions;
} pair;

static void pair_init(pair *ranks, const char *work_dir, uint64_t weight_count)
{
    el_error err;
    el_path path;
    *ranks = (pair){.state = make_state(5, weight_count)};
    assert_ok(el_catalog_new_path(&path, work_dir, 5, 1, &err));
    assert_ok(el_partial_init(&ranks->paths, path.text, &err));
    for (size_t i = 0; i < 2; i++)
        assert_ok(el_saver_create(&ranks->savers[i], &err));
}

static void pair_deinit(pair *ranks)
{
    for (size_t i = 0; i < 2; i++)
        el_saver_destroy(ranks->savers[i]);
    el_snapshot_deinit(&ranks->state);
}

static void count_completion(void *user, const char *path)
{
    pair *ranks = user;
    if (el_is_folder(path)) ranks->completions++;
}

static void start(pair *ranks, size_t index)
{
    start_share(ranks->savers[index], &ranks->state,
                (el_save){.path = ranks->paths.final,
                          .step = 5,
                          .index = index,
                          .count = 2,
                          .on_complete = count_completion,
                          .user = ranks});
}

static void start_and_await_waiting(pair *ranks, size_t index)
{
    el_error why;
    start(ranks, index);
    uint64_t deadline_ms = el_now_ms() + PATIENCE_MS;
    while (el_saver_state(ranks->savers[index], &why) != EL_SAVE_WAITING) {
        assert_true(el_now_ms() < deadline_ms);
        el_saver_wait(ranks->savers[index], 1);
    }
}

static void assert_ends(pair *ranks, size_t index, el_save_state state, const char *message)
{
    el_error why = {0};
    assert_int_equal(settle(ranks->savers[index], &why), state);
    assert_contains(why.message, message);
}

static void assert_saved(const pair *ranks)
{
    el_error err;
    el_snapshot loaded;
    el_path path;
    assert_ok(el_catalog_load_source(ranks->paths.final.text, &loaded, &path, &err));
    assert_same_state(&loaded, &ranks->state);
    assert_int_equal(count_files(path.text), 3);
    assert_false(el_exists(ranks->paths.folder.text));
    el_snapshot_deinit(&loaded);
}

static void a_checkpoint_appears_with_its_last_shard_and_every_rank_hears(void **folder)
{
    pair ranks;
    pair_init(&ranks, *folder, 100);
    assert_ends(&ranks, 0, EL_SAVE_IDLE, "");
    start_and_await_waiting(&ranks, 0);
    assert_false(el_exists(ranks.paths.final.text));
    start(&ranks, 1);
    assert_ends(&ranks, 0, EL_SAVE_COMPLETE, "");
    assert_ends(&ranks, 1, EL_SAVE_COMPLETE, "");
    assert_int_equal(ranks.completions, 2);
    assert_saved(&ranks);
    pair_deinit(&ranks);
}

static void a_shard_outlives_its_cancelled_saver(void **folder)
{
    pair ranks;
    pair_init(&ranks, *folder, 100);
    start_and_await_waiting(&ranks, 0);
    el_saver_cancel(ranks.savers[0]);
    assert_ends(&ranks, 0, EL_SAVE_IDLE, "");
    start(&ranks, 1);
    assert_ends(&ranks, 1, EL_SAVE_COMPLETE, "");
    assert_int_equal(ranks.completions, 1);

    start(&ranks, 0);
    assert_ends(&ranks, 0, EL_SAVE_COMPLETE, "");
    assert_saved(&ranks);
    pair_deinit(&ranks);
}

static void destroying_a_waiting_saver_returns(void **folder)
{
    pair ranks;
    pair_init(&ranks, *folder, 100);
    start_and_await_waiting(&ranks, 0);
    pair_deinit(&ranks);
    assert_int_equal(ranks.completions, 0);
}

static void another_rank_publishes_when_the_first_gives_up(void **folder)
{
    el_error err;
    pair ranks;
    pair_init(&ranks, *folder, 100);
    start_and_await_waiting(&ranks, 0);
    el_path manifest = path_in(ranks.paths.folder.text, EL_MANIFEST_FILE);
    /* A dangling link loses every rank the election, yet stops none from writing its shard. */
    assert_int_equal(symlink("nowhere", manifest.text), 0);
    start_and_await_waiting(&ranks, 1);
    assert_false(el_exists(ranks.paths.final.text));
    assert_ok(el_remove_tree(manifest.text, &err));
    assert_ends(&ranks, 0, EL_SAVE_COMPLETE, "");
    assert_ends(&ranks, 1, EL_SAVE_COMPLETE, "");
    assert_saved(&ranks);
    pair_deinit(&ranks);
}

static void a_save_whose_folder_is_removed_fails(void **folder)
{
    el_error err;
    pair ranks;
    pair_init(&ranks, *folder, 100);
    start_and_await_waiting(&ranks, 0);
    assert_ok(el_remove_tree(ranks.paths.folder.text, &err));
    assert_ends(&ranks, 0, EL_SAVE_FAILED, "was removed before it was complete");
    pair_deinit(&ranks);
}

static void a_full_disk_fails_the_save_and_leaves_no_file(void **folder)
{
    pair ranks;
    pair_init(&ranks, *folder, 1000000);
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, before.rlim_max}), 0);
    start(&ranks, 0);
    el_saver_wait(ranks.savers[0], PATIENCE_MS);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
    assert_ends(&ranks, 0, EL_SAVE_FAILED, "the disk may be full");
    assert_int_equal(count_files(ranks.paths.folder.text), 0);

    start(&ranks, 0);
    start(&ranks, 1);
    assert_ends(&ranks, 0, EL_SAVE_COMPLETE, "");
    assert_saved(&ranks);
    pair_deinit(&ranks);
}

static void a_cancelled_write_leaves_no_file(void **folder)
{
    el_error err;
    el_snapshot state = make_state(5, 100);
    el_shard shard = {*folder, &state.layout, 0, 1};
    el_shard_info info;
    atomic_bool cancelled = true;
    assert_int_equal(el_shard_write(&shard, state.bytes, &cancelled, &info, &err), EL_IO);
    assert_int_equal(count_files(*folder), 0);
    el_snapshot_deinit(&state);
}

static void ranks_that_finish_together_publish_once(void **folder)
{
    el_snapshot state = make_state(5, 100);
    for (el_token token = 1; token <= 40; token++)
        assert_int_equal(count_files(save_state(*folder, &state, token, 4).text), 5);
    assert_int_equal(count_files(path_in(*folder, "checkpoints").text), 40);
    el_snapshot_deinit(&state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(a_checkpoint_appears_with_its_last_shard_and_every_rank_hears),
        folder_test(a_shard_outlives_its_cancelled_saver),
        folder_test(destroying_a_waiting_saver_returns),
        folder_test(another_rank_publishes_when_the_first_gives_up),
        folder_test(a_save_whose_folder_is_removed_fails),
        folder_test(a_full_disk_fails_the_save_and_leaves_no_file),
        folder_test(a_cancelled_write_leaves_no_file),
        folder_test(ranks_that_finish_together_publish_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
