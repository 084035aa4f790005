/* Shows a worker's output on the console line by line, each with the worker's prefix. */
#ifndef EL_AGENT_ECHO_H
#define EL_AGENT_ECHO_H

#include <limits.h>

#include "common/base/async_writer.h"

/* A pipe keeps PIPE_BUF bytes together, prefix and all. A longer line is shown in pieces. */
enum { EL_ECHO_PREFIX_BYTES = 256, EL_ECHO_PIECE_BYTES = PIPE_BUF - EL_ECHO_PREFIX_BYTES - 1 };

typedef struct {
    int console;
    char prefix[EL_ECHO_PREFIX_BYTES];
    const char *filters; /* lines that hold one of these texts also go to `duplicates` */
    el_async_writer *files;
    el_append_options duplicates;

    bool mid_line;
    size_t held; /* of a line that has not ended yet */
    char piece[EL_ECHO_PIECE_BYTES];
} el_echo;

void el_echo_add(el_echo *echo, const char *bytes, size_t count);
/* Shows a last line that has no end. */
void el_echo_finish(el_echo *echo);

#endif
