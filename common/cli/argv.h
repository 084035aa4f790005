/* A program's command line as settings, so that one run is not taken for another.
 *
 * `--lr 0.1`, `--lr=0.1` and Hydra's `lr=0.1` all become {"arguments.lr": 0.1}, in any order. A
 * flag is `true`, the first positional is "arguments.#1", and an option's second value is
 * "arguments.NAME#2". A path is {"a path": TEXT}, with a hash of its "contents" if the program
 * may read it; el_json_agree lets an input move, but not change. What may
 * rightly differ between nodes and restarts is left out, and so are credentials.
 *
 * The program's own parser is unknown, so this goes by the usual names. Where it is in doubt it
 * compares: a needless refusal is seen at once, and a wrong result is not. */
#ifndef EL_COMMON_CLI_ARGV_H
#define EL_COMMON_CLI_ARGV_H

#include <jansson.h>
#include <stdbool.h>

#include "common/base/error.h"

#define EL_ARGUMENT_PREFIX "arguments."

typedef enum {
    /* A job that keeps its state in checkpoints, which may go on for longer and write elsewhere. */
    EL_ARGV_IN_PLACE,
    /* A plain script, for which another length or another output is another run. */
    EL_ARGV_PLAIN,
} el_argv_kind;

/* Adds `words`, which lack the program's name, to the object `settings`. `ignored` is NULL, or has
 * shell patterns for further names to leave out, such as "--tag", "wandb.*" or "#2". Both end in
 * NULL. Reads up to 1 MiB of each input that it hashes. Beyond 256 entries, one hash stands for the
 * rest. */
el_status el_argv_describe(json_t *settings, const char *const *words, const char *const *ignored,
                           el_argv_kind kind, el_error *err);
/* The same for this process's own command line. */
el_status el_argv_describe_own(json_t *settings, const char *const *ignored, el_argv_kind kind,
                               el_error *err);
/* Whether that key of the settings has a name such as --max-steps, which a longer run may raise. */
bool el_argv_may_count_steps(const char *key);

#endif
