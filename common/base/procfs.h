/* What /proc says about processes. Any answer may be out of date by the time that it is used. */
#ifndef EL_COMMON_BASE_PROCFS_H
#define EL_COMMON_BASE_PROCFS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct {
    pid_t pid, parent, group, session;
    uint64_t start_ticks; /* tells it from a later process with the same id */
    bool ended;           /* with all of its threads, but it has not been collected */
} el_process_info;

/* False if there is no such process. */
bool el_procfs_look_up(pid_t pid, el_process_info *out);
/* Whether this child has been killed or has exited, so that none of its threads will run its code
 * again. One that is stuck in the kernel keeps it from being collected, and keeps its sockets open.
 */
bool el_procfs_is_dying(pid_t pid);
/* Of such a process, as waitpid will give it. */
int el_procfs_wait_status(pid_t pid);
/* Whether `entry`, which is NAME=VALUE, was in the environment that the process started with. */
bool el_procfs_has_variable(pid_t pid, const char *entry);
/* How many processes the kernel has killed for lack of memory since the boot, in any cgroup; 0 if
 * it does not say. */
uint64_t el_procfs_oom_kills(void);
/* Calls `visit` for each process, until it returns false. */
void el_procfs_walk(bool (*visit)(const el_process_info *process, void *user), void *user);

#endif
