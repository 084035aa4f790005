/* Which samples have turned out to be bad. Workers that share a folder leave a small file there for
 * each, so that the job names it once and counts it once, whichever ranks meet it. No lock is held
 * between processes, as a frozen one would stop the rest. Without the folder, or if it cannot be
 * written, each process knows only what it has met. Thread-safe. */
#ifndef EL_TRAINER_DATA_BAD_SAMPLES_H
#define EL_TRAINER_DATA_BAD_SAMPLES_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

typedef struct el_bad_samples el_bad_samples;

/* Borrows `folder`, which may be "" and is made only when needed. Notes that were made with another
 * `digest` are of other data, and do not count. */
el_status el_bad_samples_create(const char *folder, uint64_t digest, size_t samples,
                                el_bad_samples **out, el_error *err);
void el_bad_samples_destroy(el_bad_samples *bad_samples);

/* Returns whether nobody had noted that sample. */
bool el_bad_samples_note(el_bad_samples *bad_samples, size_t sample, const char *message);
/* Counts the samples noted by anyone. Leaves out those that `is_repaired`, if given, says so of. */
size_t el_bad_samples_count(el_bad_samples *bad_samples,
                            bool (*is_repaired)(void *user, size_t sample), void *user);

#endif
