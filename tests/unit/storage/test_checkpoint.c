#include "fixture.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/machine.h"
#include "common/base/text.h"

#define SHARD "shard-00001-of-00002.lmdb"

static void assert_round_trip(const char *work_dir, const el_snapshot *state, size_t ranks)
{
    el_error err;
    el_snapshot loaded;
    el_path found;
    el_path path = save_state(work_dir, state, (el_token)ranks, ranks);
    assert_int_equal(count_files(path.text), ranks + 1);
    assert_ok(el_catalog_load_source(path.text, &loaded, &found, &err));
    assert_same_state(&loaded, state);
    el_snapshot_deinit(&loaded);
}

static void assert_refused(const char *folder, el_status status, const char *message)
{
    el_error err;
    el_checkpoint checkpoint;
    el_store store = el_store_in_folder(folder);
    assert_int_equal(el_checkpoint_load(&store, "", &checkpoint, &err), status);
    assert_contains(err.message, folder);
    assert_contains(err.message, message);
}

static void any_number_of_ranks_saves_the_same_state(void **folder)
{
    el_snapshot state = make_state(7, 1400001);
    for (size_t ranks = 1; ranks <= 8; ranks++)
        assert_round_trip(*folder, &state, ranks);
    el_snapshot_deinit(&state);
}

static void shares_and_whole_states_may_be_empty(void **folder)
{
    el_snapshot state = make_state(7, 0);
    assert_round_trip(*folder, &state, 8);
    el_layout_deinit(&state.layout);
    assert_round_trip(*folder, &state, 2);
    el_snapshot_deinit(&state);
}

static void thousands_of_small_tensors_with_long_names_fit(void **folder)
{
    el_error err;
    el_snapshot state = {.run = json_object()};
    for (uint64_t i = 0; i < 10000; i++) {
        char name[EL_TENSOR_NAME_LIMIT + 1];
        el_format(name, sizeof name, "%-400zu", (size_t)el_random(1, i));
        el_tensor_info tensor = {name, "U8", .dims = 1, .shape = {1500 + i % 200}};
        assert_ok(el_layout_add(&state.layout, &tensor, &err));
    }
    state.bytes = el_allocate_aligned(state.layout.total_bytes);
    assert_round_trip(*folder, &state, 1);
    el_snapshot_deinit(&state);
}

static void gaps_load_as_zeros(void **folder)
{
    el_error err;
    el_snapshot state = make_state(7, 100);
    state.bytes[40] = 0xff;
    el_checkpoint loaded;
    el_store store = el_store_in_folder(save_state(*folder, &state, 1, 1).text);
    assert_ok(el_checkpoint_load(&store, "", &loaded, &err));
    assert_int_equal(loaded.bytes[40], 0);
    el_checkpoint_deinit(&loaded);
    el_snapshot_deinit(&state);
}

static size_t length_of(const char *folder, const char *name)
{
    el_error err;
    uint64_t bytes;
    assert_ok(el_stored_length(path_in(folder, name).text, &bytes, &err));
    return bytes;
}

static void assert_flips_are_damage(const char *folder, const char *name, size_t stride)
{
    size_t bits = 8 * length_of(folder, name);
    for (size_t bit = 0; bit < bits; bit += stride) {
        flip_bit(folder, name, bit);
        assert_refused(folder, EL_DAMAGED, name);
        flip_bit(folder, name, bit);
    }
}

static void a_flipped_bit_anywhere_is_damage(void **folder)
{
    el_path path = save_step(*folder, 7);
    assert_flips_are_damage(path.text, EL_MANIFEST_FILE, 1);
    assert_flips_are_damage(path.text, SHARD, 251);
}

static void a_short_missing_or_odd_file_is_damage(void **folder)
{
    const char *const names[] = {SHARD, EL_MANIFEST_FILE};
    for (size_t i = 0; i < EL_COUNT(names); i++) {
        el_path path = save_step(*folder, i);
        el_path file = path_in(path.text, names[i]);
        assert_int_equal(truncate(file.text, (off_t)length_of(path.text, names[i]) - 1), 0);
        assert_refused(path.text, EL_DAMAGED, names[i]);
        assert_int_equal(truncate(file.text, 0), 0);
        assert_refused(path.text, EL_DAMAGED, names[i]);
        assert_int_equal(truncate(file.text, 1 << 30), 0);
        assert_refused(path.text, EL_DAMAGED, names[i]);
        assert_int_equal(unlink(file.text), 0);
        assert_refused(path.text, EL_DAMAGED, "is missing");
        assert_int_equal(mkfifo(file.text, 0600), 0);
        assert_refused(path.text, EL_DAMAGED, "not a plain file");
    }
}

static void a_manifest_is_not_trusted_for_its_checksum(void **folder)
{
    const char *const edits[][3] = {
        {"elastic-train-checkpoint", "other", "does not name the checkpoint format"},
        {"\"step\": ", "\"step\": -", "\"step\""},
        {"\"run\"", "\"walk\"", "\"run\""},
        {"\"run\"", "run", "line "},
        {"\"shards\"", "\"parts\"", "does not list"},
        {SHARD, "../" SHARD, "bad file name"},
        {"\"bytes\": ", "\"bytes\": -", "bad file name, length or hash"},
        {"F16", "F17", "unknown element type"},
        {" 100\n", " 100000000000\n", "larger than its shards"},
        {" 100\n", " 101\n", "lacks the"},
        {"fc.weight", "fc.bias", "lacks the"},
    };
    for (size_t i = 0; i < EL_COUNT(edits); i++) {
        el_path path = save_step(*folder, i + 1);
        edit_manifest(path.text, edits[i][0], edits[i][1]);
        assert_refused(path.text, EL_DAMAGED, edits[i][2]);
    }
}

static void a_later_format_is_not_damage(void **folder)
{
    el_path path = save_step(*folder, 7);
    mark_as_later_release(path.text);
    assert_refused(path.text, EL_INVALID, "written by a later release");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(any_number_of_ranks_saves_the_same_state),
        folder_test(shares_and_whole_states_may_be_empty),
        folder_test(thousands_of_small_tensors_with_long_names_fit),
        folder_test(gaps_load_as_zeros),
        folder_test(a_flipped_bit_anywhere_is_damage),
        folder_test(a_short_missing_or_odd_file_is_damage),
        folder_test(a_manifest_is_not_trusted_for_its_checksum),
        folder_test(a_later_format_is_not_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
