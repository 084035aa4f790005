/* libFuzzer's entry points. */
#include <ctype.h>
#include <string.h>

#include "common/base/random.h"
#include "fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t limit);
#pragma GCC visibility push(default)
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t limit, unsigned seed);
#pragma GCC visibility pop

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    (void)fuzz_one(data, size);
    return 0;
}

/* Most changes of a byte only break the JSON, so every other mutation swaps a whole number. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t limit, unsigned seed)
{
    static const char *const values[] = {"0",
                                         "1",
                                         "2",
                                         "3",
                                         "11",
                                         "-1",
                                         "65536",
                                         "4294967296",
                                         "281474976710656",
                                         "9223372036854775806",
                                         "9223372036854775807",
                                         "-9223372036854775808",
                                         "1e308",
                                         "null",
                                         "true",
                                         "[]",
                                         "{}"};
    const char *value = values[el_random(seed, 0) % EL_COUNT(values)];
    size_t length = strlen(value);
    size_t begin = el_random(seed, 1) % (size + 1);
    while (begin < size && !isdigit(data[begin]))
        begin++;
    if (el_random(seed, 2) % 2 || begin == size || size + length > limit)
        return LLVMFuzzerMutate(data, size, limit);
    size_t end = begin;
    while (begin > 0 && isdigit(data[begin - 1]))
        begin--;
    while (end < size && isdigit(data[end]))
        end++;
    memmove(data + begin + length, data + end, size - end);
    for (size_t i = 0; i < length; i++)
        data[begin + i] = (uint8_t)value[i];
    return size - (end - begin) + length;
}
