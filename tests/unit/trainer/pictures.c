#include "pictures.h"

#include "common/base/text.h"

enum { VALUES = 48, FIRST_BYTE_AT = 44 }; /* a BMP starts with the blue of its bottom left pixel */

el_path path_in(const char *folder, const char *name)
{
    el_error err;
    el_path path;
    assert_ok(el_path_join(&path, folder, name, &err));
    return path;
}

void write_bytes(const char *folder, const char *name, const void *bytes, size_t count)
{
    el_error err;
    el_path path = path_in(folder, name);
    el_path parent;
    el_path_parent(&parent, path.text);
    assert_ok(el_make_folder(parent.text, &err));
    assert_ok(el_replace_file(path.text, bytes, count, &err));
}

void write_picture(const char *folder, const char *name, uint8_t first)
{
    enum { HEADER = 54, PIXEL_BYTES = 48 };
    uint8_t bytes[HEADER + PIXEL_BYTES] = {
        'B', 'M', [10] = HEADER, [14] = 40, [18] = 4, [22] = 4, [26] = 1, [28] = 24};
    for (size_t i = 0; i < PIXEL_BYTES; i++)
        bytes[HEADER + i] = (uint8_t)(first + i);
    write_bytes(folder, name, bytes, sizeof bytes);
}

el_data_config folder_config(const char *folder)
{
    const el_transforms crop = {{{EL_TRANSFORM_CENTER_CROP, .size = {4, 4}}}, 1};
    return (el_data_config){
        .path = path_in(folder, "."), .transforms = {crop, crop}, .origin = "job.json"};
}

el_dataset *load_dataset(const el_data_config *config)
{
    el_error err;
    el_dataset *dataset;
    assert_ok(el_dataset_open(config, &dataset, &err));
    assert_ok(el_dataset_load(dataset, &err));
    return dataset;
}

void assert_data_refused(const el_data_config *config, const char *cause)
{
    el_error err;
    el_dataset *dataset = NULL;
    el_status status = el_dataset_open(config, &dataset, &err);
    el_dataset_close(dataset);
    assert_int_equal(status, EL_INVALID);
    assert_contains(err.message, cause);
}

void write_numbered(const char *folder, const char *const *names)
{
    for (uint8_t i = 0; names[i]; i++)
        write_picture(folder, names[i], i);
}

el_status take_sample(const el_dataset *dataset, el_split split, size_t index, char out[256],
                      el_error *err)
{
    float image[VALUES];
    int32_t label;
    EL_TRY(el_dataset_sample(dataset, (el_sample){split, index, 0, false}, image, &label, err));
    if (label == EL_LEFT_OUT)
        el_append(out, 256, "- ");
    else
        el_append(out, 256, "%d:%.0f ", label, image[FIRST_BYTE_AT] * 255);
    return EL_OK;
}

void assert_samples(const el_data_config *config, el_split split, const char *expected)
{
    el_error err;
    el_dataset *dataset = load_dataset(config);
    char found[256] = "";
    for (size_t i = 0; i < el_dataset_describe(dataset)->samples[split]; i++)
        assert_ok(take_sample(dataset, split, i, found, &err));
    el_dataset_close(dataset);
    assert_string_equal(found, expected);
}
