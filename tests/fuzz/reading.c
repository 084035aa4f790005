#include "reading.h"

#include <stdlib.h>

#include "storage/source/source.h"
#include "storage/weights/epoch.h"

enum { READ_LIMIT_BYTES = 1 << 20 };

static bool read_tensors(el_weights *weights)
{
    el_error err;
    bool sound = true;
    for (size_t i = 0; sound && i < weights->layout.count; i++) {
        size_t bytes = weights->layout.tensors[i].bytes;
        if (bytes > READ_LIMIT_BYTES || bytes == 0) continue;
        uint8_t *values = malloc(bytes);
        EL_ASSERT(values);
        sound = el_weights_read(weights, i, values, &err) == EL_OK;
        free(values);
    }
    return sound;
}

static bool read_source(const char *path, el_source_options options)
{
    el_error err;
    el_weights *weights;
    if (el_source_open(path, &options, &weights, &err) != EL_OK) return false;
    if (weights->progress.epoch >= 0) (void)el_epoch_read(&weights->progress, 7);
    bool checksummed = true;
    bool sound =
        read_tensors(weights) && el_input_check_all(weights->input, &checksummed, &err) == EL_OK;
    el_weights_destroy(weights);
    return sound;
}

bool fuzz_read_path(const char *path, bool is_odd)
{
    read_source(path, (el_source_options){.key = is_odd ? "/" : "model/a", .backbone = true});
    return read_source(path, (el_source_options){0});
}

bool fuzz_read_weights(const void *bytes, size_t count)
{
    el_error err;
    el_path path;
    EL_ASSERT(el_path_join(&path, fuzz_file("weights", bytes, count), "weights", &err) == EL_OK);
    return fuzz_read_path(path.text, count % 2);
}
