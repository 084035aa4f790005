/* What every fuzz target defines, and a few helpers. A target reports a bug by crashing. */
#ifndef EL_TESTS_FUZZ_H
#define EL_TESTS_FUZZ_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

/* Returns whether the input got all the way through the decoder. */
bool fuzz_one(const uint8_t *data, size_t size);

/* ends[0] does not block, and gives as much of the data as a socket holds, and then its end. */
void fuzz_socket(const void *data, size_t size, int ends[2]);
/* Writes a file in a folder that is removed at the exit, and returns that folder. */
const char *fuzz_file(const char *name, const void *data, size_t size);

#endif
