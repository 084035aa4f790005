#include "agent/stop_report.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>

#include "common/base/log.h"
#include "rendezvous/seating.h"

void el_stop_report_reason(el_stop_report report)
{
    const el_stop_reason *reason = report.reason;
    switch (reason->cause) {
    case EL_STOP_SIGNAL:
        el_log("SIG%s: %s%s", sigabbrev_np(reason->signal_number), report.supervisor->on_signal,
               reason->signal_number == SIGINT ? " (Ctrl-C again exits at once)" : "");
        break;
    case EL_STOP_DRAINED: el_log("elastic-ctl is draining this node"); break;
    case EL_STOP_JOB_STOPPED: el_log("elastic-ctl is stopping the job"); break;
    case EL_STOP_ERROR:
    case EL_STOP_JOB_FAILED: el_event_log_error(report.log, &reason->error); break;
    case EL_STOP_FINISHED:
        el_event_log_finished(report.log, report.node->options->work_dir.text,
                              report.supervisor->keeps_state ? &reason->ending : NULL,
                              reason->already);
        break;
    case EL_STOP_NONE:
    case EL_STOP_JOIN_TIMEOUT: /* whoever finds these three has more to say of them */
    case EL_STOP_TIME_LIMIT:
    case EL_STOP_FINISHED_BADLY: break;
    }
}

void el_stop_report_leaving(el_stop_report report, const el_view *view)
{
    const el_agent_options *options = report.node->options;
    bool keeps_state = report.supervisor->keeps_state;
    el_last_step last = report.reason->last_step;
    if (report.reason->cause == EL_STOP_JOB_STOPPED) {
        el_event_log_stopped(report.log, last.step, last.saved);
        return;
    }
    const el_node *own = el_membership_own_key(view, &report.node->key);
    size_t others = el_seating_ready_nodes(view);
    others -= others > 0 && own && own->worker_count > 0;
    /* A group that saved as it left has all left, whatever its keys still say. */
    bool goes_on = others > 0 && !(last.saved && last.with_group);
    el_event_log_left(report.log, keeps_state ? options->work_dir.text : NULL, last.step,
                      last.saved, goes_on);
    if (goes_on && (int64_t)others < options->nodes.min)
        el_log("the nodes that remain are too few to train; they %s and wait for more",
               keeps_state ? "save" : "stop");
}

int el_stop_report_exit(el_stop_report report)
{
    const el_agent_options *options = report.node->options;
    const el_stop_reason *reason = report.reason;
    if (reason->cause == EL_STOP_JOB_STOPPED) {
        if (reason->last_step.saved)
            el_log("step %" PRId64 " is saved in %s", reason->last_step.step,
                   options->work_dir.text);
        el_log("job %s was stopped with elastic-ctl. To go on, %sstart the agents again.",
               options->job_id, options->etcd ? "run `elastic-ctl resume` and " : "");
    }
    return el_stop_exit_code(reason);
}
