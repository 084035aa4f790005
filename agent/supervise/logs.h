/* The log files and error files of a script's workers, laid out as torchrun's are:
 *
 *   LOG_DIR/RUN_ID_RANDOM/attempt_N/LOCAL_RANK/{stdout.log,stderr.log,error.json}
 *
 * N counts that worker's starts, so nothing is ever overwritten. */
#ifndef EL_AGENT_LOGS_H
#define EL_AGENT_LOGS_H

#include "agent/options.h"
#include "agent/supervise/echo.h"

typedef struct {
    int64_t attempts;
    el_echo echoes[EL_STREAMS];
} el_worker_logs;

/* Zero has none yet. */
typedef struct {
    el_path folder; /* of this agent; "" until it is made, or if there is to be none */
    el_worker_logs workers[EL_WORKER_LIMIT];
} el_logs;

typedef struct {
    el_path streams[EL_STREAMS]; /* "" for one that stays on the console */
    el_path error_file;
} el_log_paths;

/* Prepares for the worker's next attempt. With `watched`, all of its output passes through files.
 * The console has until the deadline to take the rest of the attempt before. */
el_status el_logs_open(el_logs *logs, const el_agent_options *options, size_t local_rank,
                       size_t rank, bool watched, uint64_t deadline_ms, el_log_paths *out,
                       el_error *err);
void el_logs_service(el_logs *logs);
/* The worker has ended. Its last words should come before what the agent says of that. */
void el_logs_end(el_logs *logs, size_t local_rank);
/* Shows what is left, waiting for the console until the deadline. Removes folders that are empty.
 */
void el_logs_deinit(el_logs *logs, uint64_t deadline_ms);

/* The size of the worker's present logs. */
uint64_t el_logs_bytes(const el_logs *logs, size_t local_rank);
/* If its present attempt has an error file: when that was written, and the first line of its
 * message, which may be "". */
bool el_logs_error(const el_logs *logs, size_t local_rank, int64_t *time_us, char *message,
                   size_t size);

#endif
