/* The ranks of one generation: connecting them, their vote, and parting. */
#include "common/base/clock.h"
#include "common/base/fault_point.h"
#include "common/base/json.h"
#include "trainer/comm/tree.h"
#include "trainer/core/group/transport.h"
#include "trainer/core/job.h"

/* Members connect only when they reach a step boundary. If one is busy for longer than this, the
 * agents form the same group again. Waits inside a group need no deadline: the agents watch every
 * member, and a new generation aborts the wait. */
enum { CONNECT_TIMEOUT_MS = 120000 };
/* After this many failures NCCL rests, at first for that many of its timeouts, and then ever
 * longer. */
enum { FAILURE_LIMIT = 3, REST_TIMEOUTS = 5, REST_DOUBLINGS = 8 };

el_wait el_group_wait(elastic_job *job, const char *what)
{
    el_wait wait = el_wait_begin(what, job->agent.abort_fd, EL_NEVER);
    wait.hurry = &job->agent.leaving;
    wait.active = &job->agent.active;
    return wait;
}

static el_objection own_objection(elastic_job *job)
{
    el_error wear;
    job->group.worn_out = job->device->check_wear(job->device, &wear) != EL_OK;
    if (job->fallback.retry_ms != 0) return EL_OBJECTION_FAILING;
    if (job->group.worn_out) return EL_OBJECTION_WORN_OUT;
    return job->agent.leaving ? EL_OBJECTION_LEAVING : EL_NO_OBJECTION;
}

/* Only if the members are the same can the last group's end not have been a death. */
static void count_failure(elastic_job *job, const el_generation *next)
{
    el_fallback *fallback = &job->fallback;
    const el_generation *last = &job->group.generation;
    if (next->world != last->world || !el_generation_keeps(next, last)) {
        *fallback = (el_fallback){.reported = fallback->reported};
    } else if (fallback->on_trial && ++fallback->failures >= FAILURE_LIMIT) {
        unsigned doublings = EL_MIN(fallback->failures - FAILURE_LIMIT, REST_DOUBLINGS);
        fallback->retry_ms =
            el_now_ms() + (REST_TIMEOUTS * job->device->comm_timeout_ms << doublings);
    }
    fallback->on_trial = false;
}

static el_status create_comm(elastic_job *job, el_error *err)
{
    el_group *group = &job->group;
    const el_device *device = job->device;
    size_t max_chunk = EL_MAX(el_sums_chunk(&job->train_sums, group->links.world),
                              el_sums_chunk(&job->test_sums, group->links.world));
    double began_seconds = el_now_seconds();
    el_wait wait = el_group_wait(job, "the other ranks to build a communicator");
    const char *obstacle;
    el_objection objection = own_objection(job);
    EL_TRY(el_transport_agree(device, &group->links, &wait, &objection, &obstacle, err));
    group->comm_has_deadline = !obstacle && device->comm_family != 0;
    job->fallback.on_trial = group->comm_has_deadline;
    EL_TRY(obstacle
               ? el_comm_create_staged(device, &group->links, max_chunk, &wait, &group->comm, err)
               : device->create_comm(device, &group->links, max_chunk, &wait, &group->comm, err));
    if (objection != EL_OBJECTION_LEAVING)
        el_report_communicator(job, obstacle, el_now_seconds() - began_seconds);
    return EL_OK;
}

static el_status connect_ranks(elastic_job *job, size_t rank, el_error *err)
{
    el_group *group = &job->group;
    el_wait wait = el_group_wait(job, "the other ranks to connect");
    wait.deadline_ms = wait.started_ms + CONNECT_TIMEOUT_MS;
    EL_TRY(el_links_connect(&group->links, &group->generation, rank, job->listener,
                            &job->agent.secret, &wait, err));
    group->open = true;
    /* From here on a mere join waits for the next vote, as an abandoned NCCL initialisation leaks.
     */
    el_agent_line_mark_connected(&job->agent);
    (void)el_fault_point(EL_POINT_RECOVERY_CONNECTED);
    return group->links.world > 1 ? create_comm(job, err) : EL_OK;
}

el_status el_group_open(elastic_job *job, el_generation *generation, size_t rank, el_error *err)
{
    el_group *group = &job->group;
    /* After a fault, or a generation that we missed, the others may have given the save up. */
    bool save_goes_on = group->handed_over && generation->number == group->generation.number + 1 &&
                        el_generation_keeps(generation, &group->generation);
    if (!save_goes_on) el_saving_cut_short(job);
    count_failure(job, generation);
    el_generation_deinit(&group->generation);
    el_stragglers_deinit(&group->pace);
    *group = (el_group){.generation = *generation, .ballot = group->ballot};
    EL_TRY(el_stragglers_init(&group->pace, generation->world, err));
    EL_TRY(connect_ranks(job, rank, err));
    if (!job->evaluate_only) EL_TRY(el_heal(job, err));
    return el_group_vote(job, 0, err);
}

el_status el_group_open_alone(elastic_job *job, el_error *err)
{
    el_seat seat = {.node = "local", .worker = el_token_create()};
    el_generation alone = {.number = 1, .token = el_token_create(), .seats = &seat, .world = 1};
    el_generation generation;
    if (!el_generation_copy(&generation, &alone)) return el_fail_nomem(err, "forming a group");
    return el_group_open(job, &generation, 0, err);
}

el_status el_group_retry_nccl(elastic_job *job, el_error *err)
{
    el_group *group = &job->group;
    job->fallback.retry_ms = 0;
    group->comm->ops->abort(group->comm);
    group->comm = NULL;
    EL_TRY(create_comm(job, err));
    return el_group_vote(job, 0, err);
}

void el_group_close(elastic_job *job)
{
    el_group *group = &job->group;
    if (!group->open) return;
    el_comm_give_up(group->comm, &group->links);
    group->comm = NULL;
    group->open = false;
}

el_status el_group_survive(elastic_job *job, el_status status, const el_error *err)
{
    if (status != EL_PEER_LOST) return status;
    el_group_close(job);
    /* Usually a member has died and the agents know. If not, they form the same group again. */
    el_agent_line_send(&job->agent, json_pack("{s:s, s:I, s:o}", "type", "broken", "generation",
                                              (json_int_t)job->group.generation.token, "why",
                                              el_json_string(err->message)));
    return EL_OK;
}

el_status el_group_vote(elastic_job *job, size_t peak_count, el_error *err)
{
    el_group *group = &job->group;
    uint64_t *ballot = group->ballot;
    if (peak_count == 0) {
        ballot[EL_VOTE_UNFINISHED] = false;
        ballot[EL_VOTE_SAVE_DUE] =
            group->generation.waiting && el_saving_is_asked(job, job->run.progress.step);
        ballot[EL_VOTE_CHECKSUM] = ballot[EL_VOTE_NOT_CHECKSUM] = 0;
    }
    group->voted_to_leave = job->agent.leaving || group->worn_out;
    ballot[EL_VOTE_LEAVING] = group->voted_to_leave;
    ballot[EL_VOTE_STAYING] = !group->voted_to_leave;
    ballot[EL_VOTE_STOPPING] = job->agent.stopping;
    ballot[EL_VOTE_SUPERSEDED] = job->agent.superseded;
    ballot[EL_VOTE_RETRY_NCCL] =
        job->fallback.retry_ms != 0 && el_now_ms() >= job->fallback.retry_ms;
    ballot[EL_VOTE_TIME_US] = job->keep_history ? (uint64_t)(el_unix_seconds() * 1e6) : 0;
    ballot[EL_VOTE_BEST_OVERDUE] = el_best_is_overdue(job);
    el_saving_cast_vote(job, ballot);
    el_wait wait = el_group_wait(job, "the other ranks' votes");
    return el_tree_reduce(&group->links, EL_TREE_MAX, ballot, EL_VOTE_PEAKS + peak_count, &wait,
                          err);
}
