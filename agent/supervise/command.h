/* The command line and the environment of one of a script's workers. */
#ifndef EL_AGENT_COMMAND_H
#define EL_AGENT_COMMAND_H

#include "agent/options.h"
#include "common/base/process.h"

/* A plain worker's place in its generation. */
typedef struct {
    size_t first_rank, world; /* the first is that of this node's first worker */
    size_t node_rank, nodes;
    el_address store;
    int64_t restarts;
} el_placing;

typedef struct {
    el_spawn_options spawn; /* it points into the rest */
    el_words argv, variables;
    char **arguments;
    bool out_of_memory;
} el_command_line;

/* `placing` is NULL for a worker that follows generations in place. el_command_line_deinit must
 * follow even if this fails. */
el_status el_command_line_init(el_command_line *line, const el_agent_options *options,
                               size_t local_rank, const el_placing *placing, const char *error_file,
                               el_error *err);
void el_command_line_deinit(el_command_line *line);

/* Copies the text as Python's string.Template would fill it in, given NAME, VALUE, ..., NULL. Free
 * the result, which is NULL if out of memory. */
char *el_substitute(const char *text, const char *const *pairs);

#endif
