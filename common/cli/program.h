/* A user's script or program, as a command line names it in place of a job file. */
#ifndef EL_COMMON_CLI_PROGRAM_H
#define EL_COMMON_CLI_PROGRAM_H

#include "common/cli/options.h"

/* How a launcher's options reach a program's libelastic, where they win over its own settings. A
 * variable that is empty was not given. */
#define EL_LAUNCH_WORK_DIR "ELASTIC_LAUNCH_WORK_DIR"
#define EL_LAUNCH_DEFAULT_WORK_DIR "ELASTIC_LAUNCH_DEFAULT_WORK_DIR" /* nobody named it */
#define EL_LAUNCH_RESUME "ELASTIC_LAUNCH_RESUME"
#define EL_LAUNCH_LOAD "ELASTIC_LAUNCH_LOAD"
#define EL_LAUNCH_KEY "ELASTIC_LAUNCH_KEY"
#define EL_LAUNCH_ALLOW_MISMATCH "ELASTIC_LAUNCH_ALLOW_MISMATCH"
#define EL_LAUNCH_EPOCHS_DONE "ELASTIC_LAUNCH_EPOCHS_DONE"
#define EL_LAUNCH_OPTIMIZER_STATE "ELASTIC_LAUNCH_OPTIMIZER_STATE"
#define EL_LAUNCH_BEST "ELASTIC_LAUNCH_BEST"
#define EL_LAUNCH_ACCEPT_CHANGES "ELASTIC_LAUNCH_ACCEPT_CHANGES"
#define EL_LAUNCH_EVALUATE "ELASTIC_LAUNCH_EVALUATE"
/* For any worker that starts while others hold the state: "held", or "saved" if the job has had a
 * checkpoint too; and where that run began. */
#define EL_LAUNCH_RUN_STATE "ELASTIC_LAUNCH_RUN_STATE"
#define EL_LAUNCH_RUN_START "ELASTIC_LAUNCH_RUN_START"

typedef struct {
    bool module, no_python, run_path; /* the options of those names */
    const char *path;                 /* NULL if there is no program */
    char **arguments;                 /* up to a NULL */
} el_program;

/* An el_command's `claim`. It takes the words if one of those options is set, or if the first names
 * a Python file or one that begins with #!. */
bool el_program_claim(void *program, char **words);
/* Fails if the options contradict each other, or there is nothing to run. */
el_status el_program_check(const el_program *program, el_error *err);

/* $PYTHON_EXEC, or else the one in PATH. */
const char *el_python(void);
/* Adds the words that run it, short of its arguments. */
void el_program_add_words(const el_program *program, el_words *argv);

#endif
