/* Finds out whether newcomers share the run's work folder, before a checkpoint depends on it. One
 * rank leaves a mark, and they look for it. Trouble with the disk proves nothing either way. */
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "storage/mark.h"
#include "trainer/comm/tree.h"
#include "trainer/core/job.h"
#include "trainer/core/save/spread.h"

/* No cache has heard of the mark's name, so the first look should find it even on NFS. The others
 * stand still meanwhile. */
enum { PATIENCE_MS = 2000, LOOK_EVERY_MS = 50 };

static el_status look(elastic_job *job, el_token mark, el_wait *wait, bool *missed, el_error *err)
{
    uint64_t deadline_ms = el_now_ms() + PATIENCE_MS;
    for (;;) {
        bool last_look = el_now_ms() >= deadline_ms;
        *missed = el_mark_is_absent(job->work_dir.text, mark);
        if (!*missed || last_look) return EL_OK;
        struct pollfd none[1];
        EL_TRY(el_wait_poll(wait, none, 0, LOOK_EVERY_MS, err));
    }
}

/* `mark` is 0 but on the rank that made it. */
static el_status search(elastic_job *job, uint64_t mark, bool looks, el_wait *wait, bool *missed,
                        uint64_t *any_missed, el_error *err)
{
    el_links *links = &job->group.links;
    EL_TRY(el_tree_reduce(links, EL_TREE_MAX, &mark, 1, wait, err));
    if (mark == 0) return EL_OK;
    if (looks) EL_TRY(look(job, (el_token)mark, wait, missed, err));
    *any_missed = *missed ? links->rank + 1 : 0;
    return el_tree_reduce(links, EL_TREE_MAX, any_missed, 1, wait, err);
}

static el_status probe(elastic_job *job, size_t marker, el_wait *wait, el_error *err)
{
    el_links *links = &job->group.links;
    const el_seat *seats = job->group.generation.seats;
    el_token mark = links->rank == marker ? el_mark_leave(job->work_dir.text) : 0;
    bool looks = !job->state.held && !el_same(seats[links->rank].node, seats[marker].node);
    bool missed = false;
    uint64_t any_missed = 0;
    el_status status = search(job, (uint64_t)mark, looks, wait, &missed, &any_missed, err);
    uint64_t stayed = mark != 0 && el_mark_remove(job->work_dir.text, mark);
    if (status != EL_OK || any_missed == 0) return status;
    EL_TRY(el_tree_reduce(links, EL_TREE_MAX, &stayed, 1, wait, err));
    if (stayed && mark != 0 && any_missed <= links->world)
        el_warn("node %s does not share %s and checkpoint.replicas is not set, so it is refused",
                seats[any_missed - 1].node, job->work_dir.text);
    if (!stayed || !missed) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "this node does not share its work folder %s with node %s, so no checkpoint "
                   "could be completed.\nGive every node the same folder on a shared file system, "
                   "or set checkpoint.replicas on all of them (2 survives the loss of one disk).",
                   job->work_dir.text, seats[marker].node);
}

el_status el_shared_disk_check(elastic_job *job, el_error *err)
{
    enum { NEWCOMER, BEST_CLAIM, COUNT };
    el_links *links = &job->group.links;
    if (el_generation_nodes(&job->group.generation) < 2) return EL_OK;
    /* The run's folder is that of its first holder, or else the one with the newest checkpoint. */
    const uint64_t holder = UINT64_MAX / EL_MAX_WORLD;
    uint64_t claim = job->state.held ? holder : EL_MIN(el_saving_newest(job).step, holder - 1);
    uint64_t values[COUNT] = {!job->state.held,
                              claim * EL_MAX_WORLD + links->world - 1 - links->rank};
    el_wait wait = el_group_wait(&job->group, "the other nodes to look at the work folder");
    EL_TRY(el_tree_reduce(links, EL_TREE_MAX, values, COUNT, &wait, err));
    if (!values[NEWCOMER]) return EL_OK;
    return probe(job, links->world - 1 - values[BEST_CLAIM] % EL_MAX_WORLD % links->world, &wait,
                 err);
}
