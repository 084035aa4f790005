/* What the targets for files of weights share. */
#ifndef EL_TESTS_FUZZ_READING_H
#define EL_TESTS_FUZZ_READING_H

#include "fuzz.h"

/* Opens the bytes as a source, with and without options, and reads every tensor that is not huge.
 * Returns whether the plain way worked. */
bool fuzz_read_weights(const void *bytes, size_t count);
/* The same for a file that is there. `is_odd` chooses between two keys. */
bool fuzz_read_path(const char *path, bool is_odd);

#endif
