/* Runs a target on the files that are named, without libFuzzer. Those called valid-* must get
 * through and those called bad-* must not, so that a corpus cannot go stale unnoticed. */
#include <stdlib.h>

#include "common/base/files.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "fuzz.h"

int main(int argc, char **argv)
{
    bool passed = argc > 1;
    for (int i = 1; i < argc; i++) {
        el_error err;
        char *data;
        size_t size;
        if (el_read_file(argv[i], 1 << 20, EL_IO, &data, &size, &err) != EL_OK)
            return el_report_error(&err);
        bool accepted = fuzz_one((const uint8_t *)data, size);
        free(data);
        if (!el_starts_with(el_path_name(argv[i]), accepted ? "bad-" : "valid-")) continue;
        el_log("%s was %s", argv[i], accepted ? "accepted" : "refused");
        passed = false;
    }
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
