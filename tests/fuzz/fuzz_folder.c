/* The input is several files. Each is a line with its name, its bytes, and a separator. The first
 * is opened: the index of a split model, or the .metadata of a torch.distributed.checkpoint. */
#include <string.h>

#include "common/base/files.h"
#include "reading.h"

#define SEPARATOR "\n-- next file --\n"

static const char *const names[] = {"index.json", "one",          "two",
                                    ".metadata",  "__0_0.distcp", "__1_0.distcp"};

bool fuzz_one(const uint8_t *data, size_t size)
{
    const char *folder = fuzz_file(names[0], "", 0);
    for (size_t i = 1; i < EL_COUNT(names); i++)
        fuzz_file(names[i], "", 0);
    const char *first = NULL;
    while (size > 0) {
        const uint8_t *end = memmem(data, size, SEPARATOR, strlen(SEPARATOR));
        size_t bytes = end ? (size_t)(end - data) : size;
        for (size_t i = 0; i < EL_COUNT(names); i++) {
            size_t line = strlen(names[i]) + 1;
            if (bytes < line || memcmp(data, names[i], line - 1) != 0) continue;
            fuzz_file(names[i], data + line, bytes - line);
            if (!first) first = names[i];
        }
        bytes += end ? strlen(SEPARATOR) : 0;
        data += bytes;
        size -= bytes;
    }
    el_error err;
    el_path path;
    EL_ASSERT(el_path_join(&path, folder, first ? first : names[0], &err) == EL_OK);
    return fuzz_read_path(path.text, true);
}
