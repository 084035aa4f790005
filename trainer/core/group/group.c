#include "trainer/core/group/group.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/machine.h"
#include "common/base/text.h"
#include "trainer/core/group/transport.h"

/* Members connect only when they reach a step boundary. If one is busy for longer than this, the
 * agents form the same group again. Waits inside a group need no deadline: the agents watch every
 * member, and abort the wait when one is lost or all are waiting. */
enum { CONNECT_TIMEOUT_MS = 120000 };
/* After this many failures NCCL rests, at first for that many of its timeouts, and then ever
 * longer. */
enum { FAILURE_LIMIT = 3, REST_TIMEOUTS = 5, REST_DOUBLINGS = 8 };
/* A ring's chunk stays in the cache from one hop to the next, and the round trips between hops cost
 * little beside its bytes. Within a machine they cost nothing, and a chunk that fits the socket's
 * buffer stays in the core's own cache. */
enum { RING_CHUNK_BYTES = 2 << 20, LOCAL_RING_CHUNK_BYTES = 256 << 10 };

el_status el_group_init(el_group *group, const el_group_options *options, el_error *err)
{
    *group = (el_group){.options = *options, .listener = -1};
    group->words = calloc(EL_BALLOT_WORDS + options->most_peaks, sizeof *group->words);
    if (!group->words) return el_fail_nomem(err, "opening the job");
    if (!options->host) return EL_OK;
    EL_TRY(options->device->allocate(options->device, EL_TRANSIT_BYTES, &group->transit, err));
    EL_TRY(el_exchange_init(&group->exchange, options->device, options->most_values,
                            options->parameter_server, err));
    EL_TRY(el_overlap_init(&group->overlap, options->aborted, err));
    /* It is zeroed in the main queue, and written from the side queue. */
    EL_TRY(el_device_wait(options->device, err));
    return el_listen(options->host, &group->listener, &group->address, err);
}

void el_group_deinit(el_group *group)
{
    const el_device *device = group->options.device;
    if (!device) return;
    el_group_close(group);
    el_close(&group->listener);
    el_generation_deinit(&group->generation);
    el_overlap_deinit(&group->overlap);
    el_exchange_deinit(&group->exchange);
    device->release(device, group->transit);
    free(group->words);
    *group = (el_group){0};
}

size_t el_group_spare_bytes(const el_group *group)
{
    const el_seat *seats = group->generation.seats;
    size_t local_ranks = 0;
    for (size_t rank = 0; rank < group->generation.world; rank++)
        local_ranks += el_same(seats[rank].node, seats[group->links.rank].node);
    return el_spare_memory_bytes() / (local_ranks + 1);
}

el_wait el_group_wait(const el_group *group, const char *what)
{
    el_wait wait = el_wait_begin(what, group->options.abort_fd, EL_NEVER);
    wait.hurry = group->options.leaving;
    wait.active = group->options.active;
    wait.on_silence = group->options.on_silence;
    wait.user = group->options.user;
    return wait;
}

/* Only if the members are the same can the last group's end not have been a death. */
static void count_failure(el_group *group, const el_generation *next)
{
    el_fallback *fallback = &group->fallback;
    const el_generation *last = &group->generation;
    if (next->world != last->world || !el_generation_keeps(next, last)) {
        *fallback = (el_fallback){0};
    } else if (fallback->on_trial && ++fallback->failures >= FAILURE_LIMIT) {
        unsigned doublings = EL_MIN(fallback->failures - FAILURE_LIMIT, REST_DOUBLINGS);
        fallback->retry_ms =
            el_now_ms() + (REST_TIMEOUTS * group->options.device->comm_timeout_ms << doublings);
    }
    fallback->on_trial = false;
}

static el_wait wait_to_connect(const el_group *group)
{
    el_wait wait = el_group_wait(group, "the other ranks to connect");
    wait.deadline_ms = wait.started_ms + CONNECT_TIMEOUT_MS;
    wait.leave_by_ms = group->options.leave_by_ms;
    wait.firm_ms = group->closed_ms + EL_LEAVER_PATIENCE_MS;
    return wait;
}

bool el_group_is_overdue(const el_group *group)
{
    el_wait wait = wait_to_connect(group);
    return el_wait_is_overdue(&wait);
}

el_status el_group_connect(el_group *group, el_generation *generation, size_t rank,
                           const el_secret *secret, el_error *err)
{
    EL_ASSERT(group->phase == EL_GROUP_CLOSED && rank < generation->world);
    count_failure(group, generation);
    el_generation_deinit(&group->generation);
    group->generation = *generation;
    group->comm_has_deadline = group->worn_out = false;
    el_wait wait = wait_to_connect(group);
    EL_TRY(el_links_connect(&group->links, &group->generation, rank, group->listener, secret, &wait,
                            err));
    group->phase = EL_GROUP_LINKED;
    return EL_OK;
}

static el_objection own_objection(const el_group *group)
{
    if (group->options.device->comm_is_outdated) return EL_OBJECTION_OUTDATED;
    if (group->fallback.retry_ms != 0) return EL_OBJECTION_FAILING;
    if (group->worn_out) return EL_OBJECTION_WORN_OUT;
    return *group->options.leaving ? EL_OBJECTION_LEAVING : EL_NO_OBJECTION;
}

static size_t choose_bucket_bytes(const el_transport *transport, bool is_ring, size_t world)
{
    /* A GPU's chunks pass through host memory, with a wait for each. */
    bool is_local = !transport->spans_machines && !transport->obstacle;
    size_t chunk = is_local ? LOCAL_RING_CHUNK_BYTES : RING_CHUNK_BYTES;
    size_t usual = is_ring ? world * chunk : EL_BUCKET_LIMIT_BYTES;
    size_t wanted = transport->bucket_bytes;
    size_t bytes = EL_MIN(wanted > 0 ? wanted : usual, EL_BUCKET_LIMIT_BYTES);
    /* A full bucket then divides evenly among the ranks. */
    size_t unit = world * EL_CHUNK_MULTIPLE * sizeof(uint64_t);
    return bytes >= unit ? bytes / unit * unit : EL_MAX(bytes, sizeof(uint64_t));
}

static el_status create_comm(el_group *group, el_comm_choice *out, el_error *err)
{
    const el_device *device = group->options.device;
    el_links *links = &group->links;
    double began_seconds = el_now_seconds();
    el_error wear;
    group->worn_out = device->check_wear(device, &wear) != EL_OK;
    el_wait wait = el_group_wait(group, "the other ranks to build a communicator");
    el_transport transport = {own_objection(group),
                              .spans_machines =
                                  !el_is_loopback(links->connections[EL_LINK_NEXT].fd),
                              .bucket_bytes = group->options.bucket_bytes};
    EL_TRY(el_transport_agree(device, links, &wait, &transport, err));
    const char *obstacle = transport.obstacle;
    bool is_ring = obstacle || device->comm_family == 0;
    group->comm_has_deadline = group->fallback.on_trial = !is_ring;
    group->bucket_bytes = choose_bucket_bytes(&transport, is_ring, links->world);
    group->piece_bytes = EL_TRANSIT_BYTES;
    if (transport.bucket_bytes > 0)
        group->piece_bytes = EL_MIN(group->bucket_bytes, EL_TRANSIT_BYTES);
    size_t max_chunk =
        el_exchange_chunk_bytes(group->options.most_values, group->bucket_bytes, links->world);
    if (!is_ring && group->options.make_room) group->options.make_room(group->options.user);
    EL_TRY(obstacle ? el_comm_create_staged(device, links, max_chunk, &wait, &group->comm, err)
                    : device->create_comm(device, links, max_chunk, &wait, &group->comm, err));
    *out = (el_comm_choice){obstacle, transport.objection != EL_OBJECTION_LEAVING,
                            el_now_seconds() - began_seconds};
    return EL_OK;
}

el_status el_group_build_comm(el_group *group, el_comm_choice *out, el_error *err)
{
    EL_ASSERT(group->phase == (group->comm ? EL_GROUP_OPEN : EL_GROUP_LINKED));
    if (group->comm) {
        group->comm->ops->abort(group->comm);
        group->comm = NULL;
        group->fallback.retry_ms = 0;
        group->phase = EL_GROUP_LINKED;
    }
    *out = (el_comm_choice){0};
    if (group->links.world > 1) EL_TRY(create_comm(group, out, err));
    const el_device *device = group->options.device;
    bool may_retry = group->fallback.retry_ms != 0;
    if (group->options.host && (!group->comm || may_retry)) device->reserve_for_comm(device);
    group->phase = EL_GROUP_OPEN;
    return EL_OK;
}

static el_status stop_overlap(el_group *group, el_error *err)
{
    el_status status = el_overlap_stop(&group->overlap, err);
    if (status != EL_OK) group->comm = NULL;
    return status;
}

void el_group_close(el_group *group)
{
    if (group->phase == EL_GROUP_CLOSED) return;
    el_error found_again_later;
    (void)stop_overlap(group, &found_again_later);
    el_comm_give_up(group->comm, &group->links);
    /* What is left there would write to the results, or read an accumulator that is cleared. */
    (void)el_device_wait(group->options.device->side, &found_again_later);
    group->comm = NULL;
    group->phase = EL_GROUP_CLOSED;
    group->closed_ms = el_now_ms();
}

el_group el_group_stand_alone(el_group *group, const el_generation *alone)
{
    EL_ASSERT(group->phase == EL_GROUP_CLOSED && alone->world == 1);
    el_group was = *group;
    group->options.abort_fd = -1;
    group->generation = *alone;
    group->links = el_links_init(0, 1);
    group->phase = EL_GROUP_OPEN;
    return was;
}

bool el_group_is_open(const el_group *group)
{
    return group->phase == EL_GROUP_OPEN;
}

bool el_group_wants_nccl_retry(const el_group *group)
{
    return group->fallback.retry_ms != 0 && el_now_ms() >= group->fallback.retry_ms;
}

el_status el_group_reduce(el_group *group, el_tree_op op, uint64_t *values, size_t count,
                          const char *what, el_error *err)
{
    EL_ASSERT(group->phase == EL_GROUP_OPEN);
    el_wait wait = el_group_wait(group, what);
    return el_tree_reduce(&group->links, op, values, count, &wait, err);
}

bool el_group_can_overlap(const el_group *group, const el_sums *sums)
{
    return group->links.world > 1 && sums->total * sizeof(float) > group->bucket_bytes;
}

void el_group_begin_exchange(el_group *group, el_sums *sums, const el_batch *batch, el_cargo cargo,
                             el_arrivals *arrivals)
{
    EL_ASSERT(group->phase == EL_GROUP_OPEN && group->links.world > 1);
    EL_ASSERT(sums->total <= group->options.most_values);
    const el_round round = {.comm = group->comm,
                            .links = &group->links,
                            .bucket_bytes = group->bucket_bytes,
                            .by_server = group->options.parameter_server,
                            .sums = sums,
                            .batch = batch,
                            .cargo = cargo};
    el_exchange_begin(&group->exchange, &round);
    if (arrivals && (cargo.load || el_group_can_overlap(group, sums)))
        el_overlap_start(&group->overlap, &group->exchange, arrivals);
}

el_status el_group_finish_exchange(el_group *group, el_error *err)
{
    EL_ASSERT(group->phase == EL_GROUP_OPEN);
    el_wait wait = el_group_wait(group, "the other ranks' sums");
    /* That deadline is for the collective, and must not run while a rank is still at work. */
    uint64_t arrived = 0;
    if (group->comm_has_deadline)
        EL_TRY(el_tree_reduce(&group->links, EL_TREE_MAX, &arrived, 1, &wait, err));
    EL_TRY(stop_overlap(group, err));
    return el_exchange_finish(&group->exchange, &wait, err);
}

el_status el_group_vote(el_group *group, el_ballot *ballot, uint64_t *peaks, size_t peak_count,
                        el_error *err)
{
    EL_ASSERT(peak_count <= group->options.most_peaks);
    uint64_t *words = group->words;
    el_ballot_encode(ballot, words);
    if (peak_count > 0) memcpy(words + EL_BALLOT_WORDS, peaks, peak_count * sizeof *peaks);
    EL_TRY(el_group_reduce(group, EL_TREE_VOTE, words, EL_BALLOT_WORDS + peak_count,
                           "the other ranks' votes", err));
    *ballot = el_ballot_decode(words);
    if (peak_count == 0) return EL_OK;
    memcpy(peaks, words + EL_BALLOT_WORDS, peak_count * sizeof *peaks);
    /* Only a vote on a sum has peaks, so the communicator has shown that it works. */
    if (group->fallback.on_trial) group->fallback = (el_fallback){0};
    return EL_OK;
}
