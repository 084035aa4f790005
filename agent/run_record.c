#include "agent/run_record.h"

#include "common/base/clock.h"
#include "common/workdir/fresh.h"
#include "common/workdir/workdir.h"
#include "rendezvous/orders.h"

enum { REFRESH_MS = 60000 };

/* Releases `value`. If etcd is busy, or another node is quicker, the next view shows that. */
static el_status swap(el_rendezvous *rendezvous, const char *key, json_t *value, uint64_t now_ms,
                      el_error *err)
{
    el_status status = value ? EL_OK : el_fail_nomem(err, "writing to etcd");
    if (value && el_rendezvous_can_write(rendezvous, now_ms))
        status = el_rendezvous_swap(rendezvous, key, value, err);
    json_decref(value);
    return status;
}

static el_status write_record(el_rendezvous *rendezvous, el_run_record record, uint64_t now_ms,
                              el_error *err)
{
    return swap(rendezvous, EL_KEY_RUN, el_run_record_to_json(record), now_ms, err);
}

el_status el_run_record_start_over(const el_agent_options *options, el_rendezvous *rendezvous,
                                   uint64_t now_ms, el_error *err)
{
    el_run_record record = {.id = el_token_create(),
                            .request = el_fresh_request(options->command_hash)};
    return write_record(rendezvous, record, now_ms, err);
}

/* That there is a checkpoint is urgent. Its step is only a hint, and may lag. */
static bool is_worth_writing(el_run_recorder *recorder, const el_run_facts *facts,
                             int64_t recorded_step, uint64_t now_ms)
{
    if (facts->durable_step <= recorded_step) {
        recorder->refresh_ms = now_ms + REFRESH_MS;
        return false;
    }
    return recorded_step == 0 ||
           (facts->leads && (facts->stopping || now_ms >= recorder->refresh_ms));
}

el_status el_run_recorder_service(el_run_recorder *recorder, const el_run_facts *facts,
                                  el_rendezvous *rendezvous, uint64_t now_ms, el_error *err)
{
    const el_agent_options *options = recorder->options;
    el_run_record record = el_run_record_of(el_rendezvous_view(rendezvous));
    /* An etcd that agents start ends with its job, unless the next comes at once and finds it. */
    if (facts->finished && (!options->etcd || options->etcd_access.hosted)) {
        bool is_ours = record.id == facts->folder_run && !recorder->forgotten;
        /* A write that is under way may be our own, of the last step. */
        recorder->forgotten |=
            record.saved_step == 0 && el_rendezvous_can_write(rendezvous, now_ms);
        if (!is_ours || record.saved_step == 0) return EL_OK;
        return write_record(rendezvous, (el_run_record){.id = record.id}, now_ms, err);
    }
    if (record.id == 0)
        record.id = el_token_create();
    else if (!is_worth_writing(recorder, facts, record.saved_step, now_ms))
        return EL_OK;
    record.saved_step = EL_MAX(record.saved_step, facts->durable_step);
    return write_record(rendezvous, record, now_ms, err);
}

el_status el_run_record_recall_stop(const el_agent_options *options, el_rendezvous *rendezvous,
                                    uint64_t now_ms, bool *out_pending, el_error *err)
{
    const el_view *view = el_rendezvous_view(rendezvous);
    *out_pending = false;
    if (!options->etcd || el_orders_say_stop(view) ||
        !el_workdir_is_stopped(options->work_dir.text, options->job_id))
        return EL_OK;
    if (el_orders_revision(view, EL_KEY_RESUMED) > 0)
        return el_workdir_unmark_stopped(options->work_dir.text, options->job_id, err);
    *out_pending = true;
    return swap(rendezvous, EL_KEY_STOP, el_mark_to_json(el_unix_seconds()), now_ms, err);
}
