#include "trainer/data/cifar_file.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "storage/torch/pickle.h"

enum { AREA = EL_CIFAR_SIDE * EL_CIFAR_SIDE, CHANNELS = 3 };

static el_region whole(const el_input *input)
{
    return (el_region){0, el_input_bytes(input)};
}

static el_status make_labels(el_cifar_file *file, el_error *err)
{
    if (file->count == 0) return el_fail(err, EL_DAMAGED, "it holds no images");
    file->labels = malloc(file->count);
    return file->labels ? EL_OK : el_fail_nomem(err, "reading its labels");
}

static el_status set_label(el_cifar_file *file, el_cifar_kind kind, size_t index, int64_t label,
                           el_error *err)
{
    if (label < 0 || label >= (int64_t)kind.classes)
        return el_fail(err, EL_DAMAGED,
                       "sample %zu has the label %" PRId64 ", but CIFAR-%zu has 0 to %zu", index,
                       label, kind.classes, kind.classes - 1);
    file->labels[index] = (uint8_t)label;
    return EL_OK;
}

/* In CIFAR-100 a coarse label comes before the one that we use. */
static el_status survey_records(el_input *input, el_cifar_kind kind, el_cifar_file *file,
                                el_error *err)
{
    file->first_image = kind.classes == 100 ? 2 : 1;
    file->image_stride = file->first_image + EL_CIFAR_IMAGE_BYTES;
    uint64_t bytes = el_input_bytes(input);
    if (bytes % file->image_stride != 0)
        return el_fail(err, EL_DAMAGED,
                       "it is truncated, or not of CIFAR-%zu: its %" PRIu64
                       " bytes are not whole records of %" PRIu64,
                       kind.classes, bytes, file->image_stride);
    file->count = bytes / file->image_stride;
    EL_TRY(make_labels(file, err));
    for (size_t i = 0; i < file->count; i++) {
        uint8_t label;
        uint64_t offset = i * file->image_stride + file->first_image - 1;
        EL_TRY(el_input_read(input, whole(input), offset, &label, 1, err));
        EL_TRY(set_label(file, kind, i, label, err));
    }
    return EL_OK;
}

static bool is_integer(el_py value, size_t expected)
{
    return value.kind == EL_PY_INTEGER && value.integer == (int64_t)expected;
}

/* A NumPy array's state is (version, shape, type, whether columns come first, bytes). */
static el_status find_images(el_py array, el_cifar_file *file, el_error *err)
{
    el_py state = array.kind == EL_PY_OBJECT ? array.node->state : (el_py){0};
    el_py shape = el_py_at(state, 1);
    el_py type = el_py_at(state, 2);
    el_py by_columns = el_py_at(state, 3);
    el_py bytes = el_py_at(state, 4);
    bool sound = el_py_count(shape) == 2 && is_integer(el_py_at(shape, 0), file->count) &&
                 is_integer(el_py_at(shape, 1), EL_CIFAR_IMAGE_BYTES) &&
                 type.kind == EL_PY_OBJECT &&
                 el_same(el_py_text(el_py_at(type.node->arguments, 0)), "u1") &&
                 by_columns.kind == EL_PY_BOOL && !by_columns.integer &&
                 bytes.kind == EL_PY_UNKNOWN && bytes.length == file->count * EL_CIFAR_IMAGE_BYTES;
    if (!sound)
        return el_fail(err, EL_DAMAGED,
                       "it has %zu label%s, but \"data\" is not a NumPy array of %zu rows of %d "
                       "bytes, as in the original files",
                       file->count, el_plural(file->count), file->count, EL_CIFAR_IMAGE_BYTES);
    file->first_image = (uint64_t)bytes.integer;
    file->image_stride = EL_CIFAR_IMAGE_BYTES;
    return EL_OK;
}

static el_status survey_pickle(el_input *input, el_cifar_kind kind, el_py_heap *heap,
                               el_cifar_file *file, el_error *err)
{
    el_stream stream = {.input = input, .region = whole(input)};
    el_py batch;
    EL_TRY(el_pickle_read(&stream, heap, NULL, NULL, &batch, err));
    const char *key = kind.classes == 100 ? "fine_labels" : "labels";
    el_py labels = el_py_get(batch, key);
    if (labels.kind != EL_PY_LIST) return el_fail(err, EL_DAMAGED, "it has no list \"%s\"", key);
    file->count = el_py_count(labels);
    EL_TRY(make_labels(file, err));
    for (size_t i = 0; i < file->count; i++) {
        el_py label = el_py_at(labels, i);
        if (label.kind != EL_PY_INTEGER)
            return el_fail(err, EL_DAMAGED, "the label of sample %zu is not a whole number", i);
        EL_TRY(set_label(file, kind, i, label.integer, err));
    }
    return find_images(el_py_get(batch, "data"), file, err);
}

el_status el_cifar_scan(el_input *input, el_cifar_kind kind, el_cifar_file *out, el_error *err)
{
    el_cifar_file file = {0};
    el_py_heap heap = {0};
    el_status status = kind.pickled ? survey_pickle(input, kind, &heap, &file, err)
                                    : survey_records(input, kind, &file, err);
    el_py_heap_deinit(&heap);
    if (status == EL_OK)
        *out = file;
    else
        free(file.labels);
    return status;
}

el_status el_cifar_read(el_input *input, const el_cifar_file *file, size_t count, uint8_t *out,
                        el_error *err)
{
    for (size_t i = 0; i < count; i++) {
        uint8_t planes[CHANNELS][AREA];
        uint64_t offset = file->first_image + i * file->image_stride;
        EL_TRY(el_input_read(input, whole(input), offset, planes, sizeof planes, err));
        for (size_t pixel = 0; pixel < AREA; pixel++)
            for (size_t channel = 0; channel < CHANNELS; channel++)
                *out++ = planes[channel][pixel];
    }
    return EL_OK;
}
