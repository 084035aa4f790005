/* Where the workers' output goes. A script's log files and error files are laid out as torchrun's:
 *
 *   LOG_DIR/RUN_ID_RANDOM/attempt_N/LOCAL_RANK/{stdout.log,stderr.log,error.json}
 *
 * N counts that worker's starts, so nothing is ever overwritten. Another thread touches the files;
 * a call waits for it for a second at most, and not at all once it is stuck. */
#ifndef EL_AGENT_LOGS_H
#define EL_AGENT_LOGS_H

#include "agent/supervise/relay.h"

/* Zero has none yet. */
typedef struct {
    el_relay *relay;
    el_async_writer *files; /* NULL if there are to be none */
    el_path root;           /* the writer's folder */
    el_path folder;         /* of this agent, within that */
    int null_fd;            /* 0 until it is needed */
    bool is_teed;           /* the user has asked to see all on the console */
    int64_t attempts[EL_WORKER_LIMIT];
} el_logs;

typedef struct {
    int stream_fds[EL_STREAMS]; /* borrowed; 0 for one that is inherited */
    el_path error_file;
} el_worker_output;

/* Prepares for the worker's next attempt. With `watched`, all of its output is counted. */
el_status el_logs_open(el_logs *logs, const el_agent_options *options, size_t local_rank,
                       size_t rank, bool watched, el_worker_output *out, el_error *err);
/* What the worker has written so far should come before what the agent says of it next. */
void el_logs_catch_up(el_logs *logs, size_t local_rank, bool has_ended);
/* Passes on what is left, and removes folders that are empty. With --tee, a console that is stuck
 * is waited for as long as `tee_patience_ms`. */
void el_logs_deinit(el_logs *logs, uint64_t tee_patience_ms);

/* How much the worker has written to its present logs. */
uint64_t el_logs_bytes(const el_logs *logs, size_t local_rank);
/* The lines that were lost before the files could be written again, since the last call. */
uint64_t el_logs_take_lost(el_logs *logs);
/* If its present attempt has an error file: when that was written, and the first line of its
 * message, which may be "". */
bool el_logs_error(const el_logs *logs, size_t local_rank, int64_t *time_us, char *message,
                   size_t size);

#endif
