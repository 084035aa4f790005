/* The commands that change a job. */
#include <inttypes.h>

#include "agent/ctl/commands.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"
#include "rendezvous/seating.h"

enum {
    REMARK_MS = 10000,
    ASK_AGAIN_MS = 200,
    SETTLE_MS = 4000, /* for live nodes to register again in an etcd that was emptied */
};

typedef struct {
    const char *what;
    uint64_t deadline_ms, remark_ms;
} patience;

static el_status wait_a_moment(el_remote *remote, patience *p, el_error *err)
{
    uint64_t now_ms = el_now_ms();
    const char *trouble = el_rendezvous_trouble(remote->rendezvous);
    if (now_ms >= p->deadline_ms)
        return el_fail(err, EL_IO, "gave up waiting for %s (--timeout)", p->what);
    if (p->remark_ms != 0 && now_ms >= p->remark_ms)
        el_log("waiting for %s%s%s", p->what, trouble ? ", and for etcd at " : "",
               trouble ? trouble : "");
    if (now_ms >= p->remark_ms) p->remark_ms = now_ms + REMARK_MS;
    return el_remote_turn(remote, err);
}

static bool is_running(const el_remote *remote)
{
    return el_remote_view(remote)->node_count > 0 && !el_remote_has_gone(remote);
}

static el_status require_nodes(const el_remote *remote, el_error *err)
{
    if (is_running(remote)) return EL_OK;
    return el_fail(err, EL_IO, "job %s is not running", remote->job.job_id);
}

static bool has_finished(const el_remote *remote)
{
    const el_view *view = el_remote_view(remote);
    return !is_running(remote) && view->ending.token != 0 && !view->ending.failed &&
           view->ending_revision > view->generation_revision;
}

static bool say_if_finished(const el_remote *remote)
{
    if (has_finished(remote)) el_ctl_print("job %s has finished", remote->job.job_id);
    return has_finished(remote);
}

static el_status check_victim(const el_remote *remote, const char *name, bool force, el_error *err)
{
    const el_view *view = el_remote_view(remote);
    const el_node *node = el_view_node(view, name);
    el_suggestion nearest = {.typed = name};
    for (size_t i = 0; i < view->node_count; i++)
        el_suggestion_offer(&nearest, view->nodes[i].name);
    if (!node)
        return el_fail(err, EL_INVALID, "job %s has no node %s; the nearest name is %s",
                       remote->job.job_id, name, nearest.best);
    if (force || !node->holds_state || el_view_has_holder(view, node->instance) ||
        el_json_integer(node->settings, "checkpoint.replicas") == 0)
        return EL_OK;
    return el_fail(err, EL_IO,
                   "only node %s holds the state, and others may not see its disk, so they would "
                   "start over. Let another node become a member first, or add --force.",
                   name);
}

/* A key that goes with no reason given may come back. */
static el_status await_leaving(el_remote *remote, const char *name, el_order order, patience *p,
                               el_error *err)
{
    for (uint64_t seen_ms = el_now_ms(); !el_remote_has_gone(remote);) {
        const el_view *view = el_remote_view(remote);
        const el_node *node = el_view_node(view, name);
        const el_departure *departure = el_view_departure(view, name);
        bool drained = departure && departure->farewell.kind == EL_DEPARTURE_DRAINED;
        if (node ? node->instance != order.drain : drained) return EL_OK;
        if (node) seen_ms = el_now_ms();
        if (el_now_ms() > seen_ms + SETTLE_MS)
            return el_fail(err, EL_IO, "node %s has gone, but not as asked: it %s", name,
                           departure ? departure->farewell.text : "let its lease run out");
        json_t *progress;
        if (node && el_orders_for(view, order.drain).drain == 0 &&
            !el_rendezvous_trouble(remote->rendezvous))
            EL_TRY(el_remote_ask(remote, order, &progress, err));
        EL_TRY(wait_a_moment(remote, p, err));
    }
    return require_nodes(remote, err);
}

el_status el_ctl_drain(el_remote *remote, const char *name, const el_ctl_terms *terms,
                       el_error *err)
{
    EL_TRY(require_nodes(remote, err));
    EL_TRY(check_victim(remote, name, terms->force, err));
    el_order order = {.drain = el_view_node(el_remote_view(remote), name)->instance};
    EL_TRY(await_leaving(remote, name, order,
                         &(patience){"the node to leave", terms->deadline_ms, 0}, err));
    size_t others = el_seating_ready_nodes(el_remote_view(remote));
    el_ctl_print("node %s has left; %zu other%s ready", name, others,
                 others == 1 ? " is" : "s are");
    return EL_OK;
}

static el_status ask_until_answered(el_remote *remote, el_order order, patience *p, el_answer *out,
                                    el_error *err)
{
    for (json_t *answer;;) {
        EL_TRY(require_nodes(remote, err));
        EL_TRY(el_remote_ask(remote, order, &answer, err));
        *out = el_answer_from_json(answer);
        if (answer) return EL_OK;
        EL_TRY(wait_a_moment(remote, p, err));
    }
}

/* *out is the last answer, as valid as the view. Its step is 0 if there was nothing to save. */
static el_status save(el_remote *remote, patience *p, el_answer *out, el_error *err)
{
    EL_TRY(ask_until_answered(remote, (el_order){0}, p, out, err));
    el_order order = {.save_step = out->step, .save_id = el_token_create()};
    double earlier_failure_time = out->failed_save.time;
    while (order.save_step > 0) {
        EL_TRY(ask_until_answered(remote, order, p, out, err));
        if (out->saved.step >= order.save_step) break;
        if (out->failed_save.time > earlier_failure_time)
            return el_fail(err, EL_IO, "step %" PRId64 " was not saved: %s", out->failed_save.step,
                           out->failed_save.reason);
        for (uint64_t again_ms = el_now_ms() + ASK_AGAIN_MS; el_now_ms() < again_ms;)
            EL_TRY(wait_a_moment(remote, p, err));
    }
    return EL_OK;
}

el_status el_ctl_checkpoint(el_remote *remote, const el_ctl_terms *terms, el_error *err)
{
    const el_node *authority = el_seating_authority(el_remote_view(remote));
    if (authority && authority->fixed_seats)
        return el_fail(err, EL_INVALID,
                       "job %s is a plain program, which saves its own checkpoints",
                       remote->job.job_id);
    el_answer answer;
    el_status status =
        save(remote, &(patience){"the checkpoint", terms->deadline_ms, 0}, &answer, err);
    if (status != EL_OK) return say_if_finished(remote) ? EL_OK : status;
    if (answer.step <= 0 && answer.saved.step <= 0)
        return el_fail(err, EL_IO,
                       "the running nodes have trained no step, so there is nothing to save");
    const char *path = answer.saved.path;
    el_ctl_print("step %" PRId64 " is saved%s%s", answer.saved.step, *path ? " in " : "", path);
    return EL_OK;
}

/* Once they are stopping, nodes that cannot save give up, and their state is lost. */
static el_status prove_saving(el_remote *remote, const el_ctl_terms *terms, el_error *err)
{
    const el_view *view = el_remote_view(remote);
    el_answer answer;
    patience p = {"a first checkpoint", terms->deadline_ms, 0};
    if (terms->force || !el_view_has_holder(view, 0) || el_orders_say_stop(view) ||
        save(remote, &p, &answer, err) == EL_OK || !is_running(remote))
        return EL_OK;
    el_error_prefix(err,
                    "the job is not stopped, as that could lose steps (--force does it anyway)");
    return err->status;
}

static el_status put_mark(el_remote *remote, const char *key, el_error *err)
{
    json_t *mark = el_mark_to_json(el_unix_seconds());
    el_status status =
        mark ? el_remote_set(remote, key, mark, false, err) : el_fail_nomem(err, "writing to etcd");
    json_decref(mark);
    return status;
}

/* Running agents copy the mark into their work folders themselves. */
static el_status mark_stopped(el_remote *remote, el_error *err)
{
    if (el_orders_say_stop(el_remote_view(remote))) return EL_OK;
    EL_TRY(put_mark(remote, EL_KEY_STOP, err));
    if (remote->work_dir && !*remote->job.private_host && !is_running(remote) &&
        el_workdir_mark_stopped(remote->work_dir, remote->job.job_id, err) != EL_OK)
        el_warn("only etcd remembers the stop: %s", err->message);
    return EL_OK;
}

/* A folder that cannot be reached from here is cleared by its next agent, which sees `resumed`. */
static el_status unmark_stopped(el_remote *remote, el_error *err)
{
    if (!*remote->job.private_host) EL_TRY(put_mark(remote, EL_KEY_RESUMED, err));
    EL_TRY(el_remote_set(remote, EL_KEY_STOP, NULL, false, err));
    if (remote->work_dir)
        (void)el_workdir_unmark_stopped(remote->work_dir, remote->job.job_id, err);
    return EL_OK;
}

/* The view keeps only the last departures, so they are looked at as they come. */
static void note_saves(const el_view *view, int64_t *step)
{
    int64_t since = el_orders_revision(view, EL_KEY_STOP);
    for (const el_departure *d = view->departures; d < view->departures + EL_DEPARTURES_KEPT; d++)
        if (d->revision > since && d->farewell.kind == EL_DEPARTURE_STOPPED_AND_SAVED)
            *step = EL_MAX(*step, d->farewell.step);
}

/* *step is the last that a node saved as it left, or stays as it is. */
static el_status await_stop(el_remote *remote, const el_ctl_terms *terms, int64_t *step,
                            el_error *err)
{
    patience p = {"the nodes to save and leave", terms->deadline_ms, 0};
    for (uint64_t settled_ms = 0; !el_remote_has_gone(remote);) {
        if (!el_orders_say_stop(el_remote_view(remote))) {
            EL_TRY(mark_stopped(remote, err));
            settled_ms = el_now_ms() + SETTLE_MS;
        }
        note_saves(el_remote_view(remote), step);
        if (!is_running(remote) && el_now_ms() >= settled_ms) break;
        EL_TRY(wait_a_moment(remote, &p, err));
    }
    return EL_OK;
}

el_status el_ctl_stop(el_remote *remote, const el_ctl_terms *terms, el_error *err)
{
    bool is_private = *remote->job.private_host;
    EL_TRY(is_private ? require_nodes(remote, err) : el_remote_check_known(remote, err));
    EL_TRY(prove_saving(remote, terms, err));
    if (say_if_finished(remote)) return EL_OK;
    bool held = el_view_has_holder(el_remote_view(remote), 0);
    int64_t step = -1;
    EL_TRY(mark_stopped(remote, err));
    EL_TRY(await_stop(remote, terms, &step, err));
    /* A private etcd would forget the mark only some seconds later. */
    if (is_private || has_finished(remote)) EL_TRY(unmark_stopped(remote, err));
    if (say_if_finished(remote)) return EL_OK;
    el_ctl_print("job %s is stopped", remote->job.job_id);
    if (step > 0) el_ctl_print("step %" PRId64 " is saved", step);
    el_ctl_print("To go on, %sstart the agents again as before.",
                 is_private ? "" : "run `elastic-ctl resume` and ");
    if (!is_private) el_ctl_print("Until then, each agent that starts exits with 3.");
    if (!held || step >= 0) return EL_OK;
    return el_fail(
        err, EL_IO,
        "no node reported saving the last steps; see their logs, and `elastic-ckpt list`");
}

el_status el_ctl_resume(el_remote *remote, el_error *err)
{
    bool stopped =
        el_orders_say_stop(el_remote_view(remote)) ||
        (remote->work_dir && el_workdir_is_stopped(remote->work_dir, remote->job.job_id));
    EL_TRY(unmark_stopped(remote, err));
    el_ctl_print(stopped ? "job %s may run again; start its agents" : "job %s was not stopped",
                 remote->job.job_id);
    return EL_OK;
}
