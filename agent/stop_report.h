/* What the user is told when an agent stops: why, then what becomes of the job, then how to go on.
 */
#ifndef EL_AGENT_STOP_REPORT_H
#define EL_AGENT_STOP_REPORT_H

#include "agent/supervise/supervisor.h"

typedef struct {
    const el_stop_reason *reason;
    const el_local_node *node;
    const el_supervisor_ops *supervisor;
    el_event_log *log;
} el_stop_report;

void el_stop_report_reason(el_stop_report report);
/* Once the workers have gone. */
void el_stop_report_leaving(el_stop_report report, const el_view *view);
/* Returns the exit code. */
int el_stop_report_exit(el_stop_report report);

#endif
