/* The store's side of a save, on real folders. The simulator runs the protocol around it. */
#include "fixture.h"

#include <signal.h>
#include <sys/resource.h>

#include "storage/local_shards.h"
#include "trainer/core/save/writing.h"

#define UNPUBLISHED "checkpoints/.partial-step-00000005-00000000000001"

/* Two nodes of one rank each, which are about to save one step. */
typedef struct {
    el_snapshot state;
    el_store stores[2];
    el_writing ranks[2];
    atomic_bool cancelled;
} pair;

static void pair_init(pair *p, const char *first, const char *second, size_t replicas,
                      uint64_t weight_count)
{
    el_error err;
    el_seat seats[] = {{.node = "a"}, {.node = "b"}};
    *p = (pair){make_state(5, weight_count), .stores = {store_of(first), store_of(second)}};
    for (size_t i = 0; i < 2; i++) {
        el_writing *rank = &p->ranks[i];
        el_shard_duty duty =
            el_shard_duty_of(&(el_generation){.seats = seats, .world = 2}, i, replicas);
        assert_ok(el_writing_init(rank, 5, 1, &duty, &err));
        for (size_t j = 0; j < p->state.layout.count; j++)
            assert_ok(el_layout_add(&rank->manifest.layout, &p->state.layout.tensors[j], &err));
        rank->manifest.run = json_incref(p->state.run);
        rank->source = el_bytes_in_memory(p->state.bytes);
    }
}

static void pair_deinit(pair *p)
{
    for (size_t i = 0; i < 2; i++)
        el_writing_deinit(&p->ranks[i]);
    el_snapshot_deinit(&p->state);
}

static el_status put(pair *p, size_t rank, el_error *err)
{
    return el_writing_put(&p->ranks[rank], &p->stores[rank], &p->cancelled, err);
}

static void put_both_and_swap_records(pair *p)
{
    el_error err;
    for (size_t i = 0; i < 2; i++) {
        assert_ok(put(p, i, &err));
        p->ranks[1 - i].records[i] = p->ranks[i].records[i];
    }
}

static void assert_saved(const pair *p, const char *work_dir)
{
    el_error err;
    el_snapshot loaded;
    el_path path;
    assert_ok(el_catalog_load_source(work_dir, &loaded, &path, &err));
    assert_same_state(&loaded, &p->state);
    assert_int_equal(count_files(path.text), 3);
    assert_false(has_file(work_dir, UNPUBLISHED));
    el_snapshot_deinit(&loaded);
}

static void a_shared_folder_has_one_publisher_and_a_whole_checkpoint(void **folder)
{
    el_error err;
    pair p;
    pair_init(&p, *folder, *folder, 0, 100);
    assert_true(p.ranks[0].duty.publishes && !p.ranks[1].duty.publishes);
    put_both_and_swap_records(&p);
    assert_int_equal(el_catalog_newest(p.stores).step, 0);
    assert_ok(el_writing_publish(p.ranks, p.stores, &err));
    assert_saved(&p, *folder);
    pair_deinit(&p);
}

static void without_replicas_a_shard_in_another_folder_is_never_published(void **folder)
{
    el_error err;
    pair p;
    pair_init(&p, path_in(*folder, "a").text, path_in(*folder, "b").text, 0, 100);
    put_both_and_swap_records(&p);
    assert_int_equal(el_writing_publish(p.ranks, p.stores, &err), EL_IO);
    assert_contains(err.message, "do the nodes share that folder?");
    assert_int_equal(el_catalog_newest(p.stores).step, 0);
    pair_deinit(&p);
}

static void with_replicas_each_folder_publishes_its_own_shards(void **folder)
{
    el_error err;
    pair p;
    pair_init(&p, path_in(*folder, "a").text, path_in(*folder, "b").text, 1, 100);
    put_both_and_swap_records(&p);
    for (size_t i = 0; i < 2; i++) {
        el_writing *rank = &p.ranks[i];
        assert_ok(el_writing_publish(rank, &p.stores[i], &err));
        assert_string_equal(el_remote_shards(&p.stores[i], rank->name.text, &rank->manifest).text,
                            i == 0 ? "1" : "0");
    }
    pair_deinit(&p);
}

static void where_copies_differ_the_manifest_describes_the_one_that_is_there(void **folder)
{
    el_error err;
    pair p;
    pair_init(&p, *folder, *folder, 1, 100);
    put_both_and_swap_records(&p);
    p.ranks[0].records[1].copies_differ = true;
    p.ranks[0].records[1].info.hash.text[0] = 'x';
    assert_ok(el_writing_publish(p.ranks, p.stores, &err));
    assert_saved(&p, *folder);
    pair_deinit(&p);
}

static void a_save_whose_folder_is_removed_fails(void **folder)
{
    el_error err;
    pair p;
    pair_init(&p, *folder, *folder, 0, 100);
    put_both_and_swap_records(&p);
    assert_ok(el_remove_tree(path_in(*folder, UNPUBLISHED).text, &err));
    assert_int_equal(el_manifest_publish(p.stores, p.ranks->name.text, &p.ranks->manifest, &err),
                     EL_IO);
    assert_contains(err.message, "was removed before it was complete");
    pair_deinit(&p);
}

static void a_full_disk_or_a_cancellation_fails_the_save_and_leaves_no_file(void **folder)
{
    el_error err;
    pair p;
    pair_init(&p, *folder, *folder, 0, 1000000);
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    assert_ptr_not_equal(signal(SIGXFSZ, SIG_IGN), SIG_ERR);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, before.rlim_max}), 0);
    el_status status = put(&p, 0, &err);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
    assert_int_equal(status, EL_IO);
    assert_contains(err.message, "the disk may be full");
    p.cancelled = true;
    assert_int_equal(put(&p, 1, &err), EL_PEER_LOST);
    assert_int_equal(count_files(path_in(*folder, UNPUBLISHED).text), 0);

    p.cancelled = false;
    put_both_and_swap_records(&p);
    assert_ok(el_writing_publish(p.ranks, p.stores, &err));
    assert_saved(&p, *folder);
    pair_deinit(&p);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(a_shared_folder_has_one_publisher_and_a_whole_checkpoint),
        folder_test(without_replicas_a_shard_in_another_folder_is_never_published),
        folder_test(with_replicas_each_folder_publishes_its_own_shards),
        folder_test(where_copies_differ_the_manifest_describes_the_one_that_is_there),
        folder_test(a_save_whose_folder_is_removed_fails),
        folder_test(a_full_disk_or_a_cancellation_fails_the_save_and_leaves_no_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
