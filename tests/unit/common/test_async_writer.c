#include "support.h"

#include <semaphore.h>
#include <string.h>

#include "common/base/async_writer.h"
#include "common/base/files.h"

enum { TIMEOUT_MS = 60000, LINE_BYTES = 1 << 20 };

/* Stands for a disk that hangs until the test lets it go on. */
typedef struct {
    sem_t entered, released;
} stall;

static el_status hang(const el_write_task *task, const char *folder, el_error *err)
{
    (void)folder;
    (void)err;
    stall *disk = task->user;
    EL_ASSERT(sem_post(&disk->entered) == 0 && sem_wait(&disk->released) == 0);
    return EL_OK;
}

static el_async_writer *open_writer(const char *folder)
{
    el_async_writer *writer;
    el_error err;
    assert_ok(el_async_writer_create(folder, "lines", &writer, &err));
    return writer;
}

static void append(el_async_writer *writer, const char *name, const char *heading,
                   const char *lines)
{
    el_async_writer_append(writer, &(el_append_options){.name = name, .heading = heading}, lines,
                           strlen(lines));
}

static el_async_writer *open_stalled(const char *folder, stall *disk)
{
    assert_int_equal(sem_init(&disk->entered, 0, 0), 0);
    assert_int_equal(sem_init(&disk->released, 0, 0), 0);
    el_async_writer *writer = open_writer(folder);
    assert_true(
        el_async_writer_submit(writer, &(el_write_task){.run = hang, .user = disk, .bytes = ""}));
    assert_int_equal(sem_wait(&disk->entered), 0);
    return writer;
}

static char *read_back(const char *folder, const char *name, size_t *bytes)
{
    el_path path;
    el_error err;
    char *text;
    assert_ok(el_path_join(&path, folder, name, &err));
    assert_ok(el_read_file(path.text, 64 << 20, EL_IO, &text, bytes, &err));
    return text;
}

static void a_failed_write_does_not_stop_later_ones(void **state)
{
    el_async_writer *writer = open_writer(*state);
    append(writer, "logs/a", "head\n", "one\n");
    append(writer, "logs/a/no/folder", "", "lost\n");
    append(writer, "logs/a", "head\n", "two\n");
    assert_true(el_async_writer_destroy(writer, TIMEOUT_MS));
    size_t bytes;
    char *text = read_back(*state, "logs/a", &bytes);
    assert_string_equal(text, "head\none\ntwo\n");
    free(text);
}

static void a_stalled_disk_blocks_no_call_and_holds_a_bounded_backlog(void **state)
{
    static char line[LINE_BYTES + 1];
    memset(line, '\n', LINE_BYTES);
    stall disk;
    el_async_writer *writer = open_stalled(*state, &disk);
    for (size_t i = 0; i < 40; i++)
        append(writer, "a", "", line);
    el_async_writer_append(writer, &(el_append_options){.name = "rare", .is_rare = true}, "kept\n",
                           5);
    assert_int_equal(sem_post(&disk.released), 0);
    assert_true(el_spool_drain(el_async_writer_spool(writer), TIMEOUT_MS));
    assert_int_equal(el_spool_take_lost(el_async_writer_spool(writer)), 24 * LINE_BYTES);
    assert_true(el_async_writer_destroy(writer, TIMEOUT_MS));
    size_t bytes;
    free(read_back(*state, "a", &bytes));
    assert_int_equal(bytes, 16 * LINE_BYTES);
    free(read_back(*state, "rare", &bytes));
    assert_int_equal(bytes, 5);
}

static void a_loss_is_told_only_once_that_file_works_again(void **state)
{
    el_path obstacle;
    el_error err;
    assert_ok(el_path_join(&obstacle, *state, "a", &err));
    assert_ok(el_make_folder(obstacle.text, &err));
    el_async_writer *writer = open_writer(*state);
    el_spool *spool = el_async_writer_spool(writer);
    append(writer, "a", "", "one\ntwo\n");
    append(writer, "b", "", "fine\n");
    assert_true(el_spool_drain(spool, TIMEOUT_MS));
    assert_int_equal(el_spool_take_lost(spool), 0);
    assert_ok(el_remove_tree(obstacle.text, &err));
    append(writer, "a", "", "three\n");
    assert_true(el_spool_drain(spool, TIMEOUT_MS));
    assert_int_equal(el_spool_take_lost(spool), 2);
    assert_true(el_async_writer_destroy(writer, TIMEOUT_MS));
}

static void a_full_file_takes_the_place_of_the_one_before(void **state)
{
    static const char *const lines[] = {"1\n", "2\n", "3\n", "4\n", "5\n"};
    const el_append_options file = {.name = "a", .heading = "h\n", .rotate_bytes = 5};
    el_async_writer *writer = open_writer(*state);
    for (size_t i = 0; i < EL_COUNT(lines); i++) {
        el_async_writer_append(writer, &file, lines[i], 2);
        assert_true(el_spool_drain(el_async_writer_spool(writer), TIMEOUT_MS));
    }
    assert_true(el_async_writer_destroy(writer, TIMEOUT_MS));
    size_t bytes;
    char *live = read_back(*state, "a", &bytes);
    char *rotated = read_back(*state, "a.1", &bytes);
    assert_string_equal(live, "h\n5\n");
    assert_string_equal(rotated, "h\n3\n4\n");
    free(live);
    free(rotated);
}

static void closing_gives_up_on_a_stalled_disk(void **state)
{
    static stall disk;
    assert_false(el_async_writer_destroy(open_stalled(*state, &disk), 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(a_failed_write_does_not_stop_later_ones),
        folder_test(a_stalled_disk_blocks_no_call_and_holds_a_bounded_backlog),
        folder_test(a_loss_is_told_only_once_that_file_works_again),
        folder_test(a_full_file_takes_the_place_of_the_one_before),
        folder_test(closing_gives_up_on_a_stalled_disk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
