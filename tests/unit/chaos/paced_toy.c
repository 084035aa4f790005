/* Slows the toy worker down while elastic-chaos has faults to inject, which is as long as its
 * folder of armed faults exists. So a job of a fixed length outlasts them, and yet both its rest
 * and its reference run take only moments. A straggler, too, needs steps that take some time. */
#include <malloc.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/fault_point.h"
#include "common/base/files.h"
#include "elastic.h"

static const double MICRO_BATCH_SECONDS = 0.003;

/* Each save has LMDB allocate and free lists of 1 and 2 MiB. Left to itself, malloc comes to keep
 * their pages, up to twice over, which looks like a leak and could as well hide one. */
__attribute__((constructor)) static void give_large_blocks_back(void)
{
    (void)mallopt(M_MMAP_THRESHOLD, 512 << 10);
}

/* The toy is compiled to call this in place of elastic_take. */
bool paced_take(elastic_job *job, elastic_micro *out);

bool paced_take(elastic_job *job, elastic_micro *out)
{
    if (!elastic_take(job, out)) return false;
    const char *folder = getenv(EL_FAULT_DIR_VARIABLE);
    if (folder && el_is_folder(folder)) el_sleep_seconds(MICRO_BATCH_SECONDS);
    return true;
}
