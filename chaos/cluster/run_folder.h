/* The work folder of a chaos run. The agents use it as theirs, and we add to it:
 *
 *   logs/NAME.log    the output of each program that we start
 *   reference/       the work folder of the undisturbed run
 *   NAME.safetensors the two exports */
#ifndef EL_CHAOS_CLUSTER_RUN_FOLDER_H
#define EL_CHAOS_CLUSTER_RUN_FOLDER_H

#include "common/base/files.h"

/* Makes `wanted`, which must be missing or empty; if it is NULL, a new folder under runs/. */
el_status el_chaos_folder_make(const char *wanted, const char *job_path, el_path *out,
                               el_error *err);
el_status el_chaos_log_path(el_path *out, const char *work_dir, const char *name, el_error *err);
/* Fails with "NAME exited with code N", the path of its log, and how that log ends. */
el_status el_chaos_fail_for_exit(const char *work_dir, const char *name, int wait_status,
                                 el_error *err);

#endif
