/* Which samples have turned out to be bad. Workers that share a folder leave a small file there for
 * each, so that the job names it once and counts it once, whichever ranks meet it. No lock is held
 * between processes, as a frozen one would stop the rest. Without the folder, or if it cannot be
 * written, a ledger knows what its own process has met. Thread-safe. */
#ifndef EL_TRAINER_DATA_BAD_SAMPLES_H
#define EL_TRAINER_DATA_BAD_SAMPLES_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

typedef struct el_ledger el_ledger;

/* Borrows `folder`, which may be "" and is made only when needed. Notes that were made with another
 * `digest` are of other data, and do not count. */
el_status el_ledger_create(const char *folder, uint64_t digest, size_t samples, el_ledger **out,
                           el_error *err);
void el_ledger_destroy(el_ledger *ledger);

/* Returns whether nobody had noted that sample. */
bool el_ledger_note(el_ledger *ledger, size_t sample, const char *message);
/* Counts the samples noted by anyone. Leaves out those that `is_mended`, if given, says so of. */
size_t el_ledger_count(el_ledger *ledger, bool (*is_mended)(void *user, size_t sample), void *user);

#endif
