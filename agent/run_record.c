/* What must outlast all nodes. etcd and the work folder each remember something for the other:
 * etcd that the job has checkpoints, in case the disks are empty, and the folder that the job is
 * stopped, in case etcd is. */
#include "agent/agent.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/workdir/fresh.h"
#include "common/workdir/workdir.h"
#include "rendezvous/orders.h"

enum { REFRESH_MS = 60000 };

/* Releases `value`. If etcd is busy, or another node is quicker, the next view shows that. */
static el_status swap(el_agent *agent, const char *key, json_t *value, el_error *err)
{
    el_status status = value ? EL_OK : el_fail_nomem(err, "writing to etcd");
    if (value && el_rendezvous_can_write(agent->rendezvous, agent->now_ms))
        status = el_rendezvous_swap(agent->rendezvous, key, value, err);
    json_decref(value);
    return status;
}

static el_status write_record(el_agent *agent, el_run_record record, el_error *err)
{
    return swap(agent, EL_KEY_RUN, el_run_record_to_json(record), err);
}

el_status el_record_start_over(el_agent *agent, el_error *err)
{
    int64_t request = el_fresh_request(agent->options->command_hash);
    return write_record(agent, (el_run_record){.id = el_token_create(), .request = request}, err);
}

/* That there is a checkpoint is urgent. Its step only goes into a message. */
static bool is_worth_writing(el_agent *agent, const el_view *view, int64_t recorded_step)
{
    if (agent->journal.durable_step <= recorded_step) {
        agent->record.refresh_ms = agent->now_ms + REFRESH_MS;
        return false;
    }
    bool leads = el_generation_rank(&view->generation, agent->seats[0].worker) == 0;
    return recorded_step == 0 || (leads && (agent->phase >= EL_AGENT_STOPPING ||
                                            agent->now_ms >= agent->record.refresh_ms));
}

/* An etcd that agents start ends with its job, unless the next job comes at once and finds it. */
static bool is_to_be_forgotten(const el_agent *agent)
{
    const el_agent_options *options = agent->options;
    return (!options->etcd || options->etcd_access.hosted) && agent->seated &&
           agent->phase >= EL_AGENT_STOPPING && agent->exit_code == EL_EXIT_FINISHED;
}

el_status el_record_service(el_agent *agent, const el_view *view, el_error *err)
{
    el_run_record record = el_run_record_of(view);
    if (is_to_be_forgotten(agent)) {
        bool is_ours = record.id == agent->folder.run && !agent->record.forgotten;
        agent->record.forgotten |= record.saved_step == 0;
        if (!is_ours || record.saved_step == 0) return EL_OK;
        return write_record(agent, (el_run_record){.id = record.id}, err);
    }
    if (record.id == 0)
        record.id = el_token_create();
    else if (!is_worth_writing(agent, view, record.saved_step))
        return EL_OK;
    record.saved_step = EL_MAX(record.saved_step, agent->journal.durable_step);
    return write_record(agent, record, err);
}

/* A private etcd ends with its job, whose agents may then simply be started again. */
void el_record_stop(const el_agent *agent)
{
    const el_agent_options *options = agent->options;
    el_error err;
    if (options->etcd &&
        el_workdir_mark_stopped(options->work_dir.text, options->job_id, &err) != EL_OK)
        el_warn("only etcd remembers the stop: %s", err.message);
}

el_status el_record_recall_stop(el_agent *agent, const el_view *view, bool *out_pending,
                                el_error *err)
{
    const el_agent_options *options = agent->options;
    *out_pending = false;
    if (!options->etcd || el_orders_revision(view, EL_KEY_STOP) > 0 ||
        !el_workdir_is_stopped(options->work_dir.text, options->job_id))
        return EL_OK;
    if (el_orders_revision(view, EL_KEY_RESUMED) > 0)
        return el_workdir_unmark_stopped(options->work_dir.text, options->job_id, err);
    *out_pending = true;
    return swap(agent, EL_KEY_STOP, el_mark_to_json(el_unix_seconds()), err);
}
