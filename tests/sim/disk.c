/* Takes the place of trainer/core/save/saving.h: one disk that all nodes share. A checkpoint is
 * complete only once every rank has written its part. */
#include <inttypes.h>
#include <string.h>

#include "sim.h"
#include "trainer/comm/tree.h"

struct sim_checkpoint {
    sim_checkpoint *next;
    el_token name;
    el_progress progress;
    json_t *run;
    sim_weights weights;
    size_t missing; /* parts */
};

static const sim_checkpoint *find_newest(void)
{
    const sim_checkpoint *newest = NULL;
    for (const sim_checkpoint *c = sim.checkpoints; c; c = c->next)
        if (c->missing == 0 &&
            (!newest || el_progress_version(&c->progress) > el_progress_version(&newest->progress)))
            newest = c;
    return newest;
}

static sim_checkpoint *open_checkpoint(elastic_job *job)
{
    el_token name = job->group.generation.token + job->notes.saves_begun++;
    for (sim_checkpoint *c = sim.checkpoints; c; c = c->next)
        if (c->name == name && c->progress.step == job->state.run.progress.step) return c;
    sim_checkpoint *added = sim_allocate(sizeof *added);
    *added = (sim_checkpoint){.next = sim.checkpoints,
                              .name = name,
                              .progress = job->state.run.progress,
                              .run = sim_keep(el_state_run_to_json(&job->state)),
                              .missing = job->group.links.world};
    return sim.checkpoints = added;
}

static void write_part(elastic_job *job)
{
    const el_links *links = &job->group.links;
    sim_checkpoint *c = sim.self->save = open_checkpoint(job);
    size_t begin = sizeof c->weights * links->rank / links->world;
    size_t end = sizeof c->weights * (links->rank + 1) / links->world;
    memcpy((char *)&c->weights + begin, (char *)&sim.self->weights + begin, end - begin);
    (void)el_fault_point(EL_POINT_SAVE_WRITING);
    sim_sleep(sim_below(20 * MS));
    if (--c->missing == 0) {
        TRACE("completes the checkpoint of step %" PRIu64, c->progress.step);
        sim_check_weights(&c->weights, c->progress.step, "a checkpoint");
        sim.totals->checkpoints++;
        sim.finished |= el_plan_complete(&job->settings.plan, &c->progress);
    }
    (void)el_fault_point(EL_POINT_SAVE_WRITTEN);
}

static bool is_saved(const elastic_job *job)
{
    return job->ballot.save.saved_version >= el_progress_version(&job->state.run.progress);
}

static el_status restore(elastic_job *job, const sim_checkpoint *c, el_error *err)
{
    TRACE("reads the checkpoint of step %" PRIu64, c->progress.step);
    elastic_state state;
    el_layout layout = {0};
    el_status status = el_state_describe(&job->state, &state, &layout, err);
    if (status == EL_OK)
        status = el_state_adopt(&job->state, &layout, (const uint8_t *)&c->weights, ELASTIC_HOST,
                                c->run, err);
    el_layout_deinit(&layout);
    job->state.held = true;
    sim.self->saved_version = el_progress_version(&c->progress);
    return status;
}

FAKE(el_status, el_saver_create, (el_saver * *out, el_error *err))
{
    *out = NULL;
    return EL_OK;
}

FAKE(void, el_saver_wait, (el_saver * saver, uint64_t timeout_ms))
{
}

/* A starting worker only compares settings, which never differ here. */
FAKE(el_status, el_catalog_peek,
     (const char *work_dir, json_t **out_run, el_path *out_path, el_error *err))
{
    *out_run = NULL;
    return EL_OK;
}

FAKE(el_catalog_entry, el_saving_newest, (const elastic_job *job))
{
    const sim_checkpoint *newest = find_newest();
    return (el_catalog_entry){.step = newest ? newest->progress.step : 0};
}

FAKE(bool, el_saving_due, (const elastic_job *job, const el_progress *after))
{
    return !el_plan_evaluation_due(&job->settings.plan, after) && after->step % sim.save_every == 0;
}

FAKE(void, el_saving_cast_vote, (elastic_job * job, el_save_vote *ballot))
{
    sim_process *self = sim.self;
    if (self->save && self->save->missing == 0)
        self->saved_version =
            EL_MAX(self->saved_version, el_progress_version(&self->save->progress));
    ballot->owed = job->saving.owed;
    ballot->saved_version = self->saved_version;
}

FAKE(void, el_saving_cut_short, (elastic_job * job))
{
    if (!sim.self->save || sim.self->save->missing == 0) return;
    job->saving.owed = true;
    sim.self->save = NULL;
}

FAKE(el_status, el_saving_follow_ballot,
     (elastic_job * job, bool wanted, bool *settled, el_error *err))
{
    const el_save_vote *ballot = &job->ballot.save;
    sim.self->saved_version = ballot->saved_version;
    job->saving.owed = false;
    *settled = true;
    wanted |= ballot->due || ballot->owed;
    if (wanted && !is_saved(job)) write_part(job);
    return EL_OK;
}

/* The last rank to write its part sees the checkpoint complete, and says so in its vote. */
FAKE(el_status, el_saving_flush, (elastic_job * job, el_error *err))
{
    if (is_saved(job)) return EL_OK;
    write_part(job);
    EL_TRY(el_loop_vote(job, err));
    return is_saved(job) ? EL_OK : el_fail(err, EL_UNSAVED, "the ranks did not all save");
}

FAKE(el_status, el_restore_for_group,
     (elastic_job * job, uint64_t min_step, bool *found, el_error *err))
{
    const sim_checkpoint *newest = find_newest();
    uint64_t outcome = job->group.links.rank == 0 && newest && newest->progress.step >= min_step;
    if (outcome) {
        sim_check_read(newest->progress.step);
        EL_TRY(restore(job, newest, err));
    }
    el_wait wait = el_group_wait(&job->group, "rank 0 to read a checkpoint");
    EL_TRY(el_tree_reduce(&job->group.links, EL_TREE_MAX, &outcome, 1, &wait, err));
    *found = outcome;
    return EL_OK;
}

FAKE(el_status, el_restore_if_complete, (elastic_job * job, bool *complete, el_error *err))
{
    *complete = sim.finished;
    bool holds_it = job->state.held && job->state.replicas == EL_REPLICAS_EQUAL &&
                    el_plan_complete(&job->settings.plan, &job->state.run.progress);
    return sim.finished && !holds_it ? restore(job, find_newest(), err) : EL_OK;
}
