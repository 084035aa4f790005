/* Image folders whose classes come from a labels file or a checkpoint. The devkit's files have the
 * fields of ImageNet's, and were written by SciPy and Python's tarfile. */
#include "pictures.h"

#include "common/base/text.h"
#include "trainer/data/devkit.h"

static void write_text(const char *folder, const char *name, const char *text)
{
    write_bytes(folder, name, text, strlen(text));
}

static void copy_seed(const char *seed, const char *folder, const char *name, size_t cut_bytes)
{
    el_error err;
    char *bytes;
    size_t count;
    assert_ok(el_read_file(path_in(CORPUS, seed).text, 1 << 20, EL_IO, &bytes, &count, &err));
    write_bytes(folder, name, bytes, count - cut_bytes);
    free(bytes);
}

static void a_labels_file_gives_the_samples_that_folders_would(void **state)
{
    write_pictures(*state, "images/b.bmp", "images/a.BMP", "images/x/c.bmp", "images/unused.bmp");
    el_data_config config = folder_config(*state);
    config.labels[EL_TRAIN_SET] = (el_path){"labels.csv"};
    const char *const files[] = {"images/b.bmp,dog\nimages/x/c.bmp,cat\nimages/a.BMP,dog\n",
                                 "file,label\nx/c,cat\na,dog\nb.bmp,dog\n"};
    for (size_t i = 0; i < EL_COUNT(files); i++) {
        write_text(*state, "labels.csv", files[i]);
        assert_samples(&config, EL_TRAIN_SET, "0:2 1:1 1:0 ");
        assert_samples(&config, EL_TEST_SET, "");
    }
    char absolute[3 * PATH_MAX];
    el_format(absolute, sizeof absolute, "%s/images/b.bmp,dog\n%s/images/a.BMP,cat",
              (const char *)*state, (const char *)*state);
    write_text(*state, "labels.csv", absolute);
    assert_samples(&config, EL_TRAIN_SET, "0:1 1:0 ");

    write_text(*state, "labels.csv", "b.bmp 10\na.BMP 02\nx/c.bmp 9.0\n");
    assert_samples(&config, EL_TRAIN_SET, "2:1 9:2 10:0 ");
    config.labels[EL_TEST_SET] = (el_path){"held-out.txt"};
    write_text(*state, "held-out.txt", "unused.bmp 9\n");
    assert_samples(&config, EL_TEST_SET, "9:3 ");
}

static void a_labels_file_that_does_not_fit_the_images_is_refused(void **state)
{
    write_pictures(*state, "train/0.bmp", "train/1.bmp", "test/0.bmp");
    el_data_config config = folder_config(*state);
    assert_data_refused(&config, "name a file of paths and classes as data.train_labels");
    config.labels[EL_TRAIN_SET] = (el_path){"train.csv"};
    assert_data_refused(&config, "train.csv");
    write_text(*state, "train.csv", "0.bmp,a\n1.bmp,b\n");
    assert_data_refused(&config, "/train; set data.train_dir to one");
    config.parts[EL_TRAIN_SET] = (el_path){"train"};
    assert_data_refused(&config, "or set data.test_dir to another folder or to false");
    config.no_test_set = true;
    assert_samples(&config, EL_TRAIN_SET, "0:0 1:1 ");
    write_text(*state, "train.csv", "0.bmp,a\n\n2.bmp,b\n");
    assert_data_refused(&config, "train.csv: line 3: there is no image \"2.bmp\"");
    write_text(*state, "train.csv", "0.bmp,a\n1.bmp,b\n0.bmp,b\n");
    assert_data_refused(&config, "\"0.bmp\" has two classes");

    write_text(*state, "train.csv", "0.bmp,a\n1.bmp,b\n");
    write_text(*state, "test.csv", "0.bmp,1\n");
    config.no_test_set = false;
    config.labels[EL_TEST_SET] = (el_path){"test.csv"};
    assert_data_refused(&config, "test.csv: line 1 has the class \"1\", which");
}

static void tiny_imagenets_labels_are_found(void **state)
{
    write_pictures(*state, "train/n01/images/n01_0.JPEG", "train/n02/images/n02_0.JPEG",
                   "val/images/val_0.JPEG", "val/images/val_1.JPEG", "test/images/test_0.JPEG");
    el_data_config config = folder_config(*state);
    assert_data_refused(&config, "data.test_labels");
    write_text(*state, "val/val_annotations.txt",
               "val_0.JPEG\tn02\t0\t32\t44\t62\nval_1.JPEG\tn01\t52\t55\t57\t59\n");
    assert_samples(&config, EL_TEST_SET, "0:3 1:2 ");
    config.parts[EL_TEST_SET] = (el_path){"val/images"};
    assert_samples(&config, EL_TEST_SET, "0:3 1:2 ");
}

static void write_imagenet(const char *folder)
{
    write_pictures(folder, "val/ILSVRC2012_val_00000001.JPEG", "val/ILSVRC2012_val_00000002.JPEG",
                   "val/ILSVRC2012_val_00000003.JPEG", "val/ILSVRC2012_val_00000004.JPEG",
                   "train/n01440764/0.JPEG", "train/n02100735/0.JPEG", "train/n02119789/0.JPEG");
}

#define IMAGENET_SAMPLES "0:2 1:0 2:1 2:3 "

static void imagenets_devkit_is_found_packed_or_unpacked(void **state)
{
    write_imagenet(*state);
    el_data_config config = folder_config(*state);
    assert_data_refused(&config, "val has no folders in it, and no labels file was found");
    copy_seed("valid-devkit-tgz", *state, EL_DEVKIT ".tar.gz", 4);
    assert_data_refused(&config, ".tar.gz: it is truncated or damaged");
    copy_seed("valid-devkit-tgz", *state, EL_DEVKIT ".tar.gz", 0);
    assert_samples(&config, EL_TEST_SET, IMAGENET_SAMPLES);

    write_text(*state, EL_DEVKIT "/data/" EL_DEVKIT_TRUTH, "300\r\n1\r\n2\r\n1\r\n");
    assert_data_refused(&config, "data/meta.mat");
    copy_seed("valid-meta-mat", *state, EL_DEVKIT "/data/meta.mat", 0);
    assert_samples(&config, EL_TEST_SET, IMAGENET_SAMPLES);
    write_text(*state, EL_DEVKIT "/data/" EL_DEVKIT_TRUTH, "300\n0\n");
    assert_data_refused(&config, "line 2: meta.mat has no class \"0\"");

    write_picture(*state, "val/n02100735/sorted.JPEG", 9);
    assert_samples(&config, EL_TEST_SET, "1:9 ");
}

static void kaggles_imagenet_is_found_from_its_top_or_its_sets(void **state)
{
    el_path sets = path_in(*state, "ILSVRC/Data/CLS-LOC");
    write_imagenet(sets.text);
    write_text(*state, "LOC_val_solution.csv",
               "ImageId,PredictionString\n"
               "ILSVRC2012_val_00000004,n02119789 85 1 499 272 \n"
               "ILSVRC2012_val_00000001,n02100735 1 2 3 4 n02100735 5 6 7 8 \n"
               "ILSVRC2012_val_00000003,n01440764 131 0 499 254 \n"
               "ILSVRC2012_val_00000002,n02119789 0 0 9 9 \n");
    el_data_config config = folder_config(*state);
    assert_samples(&config, EL_TEST_SET, IMAGENET_SAMPLES);
    config = folder_config(sets.text);
    assert_samples(&config, EL_TEST_SET, IMAGENET_SAMPLES);
}

static void an_evaluation_takes_its_labels_from_the_checkpoint(void **state)
{
    write_pictures(*state, "val/b\xE9/0.bmp", "val/c/0.bmp");
    el_data_config config = folder_config(*state);
    config.test_only = true;
    assert_samples(&config, EL_TEST_SET, "0:0 1:1 ");
    config.classes = 3;
    assert_data_refused(&config, "val has 2 classes and the model has 3");

    el_error err;
    el_name_list names = {0};
    config.trained_classes = &names;
    assert_data_refused(&config, "val has 2 classes and the model has 3");
    assert_ok(el_name_list_add(&names, "c", 0, false, &err));
    assert_ok(el_name_list_add(&names, "a", 0, false, &err));
    assert_data_refused(&config, "which the checkpoint lacks");
    assert_ok(el_name_list_add(&names, "b%E9", 0, false, &err));
    assert_samples(&config, EL_TEST_SET, "2:0 0:1 ");
    el_name_list_deinit(&names);
}

static uint64_t fingerprint_of(const char *folder, const char *labels)
{
    write_text(folder, "labels.csv", labels);
    el_data_config config = folder_config(folder);
    config.labels[EL_TRAIN_SET] = (el_path){"labels.csv"};
    el_dataset *dataset = load_dataset(&config);
    uint64_t fingerprint = el_dataset_describe(dataset)->fingerprint;
    el_dataset_close(dataset);
    return fingerprint;
}

static void the_fingerprint_follows_labels_and_names_but_not_rows_or_place(void **state)
{
    write_pictures(*state, "0.bmp", "1.bmp", "2.bmp");
    el_path moved = path_in(*state, ".moved");
    write_pictures(moved.text, "x/0.bmp", "x/1.bmp", "x/2.bmp");
    uint64_t first = fingerprint_of(*state, "0.bmp,a\n1.bmp,a\n2.bmp,b\n");
    assert_true(first == fingerprint_of(moved.text, "x/2.bmp;b\nx/1.bmp;a\nx/0.bmp;a\n"));
    assert_true(first != fingerprint_of(*state, "0.bmp,a\n1.bmp,b\n2.bmp,b\n"));
    assert_true(first != fingerprint_of(*state, "0.bmp,a\n1.bmp,a\n2.bmp,c\n"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(a_labels_file_gives_the_samples_that_folders_would),
        folder_test(a_labels_file_that_does_not_fit_the_images_is_refused),
        folder_test(tiny_imagenets_labels_are_found),
        folder_test(imagenets_devkit_is_found_packed_or_unpacked),
        folder_test(kaggles_imagenet_is_found_from_its_top_or_its_sets),
        folder_test(an_evaluation_takes_its_labels_from_the_checkpoint),
        folder_test(the_fingerprint_follows_labels_and_names_but_not_rows_or_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
