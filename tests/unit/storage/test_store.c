/* What every implementation of the store's table must do. To add one, add a line to `kinds`. */
#include "support.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "storage/store/folder.h"

#define FIRST "step-00000005-00000000000001"
#define SECOND "step-00000007-00000000000002"

typedef struct {
    const char *name;
    el_store (*open)(const char *empty_folder);
} store_kind;

static el_store open_folder(const char *empty_folder)
{
    el_error err;
    el_path path;
    assert_ok(el_path_join(&path, empty_folder, "not/made/yet", &err));
    return el_store_in_folder(path.text);
}

static const store_kind kinds[] = {{"folder", open_folder}};
static const store_kind *kind;

static el_status write_text(void *text, const el_local_file *file, el_error *err)
{
    int fd = open(file->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    bool written = fd >= 0 && el_write_all(fd, text, strlen(text));
    el_close(&fd);
    return written ? EL_OK : el_fail_errno(err, EL_IO, "%s", file->name);
}

static el_status write_and_fail(void *text, const el_local_file *file, el_error *err)
{
    EL_TRY(write_text(text, file, err));
    return el_fail(err, EL_NOMEM, "the writer gave up on %s", file->name);
}

static el_status put(const el_store *store, const char *checkpoint, const char *file, char *text,
                     el_error *err)
{
    return store->ops->put(store, &(el_store_key){checkpoint, file, false},
                           &(el_file_callback){write_text, text}, NULL, err);
}

static el_status read_text(void *out, const el_local_file *file, el_error *err)
{
    size_t bytes;
    return el_read_file(file->path, 4096, EL_IO, out, &bytes, err);
}

static void assert_holds(const el_store *store, const char *checkpoint, const char *file,
                         const char *expected)
{
    el_error err;
    char *text = NULL;
    uint64_t bytes;
    assert_ok(store->ops->get(store, &(el_store_key){checkpoint, file, false},
                              &(el_file_callback){read_text, &text}, &bytes, &err));
    assert_string_equal(text, expected);
    assert_int_equal(bytes, strlen(expected));
    free(text);
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const el_store_entry *)a)->name.text, ((const el_store_entry *)b)->name.text);
}

/* `expected` is the steps in order, each with "?" if unpublished, "!" if damaged, and a space. */
static void assert_listed(const el_store *store, const char *expected)
{
    el_error err;
    el_store_listing listing;
    char steps[64] = "";
    assert_ok(store->ops->list(store, &listing, &err));
    if (listing.count > 0)
        qsort(listing.entries, listing.count, sizeof *listing.entries, compare_entries);
    for (size_t i = 0; i < listing.count; i++)
        el_append(steps, sizeof steps, "%d%s%s ", (int)listing.entries[i].order,
                  listing.entries[i].published ? "" : "?", listing.entries[i].damaged ? "!" : "");
    free(listing.entries);
    assert_string_equal(steps, expected);
}

static void a_new_store_is_empty_and_nothing_can_be_published_in_it(void **folder)
{
    el_error err;
    el_store store = kind->open(*folder);
    assert_listed(&store, "");
    assert_true(el_store_lacks(&store, FIRST, NULL) && el_store_lacks(&store, FIRST, "shard"));
    assert_ok(store.ops->remove(&store, &(el_store_key){.checkpoint = FIRST}, &err));
    assert_ok(store.ops->remove(&store, &(el_store_key){FIRST, "shard", false}, &err));
    assert_int_equal(store.ops->publish(&store, FIRST, "manifest", &err), EL_IO);
    assert_listed(&store, "");
}

static void shards_are_readable_at_once_and_the_manifest_is_the_commit(void **folder)
{
    el_error err;
    el_store store = kind->open(*folder);
    assert_ok(put(&store, FIRST, "shard", "one", &err));
    assert_ok(put(&store, SECOND, "shard", "two", &err));
    assert_holds(&store, FIRST, "shard", "one");
    assert_true(el_store_lacks(&store, FIRST, NULL));
    assert_true(el_store_lacks(&store, FIRST, EL_MANIFEST_FILE));
    assert_listed(&store, "5? 7? ");

    assert_ok(store.ops->publish(&store, FIRST, "manifest", &err));
    assert_true(el_store_has(&store, FIRST, NULL) && el_store_lacks(&store, FIRST, "other"));
    assert_holds(&store, FIRST, "shard", "one");
    assert_holds(&store, FIRST, EL_MANIFEST_FILE, "manifest");
    assert_listed(&store, "5 7? ");
}

static void a_put_that_fails_or_is_cancelled_changes_nothing(void **folder)
{
    el_error err;
    el_store store = kind->open(*folder);
    assert_ok(put(&store, FIRST, "old", "kept", &err));
    const char *const files[] = {"old", "new"};
    atomic_bool cancelled = true;
    for (size_t i = 0; i < EL_COUNT(files); i++) {
        const el_store_key key = {FIRST, files[i], false};
        assert_int_equal(
            store.ops->put(&store, &key, &(el_file_callback){write_and_fail, "half"}, NULL, &err),
            EL_NOMEM);
        assert_contains(err.message, files[i]);
        assert_int_equal(
            store.ops->put(&store, &key, &(el_file_callback){write_text, "late"}, &cancelled, &err),
            EL_PEER_LOST);
    }
    assert_holds(&store, FIRST, "old", "kept");
    assert_true(el_store_lacks(&store, FIRST, "new"));
}

static void a_note_and_a_mark_come_and_go(void **folder)
{
    el_error err;
    el_store store = kind->open(*folder);
    const el_store_key mark = {"", ".mark", false};
    const el_store_key note = {FIRST, EL_DAMAGE_NOTE_FILE, false};
    assert_ok(store.ops->put(&store, &mark, NULL, NULL, &err));
    assert_holds(&store, "", ".mark", "");
    assert_ok(put(&store, FIRST, "shard", "one", &err));
    assert_ok(store.ops->publish(&store, FIRST, "manifest", &err));
    assert_ok(put(&store, FIRST, note.file, "why", &err));
    assert_listed(&store, "5! ");
    assert_ok(store.ops->remove(&store, &note, &err));
    assert_ok(store.ops->remove(&store, &mark, &err));
    assert_true(el_store_lacks(&store, "", ".mark"));
    assert_listed(&store, "5 ");
}

static void a_removal_takes_only_the_stage_that_it_names(void **folder)
{
    el_error err;
    el_store store = kind->open(*folder);
    assert_ok(put(&store, FIRST, "shard", "one", &err));
    assert_ok(store.ops->publish(&store, FIRST, "manifest", &err));
    assert_ok(put(&store, SECOND, "shard", "two", &err));
    assert_ok(store.ops->remove(&store, &(el_store_key){FIRST, .unpublished = true}, &err));
    assert_ok(store.ops->remove(&store, &(el_store_key){SECOND, .unpublished = false}, &err));
    assert_listed(&store, "5 7? ");
    assert_ok(store.ops->remove(&store, &(el_store_key){FIRST, .unpublished = false}, &err));
    assert_ok(store.ops->remove(&store, &(el_store_key){SECOND, .unpublished = true}, &err));
    assert_true(el_store_lacks(&store, FIRST, "shard") && el_store_lacks(&store, SECOND, "shard"));
    assert_int_equal(store.ops->publish(&store, SECOND, "manifest", &err), EL_IO);
    assert_listed(&store, "");
}

enum { NODES = 4, ROUNDS = 20 };

typedef struct {
    const el_store *store;
    pthread_barrier_t *all;
    el_status status;
    el_error err;
} node;

/* As nodes with replicas do that share a store. */
static void *put_and_publish(void *user)
{
    node *self = user;
    const el_store *store = self->store;
    for (uint64_t step = 0; step < ROUNDS; step++) {
        el_checkpoint_name name = el_checkpoint_named(step, 1);
        uint64_t bytes;
        if (self->status == EL_OK)
            self->status = put(store, name.text, "shard", "copy", &self->err);
        pthread_barrier_wait(self->all);
        if (self->status == EL_OK)
            self->status = el_store_length(store, name.text, "shard", &bytes, &self->err);
        if (self->status == EL_OK)
            self->status = store->ops->publish(store, name.text, "manifest", &self->err);
    }
    return NULL;
}

static void several_may_put_one_shard_and_publish_at_once(void **folder)
{
    el_store store = kind->open(*folder);
    pthread_barrier_t all;
    pthread_t threads[NODES];
    node nodes[NODES];
    assert_int_equal(pthread_barrier_init(&all, NULL, NODES), 0);
    for (size_t i = 0; i < NODES; i++) {
        nodes[i] = (node){.store = &store, .all = &all};
        assert_int_equal(pthread_create(&threads[i], NULL, put_and_publish, &nodes[i]), 0);
    }
    for (size_t i = 0; i < NODES; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    for (size_t i = 0; i < NODES; i++)
        if (nodes[i].status != EL_OK) fail_msg("%s", nodes[i].err.message);
    for (uint64_t step = 0; step < ROUNDS; step++) {
        assert_holds(&store, el_checkpoint_named(step, 1).text, "shard", "copy");
        assert_holds(&store, el_checkpoint_named(step, 1).text, EL_MANIFEST_FILE, "manifest");
    }
    pthread_barrier_destroy(&all);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(a_new_store_is_empty_and_nothing_can_be_published_in_it),
        folder_test(shards_are_readable_at_once_and_the_manifest_is_the_commit),
        folder_test(a_put_that_fails_or_is_cancelled_changes_nothing),
        folder_test(a_note_and_a_mark_come_and_go),
        folder_test(a_removal_takes_only_the_stage_that_it_names),
        folder_test(several_may_put_one_shard_and_publish_at_once),
    };
    int failures = 0;
    for (kind = kinds; kind < kinds + EL_COUNT(kinds); kind++)
        failures += cmocka_run_group_tests_name(kind->name, tests, NULL, NULL);
    return failures;
}
