/* Workers write to pipes that a thread of the agent always empties, into queues of bounded size. So
 * a console or a disk that blocks or fails neither stops a worker nor ends it. */
#ifndef EL_AGENT_RELAY_H
#define EL_AGENT_RELAY_H

#include "agent/options.h"
#include "agent/supervise/echo.h"
#include "common/base/files.h"

typedef struct el_relay el_relay;

el_status el_relay_create(el_relay **out, el_error *err);
/* Passes on what is left. Accepts NULL. */
void el_relay_destroy(el_relay *relay);

/* What a worker gets in place of the agent's own stream, whose output is passed on unchanged: a
 * terminal if that is one. 0 if the worker may as well inherit it. The relay owns it. */
int el_relay_console_fd(const el_relay *relay, size_t stream);

/* A stream that goes to a log file. Names are within the folder of `files`. */
typedef struct {
    el_async_writer *files;
    el_path name;
    bool is_shown; /* on the console too, with the rest of these */
    char prefix[EL_ECHO_PREFIX_BYTES];
    const char *filters;
    el_path duplicates_name;
} el_relay_route;

/* Gives what that worker is to write the stream to, which the relay owns. */
el_status el_relay_open(el_relay *relay, size_t local_rank, size_t stream,
                        const el_relay_route *route, int *out_fd, el_error *err);
/* Passes on the rest, and closes what was opened for the worker. */
void el_relay_close(el_relay *relay, size_t local_rank);
/* Queues all that the worker has written so far; once it `has_ended`, a line with no end too. */
void el_relay_catch_up(el_relay *relay, size_t local_rank, bool has_ended);
/* How much has come through what is open for the worker. */
uint64_t el_relay_bytes(el_relay *relay, size_t local_rank);

#endif
