/* elastic-train's command line. */
#ifndef EL_TRAINER_APP_ARGUMENTS_H
#define EL_TRAINER_APP_ARGUMENTS_H

#include "common/base/files.h"
#include "common/cli/options.h"
#include "trainer/app/backends.h"

/* The strings point into argv. */
typedef struct {
    bool answered; /* --help or the like was all that was asked */
    const char *job_path;
    const char *job_copy; /* NULL, or what to read in its place */
    el_path work_dir;
    el_words overrides;
    const char *resume, *load;
    const char *key, *allow_mismatch, *optimizer_state;
    int64_t epochs_done; /* negative unless given */
    bool best, evaluate, fresh, accept_changes, check, dry_run;
    el_device_wish device;
    const char *device_report;
    size_t threads;
} el_arguments;

el_status el_arguments_parse(el_arguments *out, int argc, char **argv, el_error *err);

#endif
