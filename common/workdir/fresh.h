/* Tells a --fresh that somebody asks for from one that a restart merely repeats.
 *
 * Each command with --fresh that enters a run leaves a mark in the work folder, which stays for as
 * long as a restart of that command may follow. Nodes may differ in their arguments. */
#ifndef EL_COMMON_WORKDIR_FRESH_H
#define EL_COMMON_WORKDIR_FRESH_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

/* `command` is a hash of the words that a restart repeats, and so the result is the same then. */
int64_t el_fresh_request(uint64_t command);
/* For one who holds a claim. */
el_status el_fresh_mark(const char *work_dir, uint64_t command, el_error *err);
/* Removes every mark. */
el_status el_fresh_unmark(const char *work_dir, el_error *err);
bool el_fresh_has_marks(const char *work_dir);
bool el_fresh_is_marked(const char *work_dir, uint64_t command);

/* Whether a person seems to have started this process, from a terminal or a notebook. */
bool el_is_interactive(void);
bool el_is_requeued(void);

/* What a user gives to start over, and what to change for a separate run, in that user's words. */
typedef struct {
    const char *fresh, *other_run;
} el_fresh_advice;

/* For a run that has progress to lose. Sets *out_fresh to false if this is a restart of the command
 * that began the run, and fails if it may be one. */
el_status el_fresh_judge(const char *work_dir, bool is_marked, el_fresh_advice advice,
                         bool *out_fresh, el_error *err);

#endif
