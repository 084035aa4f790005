/* tests/oracle/images.py compares the pixels of all four kinds with torchvision's. */
#include "pictures.h"

#include <unistd.h>

#include "common/base/text.h"

enum { VALUES = 3072, RECORD = VALUES + 1 };

#define FOLDER "cifar-10-batches-bin/"

/* Six files of two records. File n has the label n, and its red plane holds 51 n. */
static el_data_config write_data(const char *folder)
{
    for (uint8_t number = 0; number <= 5; number++) {
        uint8_t records[2][RECORD] = {{number}, {number}};
        memset(&records[0][1], 51 * number, VALUES / 3);
        memset(&records[1][1], 51 * number, VALUES / 3);
        char name[64] = FOLDER "test_batch.bin";
        if (number > 0) el_format(name, sizeof name, FOLDER "data_batch_%d.bin", number);
        write_bytes(folder, name, records, sizeof records);
    }
    return (el_data_config){.path = path_in(folder, ".")};
}

static void a_limit_takes_the_first_samples_and_keeps_the_classes(void **state)
{
    el_data_config config = write_data(*state);
    config.limit[EL_TRAIN_SET] = 5;
    el_dataset *dataset = load_dataset(&config);
    const el_dataset_info *info = el_dataset_describe(dataset);
    assert_true(info->samples[EL_TRAIN_SET] == 5 && info->samples[EL_TEST_SET] == 2);
    assert_true(info->classes == 10 && info->memory_bytes == 7 * RECORD);
    float image[VALUES];
    int32_t label;
    el_error err;
    assert_ok(
        el_dataset_sample(dataset, (el_sample){EL_TRAIN_SET, 4, 0, false}, image, &label, &err));
    assert_true(label == 3 && image[VALUES / 3 - 1] == 0.6F && image[VALUES / 3] == 0);
    el_dataset_close(dataset);
}

static void a_defective_file_is_refused_with_its_name_and_the_cause(void **state)
{
    el_data_config config = write_data(*state);
    const uint8_t record[RECORD] = {10};
    write_bytes(*state, FOLDER "data_batch_3.bin", record, RECORD);
    assert_data_refused(&config, "data_batch_3.bin: sample 0 has the label 10");
    write_bytes(*state, FOLDER "data_batch_3.bin", record, RECORD - 1);
    assert_data_refused(&config, "data_batch_3.bin: it is truncated");
    write_bytes(*state, FOLDER "data_batch_3.bin", record, 0);
    assert_data_refused(&config, "data_batch_3.bin: it holds no images");
    assert_int_equal(unlink(path_in(*state, FOLDER "data_batch_3.bin").text), 0);
    assert_data_refused(&config, "data_batch_3.bin: cannot open it: No such file");
}

static void a_pickle_of_something_else_is_refused(void **state)
{
    el_data_config config = {.path = path_in(*state, ".")};
    static const char no_data[] = "}U\006labels]K\001as.";
    write_bytes(*state, "data_batch_1", no_data, sizeof no_data - 1);
    assert_data_refused(&config, "data_batch_1: it has 1 label, but \"data\" is not a NumPy array");
    write_bytes(*state, "data_batch_1", "}.", 2);
    assert_data_refused(&config, "data_batch_1: it has no list \"labels\"");
}

static void what_does_not_suit_it_is_refused(void **state)
{
    el_data_config config = {.path = path_in(*state, ".")};
    write_bytes(*state, "cifar-10-python.tar.gz", "", 0);
    assert_data_refused(&config, "unpack");
    config.format = "cifar";
    assert_data_refused(&config, "there is no cifar-10-batches-bin");
    config = write_data(*state);
    config.classes = 9;
    assert_data_refused(&config, "model.classes is 9, but");
    config.classes = 0;
    config.channels = 2;
    assert_data_refused(&config, "model.channels is 2, but colour images give 3");
    write_bytes(*state, "cifar-100-python/train", "", 0);
    assert_data_refused(&config, "both CIFAR-10 and CIFAR-100");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(a_limit_takes_the_first_samples_and_keeps_the_classes),
        folder_test(a_defective_file_is_refused_with_its_name_and_the_cause),
        folder_test(a_pickle_of_something_else_is_refused),
        folder_test(what_does_not_suit_it_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
