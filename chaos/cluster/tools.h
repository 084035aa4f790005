/* The programs that run on their own, before and after the disturbed run. Each call blocks until
 * its program ends or stalls, or the user interrupts. */
#ifndef EL_CHAOS_CLUSTER_TOOLS_H
#define EL_CHAOS_CLUSTER_TOOLS_H

#include "chaos/cluster/children.h"
#include "chaos/settings.h"
#include "chaos/trace/trace.h"

/* Has the trainer check the job. If it is not *accepted, the trainer has told the user why. */
el_status el_check_job(const el_chaos_settings *settings, el_children *children, bool *accepted,
                       el_error *err);
/* Trains the job undisturbed, and fills the empty trace `reference`. */
el_status el_run_reference(const el_chaos_settings *settings, el_children *children,
                           el_trace *reference, el_error *err);
/* Exports its final weights, and tells how large they are. */
el_status el_export_reference(const el_chaos_settings *settings, el_children *children,
                              uint64_t *out_weight_bytes, el_error *err);
/* Exports those of the disturbed run, and fails unless the two files are the same. */
el_status el_compare_exports(const el_chaos_settings *settings, el_children *children,
                             el_error *err);
/* Fails, saying where, unless two files hold the same bytes. */
el_status el_compare_files(const char *left_path, const char *right_path, el_error *err);

#endif
