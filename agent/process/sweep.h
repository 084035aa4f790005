/* Finding a worker's descendants in /proc, and killing them. */
#ifndef EL_AGENT_SWEEP_H
#define EL_AGENT_SWEEP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Zero is none. The leader's start tells the session from a later one with the same id. */
typedef struct {
    pid_t id;
    uint64_t start_ticks;
} el_session;

el_session el_session_led_by(pid_t pid);

/* Whether a process that has not ended is in the group of this child. */
bool el_process_group_has_members(pid_t leader);

/* Kills every process younger than this one that has `mark` (NAME=VALUE) in its environment, is in
 * one of the sessions, or descends from one that does or is. */
void el_sweep(const char *mark, const el_session *sessions, size_t session_count);

#endif
