/* tests/oracle/images.py compares the order of classes and files with torchvision's. */
#include "pictures.h"

#include <sys/stat.h>
#include <unistd.h>

#include "common/base/text.h"
#include "trainer/data/decode.h"

static const char *folder_to_mend;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name */
void __wrap_el_sleep_seconds(double seconds);

/* Called between two tries to read a file. */
void __wrap_el_sleep_seconds(double seconds)
{
    (void)seconds;
    if (folder_to_mend) write_picture(folder_to_mend, "train/a/0.bmp", 9);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void hidden_files_litter_and_circles_are_left_out(void **state)
{
    write_pictures(*state, "a/0.bmp", "b/x/1.JPG", "a/._0.bmp", "a/.cache/2.bmp", ".hidden/3.bmp",
                   "__MACOSX/a/0.bmp", "a/@eaDir/4.bmp", "a/Thumbs.db", "loose.bmp");
    assert_int_equal(symlink("..", path_in(*state, "b/x/up").text), 0);
    assert_int_equal(symlink("..", path_in(*state, "b/root").text), 0);
    el_data_config config = folder_config(*state);
    assert_samples(&config, EL_TRAIN_SET, "0:0 1:1 ");
    assert_samples(&config, EL_TEST_SET, "");
}

static void a_set_that_is_only_partly_sorted_is_refused(void **state)
{
    write_pictures(*state, "train/a/0.bmp", "train/b/0.bmp", "val/a/0.bmp", "val/1.bmp",
                   "val/2.bmp", "val/3.bmp", "val/4.bmp", "val/5.bmp", "val/6.bmp");
    el_data_config config = folder_config(*state);
    assert_data_refused(&config, "val has 6 images beside its class folders, such as 1.bmp");
    assert_int_equal(symlink("../1.bmp", path_in(*state, "val/a/1.bmp").text), 0);
    assert_samples(&config, EL_TEST_SET, "0:2 0:3 ");
}

static void a_test_set_may_lack_classes_but_have_no_others(void **state)
{
    write_pictures(*state, "Train/a/0.bmp", "Train/b/0.bmp", "Train/c/0.bmp", "val/c/0.bmp",
                   "val/other/notes.txt", "test/unlabelled.bmp");
    el_data_config config = folder_config(*state);
    assert_samples(&config, EL_TEST_SET, "2:3 ");
    write_picture(*state, "val/other/0.bmp", 0);
    assert_data_refused(&config, "val has the class \"other\", which");
    config.parts[EL_TEST_SET] = (el_path){"test"};
    assert_data_refused(&config, "test has no folders in it");
    config.parts[EL_TEST_SET] = path_in(*state, "Train");
    assert_samples(&config, EL_TEST_SET, "0:0 1:1 2:2 ");
    config.parts[EL_TEST_SET] = (el_path){"nowhere"};
    assert_data_refused(&config, "job.json: data.test_dir: there is no folder");
}

static void a_layout_that_is_in_doubt_is_refused(void **state)
{
    write_pictures(*state, "seg_train/a/0.bmp", "seg_test/a/0.bmp");
    el_data_config config = folder_config(*state);
    assert_data_refused(&config, "set data.train_dir");
    config.parts[EL_TRAIN_SET] = (el_path){"seg_train"};
    assert_samples(&config, EL_TRAIN_SET, "0:0 ");
    config.format = "idx";
    assert_data_refused(&config, "are for image folders");
    config.format = NULL;
    config.transforms[EL_TRAIN_SET].count = 0;
    assert_data_refused(&config, "job.json: data.train_transforms: image files may have any size");
    write_picture(*state, "seg_train/b/notes.txt", 0);
    assert_data_refused(&config, "seg_train/b is taken for a class");
    char deep[128] = "seg_train/b";
    for (int i = 0; i < 32; i++)
        el_append(deep, sizeof deep, "/d");
    write_picture(path_in(*state, deep).text, "0.bmp", 0);
    assert_data_refused(&config, "nested more than 32 deep");
}

static void a_limit_takes_from_every_class(void **state)
{
    write_pictures(*state, "a/0.bmp", "a/1.bmp", "a/2.bmp", "b/0.bmp", "b/1.bmp", "b/2.bmp",
                   "c/0.bmp", "c/1.bmp", "c/2.bmp");
    el_data_config config = folder_config(*state);
    config.limit[EL_TRAIN_SET] = 3;
    assert_samples(&config, EL_TRAIN_SET, "0:1 1:4 2:7 ");
}

static uint64_t digest_of(const char *folder, const char *name)
{
    el_data_config config = folder_config(path_in(folder, name).text);
    el_dataset *dataset = load_dataset(&config);
    uint64_t digest = el_dataset_describe(dataset)->digest;
    el_dataset_close(dataset);
    return digest;
}

static void the_digest_follows_names_and_contents_but_not_the_place(void **state)
{
    write_pictures(*state, "one/a/0.bmp");
    write_pictures(*state, "copy/a/0.bmp", "copy/a/.DS_Store");
    write_pictures(*state, "renamed/a/1.bmp");
    write_picture(*state, "changed/a/0.bmp", 1);
    assert_true(digest_of(*state, "one") == digest_of(*state, "copy"));
    assert_true(digest_of(*state, "one") != digest_of(*state, "renamed"));
    assert_true(digest_of(*state, "one") != digest_of(*state, "changed"));
}

static void the_fingerprint_follows_the_size_of_every_file(void **state)
{
    for (uint8_t i = 0; i < 100; i++) {
        char name[32];
        el_format(name, sizeof name, "%s/%02d.bmp", i < 50 ? "a" : "b", i);
        write_picture(*state, name, i);
    }
    el_data_config config = folder_config(*state);
    el_dataset *before = load_dataset(&config);
    assert_int_equal(truncate(path_in(*state, "b/99.bmp").text, 80), 0);
    el_dataset *after = load_dataset(&config);
    /* What checkpoints of format 1 hold for this folder. */
    assert_true(el_dataset_describe(before)->digest == 0xd0a85a23c8d25c14);
    assert_true(el_dataset_describe(after)->digest == el_dataset_describe(before)->digest);
    assert_true(el_dataset_describe(after)->fingerprint !=
                el_dataset_describe(before)->fingerprint);
    el_dataset_close(before);
    el_dataset_close(after);
}

static void a_bad_image_is_replaced_in_training_and_left_out_of_a_test(void **state)
{
    write_pictures(*state, "a/0.bmp", "a/1.bmp", "a/3.bmp", "b/0.bmp", "b/1.bmp");
    assert_int_equal(truncate(path_in(*state, "a/1.bmp").text, EL_IMAGE_FILE_LIMIT_BYTES + 1), 0);
    assert_int_equal(mkfifo(path_in(*state, "a/2.bmp").text, 0600), 0);
    write_bytes(*state, "b/1.bmp", "", 0);
    el_data_config config = folder_config(*state);
    config.bad_image_limit = 3;
    config.parts[EL_TEST_SET] = (el_path){"."};
    assert_samples(&config, EL_TRAIN_SET, "0:0 0:2 0:2 0:2 1:3 0:0 ");
    assert_samples(&config, EL_TEST_SET, "0:0 - - 0:2 1:3 - ");
}

static void a_class_without_a_good_image_is_refused(void **state)
{
    write_pictures(*state, "a/0.bmp", "c/0.bmp");
    write_bytes(*state, "b/0.bmp", "", 0);
    write_bytes(*state, "b/1.jpg", "GIF89a", 6);
    el_data_config config = folder_config(*state);
    config.bad_image_limit = 100;
    el_error err;
    el_dataset *dataset;
    assert_ok(el_dataset_open(&config, &dataset, &err));
    assert_int_equal(el_dataset_load(dataset, &err), EL_INVALID);
    assert_contains(err.message, "every training image of the class \"b\" is bad");
    assert_contains(err.message, "b/1.jpg: it looks like a GIF");
    el_dataset_close(dataset);
}

static void workers_count_bad_images_together_until_they_are_mended(void **state)
{
    write_pictures(*state, "train/a/0.bmp", "train/a/1.bmp", "val/a/0.bmp", "val/a/1.bmp");
    write_bytes(*state, "train/a/0.bmp", "", 0);
    write_bytes(*state, "val/a/0.bmp", "", 0);
    el_data_config config = folder_config(*state);
    config.bad_image_limit = 1;
    config.bad_image_notes = path_in(*state, ".notes");
    el_dataset *first = load_dataset(&config);
    el_dataset *second = load_dataset(&config);
    el_error err;
    char found[256] = "";
    assert_ok(take_sample(first, EL_TRAIN_SET, 0, found, &err));
    assert_ok(take_sample(second, EL_TRAIN_SET, 0, found, &err));
    assert_int_equal(take_sample(second, EL_TEST_SET, 0, found, &err), EL_INVALID);
    assert_contains(err.message, "val/a/0.bmp: it is empty; that makes 2 bad images");
    assert_int_equal(take_sample(first, EL_TRAIN_SET, 0, found, &err), EL_INVALID);
    write_picture(*state, "val/a/0.bmp", 0);
    assert_ok(take_sample(first, EL_TRAIN_SET, 0, found, &err));
    assert_string_equal(found, "0:1 0:1 0:1 ");
    el_dataset_close(first);
    el_dataset_close(second);
}

static void a_file_that_cannot_be_read_is_tried_again_and_never_passed_over(void **state)
{
    write_pictures(*state, "train/a/0.bmp", "train/a/1.bmp");
    el_data_config config = folder_config(*state);
    config.bad_image_limit = 100;
    el_dataset *dataset = load_dataset(&config);
    assert_int_equal(unlink(path_in(*state, "train/a/0.bmp").text), 0);
    el_error err;
    char found[256] = "";
    assert_int_equal(take_sample(dataset, EL_TRAIN_SET, 0, found, &err), EL_IO);
    assert_contains(err.message, "a/0.bmp: cannot open it");
    folder_to_mend = *state;
    assert_ok(take_sample(dataset, EL_TRAIN_SET, 0, found, &err));
    folder_to_mend = NULL;
    assert_string_equal(found, "0:9 ");
    el_dataset_close(dataset);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(hidden_files_litter_and_circles_are_left_out),
        folder_test(a_set_that_is_only_partly_sorted_is_refused),
        folder_test(a_test_set_may_lack_classes_but_have_no_others),
        folder_test(a_layout_that_is_in_doubt_is_refused),
        folder_test(a_limit_takes_from_every_class),
        folder_test(the_digest_follows_names_and_contents_but_not_the_place),
        folder_test(the_fingerprint_follows_the_size_of_every_file),
        folder_test(a_bad_image_is_replaced_in_training_and_left_out_of_a_test),
        folder_test(a_class_without_a_good_image_is_refused),
        folder_test(workers_count_bad_images_together_until_they_are_mended),
        folder_test(a_file_that_cannot_be_read_is_tried_again_and_never_passed_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
