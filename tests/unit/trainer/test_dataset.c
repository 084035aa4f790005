#include "support.h"

#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "common/base/random.h"
#include "common/base/text.h"
#include "trainer/data/dataset.h"

enum { TRAIN = 12, TEST = 5, HEIGHT = 4, WIDTH = 6, AREA = HEIGHT * WIDTH, CLASSES = 7 };
enum { TRAIN_BYTES = TRAIN * AREA, TEST_BYTES = TEST * AREA };
enum { IMAGES = 0x803, LABELS = 0x801 };

#define TRAIN_IMAGES "train-images-idx3-ubyte"
#define TRAIN_LABELS "train-labels-idx1-ubyte"
#define TEST_IMAGES "t10k-images-idx3-ubyte"
#define TEST_LABELS "t10k-labels-idx1-ubyte"

typedef struct {
    const char *name;
    uint32_t header[4]; /* the magic number and the sizes; labels have only one */
    size_t body_bytes;
} file_spec;

static const file_spec sound[] = {
    {TRAIN_IMAGES, {IMAGES, TRAIN, HEIGHT, WIDTH}, TRAIN_BYTES},
    {TRAIN_LABELS, {LABELS, TRAIN}, TRAIN},
    {TEST_IMAGES, {IMAGES, TEST, HEIGHT, WIDTH}, TEST_BYTES},
    {TEST_LABELS, {LABELS, TEST}, TEST},
};

static uint8_t pixel_at(size_t position)
{
    return (uint8_t)el_random(1, position);
}

static el_path path_in(const char *folder, const char *name)
{
    el_error err;
    el_path path;
    assert_ok(el_path_join(&path, folder, name, &err));
    return path;
}

static void write_file(const char *folder, file_spec spec, bool gzipped)
{
    el_path path = path_in(folder, spec.name);
    gzFile file = gzopen(path.text, gzipped ? "wb1" : "wbT");
    assert_non_null(file);
    bool labels = spec.header[0] == LABELS;
    for (size_t i = 0; i < (labels ? 8 : 16); i++)
        gzputc(file, (uint8_t)(spec.header[i / 4] >> (24 - 8 * (i % 4))));
    for (size_t i = 0; i < spec.body_bytes; i++)
        gzputc(file, labels ? (int)(i % CLASSES) : pixel_at(i));
    assert_int_equal(gzclose(file), Z_OK);
}

static el_data_config write_data(const char *folder, bool gzipped)
{
    for (size_t i = 0; i < EL_COUNT(sound); i++)
        write_file(folder, sound[i], gzipped);
    return (el_data_config){.path = path_in(folder, ""), .origin = "job.json"};
}

static el_dataset *load(const el_data_config *config)
{
    el_error err;
    el_dataset *dataset;
    assert_ok(el_dataset_open(config, &dataset, &err));
    assert_ok(el_dataset_load(dataset, &err));
    return dataset;
}

static el_dataset_info describe(const el_data_config *config)
{
    el_dataset *dataset = load(config);
    el_dataset_info info = *el_dataset_describe(dataset);
    el_dataset_close(dataset);
    return info;
}

static void assert_refused(const el_data_config *config, const char *culprit, const char *cause)
{
    el_error err;
    el_dataset *dataset = NULL;
    el_status status = el_dataset_open(config, &dataset, &err);
    if (status == EL_OK) status = el_dataset_load(dataset, &err);
    el_dataset_close(dataset);
    assert_int_equal(status, EL_INVALID);
    assert_contains(err.message, culprit);
    assert_contains(err.message, cause);
}

static void assert_sample(const el_dataset *dataset, el_split split, size_t index)
{
    float image[AREA];
    int32_t label;
    el_error err;
    assert_ok(el_dataset_sample(dataset, (el_sample){split, index, 0, false}, image, &label, &err));
    assert_int_equal(label, index % CLASSES);
    for (size_t i = 0; i < AREA; i++)
        assert_true(image[i] == (float)pixel_at(index * AREA + i) / 255);
}

static void content_and_not_the_name_says_whether_a_file_is_gzipped(void **state)
{
    for (int gzipped = 0; gzipped <= 1; gzipped++) {
        el_data_config config = write_data(*state, gzipped);
        el_dataset *dataset = load(&config);
        const el_dataset_info *info = el_dataset_describe(dataset);
        assert_true(info->samples[EL_TRAIN_SET] == TRAIN && info->samples[EL_TEST_SET] == TEST);
        assert_true(info->shape.height == HEIGHT && info->shape.width == WIDTH);
        assert_true(info->shape.channels == 1 && info->classes == CLASSES);
        assert_sample(dataset, EL_TRAIN_SET, TRAIN - 1);
        assert_sample(dataset, EL_TEST_SET, 1);
        el_dataset_close(dataset);
    }
}

static void the_usual_names_are_found(void **state)
{
    const char *const names[] = {"train-images.idx3-ubyte", "train-labels-idx1-ubyte.gz",
                                 "test-images-idx3-ubyte", "t10k-labels.idx1-ubyte.gz"};
    for (size_t i = 0; i < EL_COUNT(sound); i++) {
        file_spec spec = sound[i];
        spec.name = names[i];
        write_file(*state, spec, false);
    }
    el_error err;
    el_path decoy = path_in(*state, TRAIN_IMAGES);
    assert_ok(el_make_folder(decoy.text, &err));
    el_data_config config = {.path = path_in(*state, "")};
    assert_int_equal(describe(&config).samples[EL_TEST_SET], TEST);
}

static void a_file_of_many_chunks_is_read_with_or_without_a_limit(void **state)
{
    enum { MANY = 150000 };
    el_data_config config = write_data(*state, true);
    write_file(*state, (file_spec){TRAIN_IMAGES, {IMAGES, MANY, HEIGHT, WIDTH}, MANY * AREA}, true);
    write_file(*state, (file_spec){TRAIN_LABELS, {LABELS, MANY}, MANY}, true);
    const size_t limits[] = {1, MANY / 2, MANY};
    for (size_t i = 0; i < EL_COUNT(limits); i++) {
        config.limit[EL_TRAIN_SET] = limits[i];
        el_dataset *dataset = load(&config);
        assert_sample(dataset, EL_TRAIN_SET, 0);
        assert_sample(dataset, EL_TRAIN_SET, limits[i] - 1);
        el_dataset_close(dataset);
    }
}

static void a_limit_changes_the_samples_but_not_the_classes(void **state)
{
    el_data_config config = write_data(*state, false);
    config.limit[EL_TRAIN_SET] = 2;
    config.limit[EL_TEST_SET] = TEST + 1;
    el_dataset_info info = describe(&config);
    assert_true(info.samples[EL_TRAIN_SET] == 2 && info.samples[EL_TEST_SET] == TEST);
    assert_int_equal(info.classes, CLASSES);
}

static void flip_byte(const char *folder, const char *name, size_t from_end)
{
    el_error err;
    el_path path = path_in(folder, name);
    char *bytes;
    size_t count;
    assert_ok(el_read_file(path.text, 1 << 20, EL_IO, &bytes, &count, &err));
    bytes[count - from_end] ^= 1;
    assert_ok(el_replace_file(path.text, bytes, count, &err));
    free(bytes);
}

static void the_digest_covers_exactly_the_samples_in_use(void **state)
{
    el_data_config config = write_data(*state, true);
    config.limit[EL_TRAIN_SET] = TRAIN - 1;
    uint64_t digest = describe(&config).digest;
    write_data(*state, false);
    flip_byte(*state, TRAIN_IMAGES, AREA);
    assert_true(describe(&config).digest == digest);
    for (size_t i = 0; i < EL_COUNT(sound); i++) {
        write_data(*state, false);
        flip_byte(*state, sound[i].name, sound[i].header[0] == IMAGES ? AREA + 1 : 2);
        assert_true(describe(&config).digest != digest);
    }
}

static void a_defective_file_is_refused_with_its_name_and_the_cause(void **state)
{
    static const struct {
        file_spec file;
        const char *cause;
    } cases[] = {
        {{TRAIN_IMAGES, {LABELS, TRAIN}, TRAIN},
         "0x00000801 instead of 0x00000803; it holds labels"},
        {{TRAIN_IMAGES, {0x3c68746d}, 0}, "web page"},
        {{TRAIN_IMAGES, {0xd03, TRAIN, HEIGHT, WIDTH}, 0}, "only unsigned bytes"},
        {{TRAIN_IMAGES, {IMAGES, 0, HEIGHT, WIDTH}, 0}, "holds no images"},
        {{TRAIN_IMAGES, {IMAGES, TRAIN, 0, WIDTH}, 0}, "images of 0x6"},
        {{TRAIN_IMAGES, {IMAGES, UINT32_MAX, UINT32_MAX, UINT32_MAX}, 9}, "1 to 4096 pixels"},
        {{TRAIN_IMAGES, {IMAGES, UINT32_MAX, 4096, 4096}, 9}, "announces 4294967295 images"},
        {{TRAIN_IMAGES, {IMAGES, TRAIN, HEIGHT, WIDTH}, TRAIN_BYTES - 1}, "but it holds 11"},
        {{TRAIN_IMAGES, {IMAGES, TRAIN, HEIGHT, WIDTH}, TRAIN_BYTES + 1}, "goes on after the 12"},
        {{TEST_LABELS, {LABELS, TEST + 1}, TEST + 1}, "6 labels, but " TEST_IMAGES " has 5 images"},
        {{TEST_IMAGES, {IMAGES, TEST, WIDTH, HEIGHT}, TEST_BYTES}, "its images are 6x4"},
    };
    for (size_t i = 0; i < 2 * EL_COUNT(cases); i++) {
        el_data_config config = write_data(*state, false);
        write_file(*state, cases[i / 2].file, i % 2 == 1);
        assert_refused(&config, cases[i / 2].file.name, cases[i / 2].cause);
    }
}

static void a_file_cut_at_any_byte_is_refused(void **state)
{
    for (int gzipped = 0; gzipped <= 1; gzipped++) {
        el_data_config config = write_data(*state, gzipped);
        el_path path = path_in(*state, TEST_IMAGES);
        struct stat info;
        assert_int_equal(stat(path.text, &info), 0);
        for (off_t length = info.st_size - 1; length >= 0; length--) {
            assert_int_equal(truncate(path.text, length), 0);
            assert_refused(&config, TEST_IMAGES, length > 0 ? "truncated" : "empty");
        }
    }
}

static void a_bad_checksum_is_noticed_even_beyond_the_limit(void **state)
{
    enum { MANY = 20000 };
    el_data_config config = write_data(*state, true);
    write_file(*state, (file_spec){TRAIN_IMAGES, {IMAGES, MANY, HEIGHT, WIDTH}, MANY * AREA}, true);
    write_file(*state, (file_spec){TRAIN_LABELS, {LABELS, MANY}, MANY}, true);
    config.limit[EL_TRAIN_SET] = 1;
    flip_byte(*state, TRAIN_IMAGES, 8);
    assert_refused(&config, TRAIN_IMAGES, "damaged (incorrect data check)");
}

static void what_is_missing_is_named(void **state)
{
    el_data_config config = write_data(*state, false);
    el_path labels = path_in(*state, TEST_LABELS);
    assert_int_equal(unlink(labels.text), 0);
    assert_refused(&config, *state, "the test labels are missing: there is no " TEST_LABELS);
    assert_int_equal(mkfifo(labels.text, 0600), 0);
    assert_refused(&config, TEST_LABELS, "not a regular file");
    config.path = path_in(*state, "nowhere");
    assert_refused(&config, "job.json: data.path: ", "nowhere: No such file");
    config.path = path_in(*state, TRAIN_IMAGES);
    assert_refused(&config, "job.json: data.path: ", "give the folder");
}

static void settings_that_do_not_suit_the_data_are_refused(void **state)
{
    el_data_config config = write_data(*state, false);
    config.classes = CLASSES - 1;
    assert_refused(&config, TRAIN_LABELS, "sample 6 has the label 6, but model.classes is 6");
    config.classes = CLASSES + 3;
    assert_int_equal(describe(&config).classes, CLASSES + 3);
    config.transforms[EL_TRAIN_SET] = (el_transforms){{{EL_TRANSFORM_PAD, .pixels = 1}}, 1};
    assert_refused(&config, "job.json: ", "images of 6x8, but data.test_transforms makes 4x6");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(content_and_not_the_name_says_whether_a_file_is_gzipped),
        folder_test(the_usual_names_are_found),
        folder_test(a_file_of_many_chunks_is_read_with_or_without_a_limit),
        folder_test(a_limit_changes_the_samples_but_not_the_classes),
        folder_test(the_digest_covers_exactly_the_samples_in_use),
        folder_test(a_defective_file_is_refused_with_its_name_and_the_cause),
        folder_test(a_file_cut_at_any_byte_is_refused),
        folder_test(a_bad_checksum_is_noticed_even_beyond_the_limit),
        folder_test(what_is_missing_is_named),
        folder_test(settings_that_do_not_suit_the_data_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
