/* A pipe between an agent's output and its log file, so that the output can be blocked for real. */
#ifndef EL_CHAOS_CLUSTER_CONSOLE_PIPE_H
#define EL_CHAOS_CLUSTER_CONSOLE_PIPE_H

#include "common/base/files.h"

/* {.fd = -1, .log_fd = -1} is none, which every call but el_console_pipe_block accepts. */
typedef struct {
    int fd, log_fd;
    bool blocked; /* clear it to let the output flow again */
} el_console_pipe;

/* Makes a named pipe for the agent to open, which the caller then removes.
 * el_console_pipe_close must follow even if this fails. */
el_status el_console_pipe_open(el_console_pipe *console, const char *path, const char *log_path,
                               el_error *err);
/* Copies what is left first. */
void el_console_pipe_close(el_console_pipe *console);

/* Copies what has come to the log, unless the pipe is blocked. */
void el_console_pipe_drain(el_console_pipe *console);
/* Fills the pipe, so that the next write to it blocks. */
el_status el_console_pipe_block(el_console_pipe *console, el_error *err);

#endif
