/* How a seed's sums travel: narrow or not, in buckets of a few values or whole, and over a ring
 * that may have NCCL's habits. */
#include "common/base/text.h"
#include "sim.h"
#include "trainer/core/sum/grids.h"

REAL(el_comm_poll);
REAL(el_grids_judge);
REAL(el_group_build_comm);
REAL(el_overlap_stop);

/* Each bucket takes as long to simulate as a whole exchange, so the smallest are rare. The largest
 * holds all sums, and then only a catch-up needs the thread. */
void sim_collectives_plan(sim_fault focus)
{
    static const unsigned sizes[] = {8, 12, 16, 16, 20, 24, 24, 32};
    bool is_wanted = focus > FAULT_GARBAGE && focus < FAULT_COUNT;
    bool has_buckets = is_wanted || sim_below(5) < 2;
    sim.narrow = is_wanted || (has_buckets ? !sim_one_in(6) : sim_one_in(4));
    sim.lying_collectives = focus == FAULT_GARBAGE_IN_OVERLAP || sim_one_in(2);
    if (has_buckets)
        el_format(sim.bucket_bytes, sizeof sim.bucket_bytes, "%u",
                  sizes[sim_below(EL_COUNT(sizes))]);
    TRACE("sums are %s, in buckets of %s bytes", sim.narrow ? "narrow" : "wide",
          has_buckets ? sim.bucket_bytes : "many");
}

FAKE(bool, el_grid_is_large, (size_t count))
{
    return sim.narrow && count > 2;
}

FAKE(bool, el_grids_judge, (el_sums * sums, const el_batch *batch, const uint64_t *peaks))
{
    bool was_narrow = sums->items->trial.narrow;
    bool all_hold = real_el_grids_judge(sums, batch, peaks);
    if (was_narrow && !sums->items->trial.narrow)
        sim_landed(FAULT_NARROW_GRID_LEFT, sim.self->node->name);
    return all_hold;
}

FAKE(el_status, el_overlap_stop, (el_overlap * overlap, el_error *err))
{
    el_status status = real_el_overlap_stop(overlap, err);
    if (status != EL_OK) sim_landed(FAULT_OVERLAP_BROKEN, sim.self->node->name);
    return status;
}

/* Under NCCL the ranks first meet on the tree, while their other threads are at the ring. */
FAKE(el_status, el_group_build_comm, (el_group * group, el_comm_choice *out, el_error *err))
{
    EL_TRY(real_el_group_build_comm(group, out, err));
    group->comm_has_deadline = group->comm && sim.lying_collectives && *sim.bucket_bytes;
    return EL_OK;
}

/* As the NCCL communicator does, this watches all of a rank's links, and not only the ring. */
static el_status poll_like_nccl(el_comm *comm, el_wait *wait, bool *done, el_error *err)
{
    uint64_t began_us = sim.now_us;
    EL_TRY(real_el_comm_poll(comm, wait, done, err));
    if (*done || sim.now_us - began_us <= 100 * MS) return EL_OK;
    return el_links_watch(&sim.self->job->group.links, wait, err);
}

/* NCCL's worst habit: once a rank has given a collective up, it can look finished to the others,
 * with whatever happens to be in their buffers. */
FAKE(el_status, el_comm_poll, (el_comm * comm, el_wait *wait, bool *done, el_error *err))
{
    sim_process *self = sim.self;
    el_status status = sim.lying_collectives ? poll_like_nccl(comm, wait, done, err)
                                             : real_el_comm_poll(comm, wait, done, err);
    if (status == EL_PEER_LOST && sim.lying_collectives &&
        self->generation->quit_at <= self->collectives) {
        sim_landed(wait->in_background ? FAULT_GARBAGE_IN_OVERLAP : FAULT_GARBAGE,
                   self->node->name);
        *done = true;
        status = EL_OK;
    }
    if (status == EL_OK)
        self->collectives += *done;
    else
        sim_note_quit(self);
    return status;
}

/* The real one's calls stay within its file, where the linker cannot divert them. */
FAKE(el_status, el_comm_finish, (el_comm * comm, el_wait *wait, el_error *err))
{
    for (bool done = false; !done;)
        EL_TRY(fake_el_comm_poll(comm, wait, &done, err));
    return EL_OK;
}
