/* Another version of LMDB, in this process or in the one that wrote a shard, is no damage. */
#include "fixture.h"

#include <stdlib.h>

#define SHARD "shard-00001-of-00002.lmdb"

static int loaded_version[3];

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name */
char *__wrap_mdb_version(int *major, int *minor, int *patch);

char *__wrap_mdb_version(int *major, int *minor, int *patch)
{
    if (major) {
        *major = loaded_version[0];
        *minor = loaded_version[1];
        *patch = loaded_version[2];
    }
    return "LMDB";
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void load_version(int major, int minor, int patch)
{
    loaded_version[0] = major;
    loaded_version[1] = minor;
    loaded_version[2] = patch;
}

static void assert_run_is_refused(const char *work_dir, const char *checkpoint, const char *words)
{
    el_error err;
    el_snapshot state;
    el_path found;
    el_loaded loaded;
    assert_int_equal(load_newest(work_dir, 0, &loaded, &err), EL_INVALID);
    el_loaded_deinit(&loaded);
    assert_contains(err.message, words);
    assert_int_equal(el_catalog_load_source(work_dir, &state, &found, &err), EL_INVALID);
    assert_contains(err.message, words);
    assert_false(has_file(checkpoint, EL_DAMAGE_NOTE_FILE));
}

static void another_library_is_refused_before_anything_is_saved_or_read(void **folder)
{
    el_error err;
    el_manifest manifest;
    el_checkpoint_name name;
    el_store store = store_of(*folder);
    load_version(1, 0, 2);
    assert_int_equal(el_catalog_peek(&store, &manifest, &name, &err), EL_INVALID);
    load_version(0, 9, 24);
    el_path path = save_step(*folder, 7);
    load_version(1, 0, 2);
    assert_run_is_refused(*folder, path.text, "has loaded 1.0.2");
    load_version(0, 9, 90);
    assert_run_is_refused(*folder, path.text, "has loaded 0.9.90");
}

static el_digest hash_of_shard(const char *checkpoint)
{
    el_error err;
    char *bytes;
    size_t count;
    assert_ok(el_read_file(path_in(checkpoint, SHARD).text, 1 << 26, EL_IO, &bytes, &count, &err));
    el_digest hash = el_hash(bytes, count);
    free(bytes);
    return hash;
}

static void a_shard_of_another_version_is_not_passed_over_for_an_older_one(void **folder)
{
    /* After the first page's header come a magic number and the format's version. */
    const size_t magic_bit = 8 * (sizeof(size_t) + 8);
    load_version(0, 9, 24);
    save_step(*folder, 6);
    for (size_t field = 0; field < 2; field++) {
        el_path path = save_step(*folder, 7 + field);
        el_digest before = hash_of_shard(path.text);
        flip_bit(path.text, SHARD, magic_bit + 32 * field + 1);
        edit_manifest(path.text, before.text, hash_of_shard(path.text).text);
        assert_run_is_refused(*folder, path.text,
                              "is intact, but was written with another version");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(another_library_is_refused_before_anything_is_saved_or_read),
        folder_test(a_shard_of_another_version_is_not_passed_over_for_an_older_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
