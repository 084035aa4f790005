/* Command lines. One table per program drives parsing, --help, the man page and completion. */
#ifndef EL_COMMON_CLI_OPTIONS_H
#define EL_COMMON_CLI_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

enum { EL_WORDS_LIMIT = 256 };

/* Borrowed strings, always followed by a NULL so that they serve as an argv. */
typedef struct {
    const char *items[EL_WORDS_LIMIT + 1];
    size_t count;
    bool overflowed;
} el_words;

void el_words_add(el_words *words, const char *word);
/* Adds both words, or neither if `value` is NULL. */
void el_words_add_option(el_words *words, const char *option, const char *value);

typedef struct {
    int64_t min, max;
} el_range;

/* Set exactly one target; options with the same one are synonyms. Numbers must lie within
 * min..max. */
typedef struct {
    const char *name;
    const char *value_name; /* NULL for a flag */
    const char *help;
    bool *flag;
    const char **text;
    el_words *list; /* the option may be repeated; its variable gives the first item */
    int64_t *integer;
    double *real;
    el_range *range; /* N or MIN:MAX */
    double min, max;
    char letter; /* it may also be given as -L */
    /* torchrun has it, so it may also be spelt with underscores, cut short while that is
     * unambiguous, or given as PET_NAME. */
    bool torchrun;
    const char *heading; /* of a new section of the help, which begins here */
} el_option;

typedef struct {
    const char *name;
    const char *summary;
    const char *usage; /* this and the next two are lines that each end in a newline */
    const char *description;
    const char *examples;
    const el_option *options;
    size_t option_count;
    bool reads_environment; /* --some-name may also be given as ELASTIC_SOME_NAME */
    /* If set, it is shown the words from the first operand on, and may take them all. */
    bool (*claim)(void *claimant, char **words);
    void *claimant;
} el_command;

/* Accepts `--name value` and `--name=value` anywhere among the operands; `--` ends the options.
 * Answers --help, --version, --man and --bash-completion itself, and then sets *answered. */
el_status el_options_parse(const el_command *command, int argc, char **argv, el_words *operands,
                           bool *answered, el_error *err);

#endif
