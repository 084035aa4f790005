/* One file of CIFAR, read as each of the four kinds. */
#include <stdlib.h>

#include "fuzz.h"
#include "trainer/data/cifar_file.h"

static bool read_as(el_input *input, el_cifar_kind kind)
{
    el_error err;
    el_cifar_file file;
    if (el_cifar_scan(input, kind, &file, &err) != EL_OK) return false;
    uint8_t *pixels = malloc(file.count * EL_CIFAR_IMAGE_BYTES);
    EL_ASSERT(pixels && el_cifar_read(input, &file, file.count, pixels, &err) == EL_OK);
    for (size_t i = 0; i < file.count; i++)
        EL_ASSERT(file.labels[i] < kind.classes);
    free(pixels);
    free(file.labels);
    return true;
}

bool fuzz_one(const uint8_t *data, size_t size)
{
    el_error err;
    el_input *input;
    EL_ASSERT(el_input_of_memory(data, size, &input, &err) == EL_OK);
    bool accepted = false;
    for (int i = 0; i < 4; i++)
        accepted |= read_as(input, (el_cifar_kind){i < 2 ? 10 : 100, i % 2 == 1});
    el_input_close(input);
    return accepted;
}
