/* The worker: a client of libelastic whose weights are hashes of every sum so far, so that no error
 * can fade. Its gradients are small whole numbers times a power of two, so any sum is exact.
 * One more value is summed, which is 0 unless something is computed wrongly. It feeds no weight, so
 * a seed can go on after such a commit. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/base/text.h"
#include "sim.h"

REAL(el_comm_poll);

/* The jumps are beyond any headroom, so that steps are also repeated with new bounds. */
static int scale_of(uint64_t step)
{
    return step % 7 == 0 ? 40 : 0;
}

static float gradient(const sim_weights *weights, uint64_t step, uint64_t micro, size_t word)
{
    float whole = (float)(1 + el_random(weights->words[word], micro) % 1000);
    return ldexpf(whole, scale_of(step));
}

static float error_at(const elastic_task *task, const elastic_micro *micro)
{
    return ldexpf(sim_ailment_error(task, micro), scale_of(task->step));
}

static void update(sim_weights *weights, const float *sums)
{
    uint32_t bits[SIM_WORDS];
    memcpy(bits, sums, sizeof bits);
    for (size_t i = 0; i < SIM_WORDS; i++)
        weights->words[i] = el_random(weights->words[i] + i, bits[i]);
}

sim_weights sim_trainee_reference(sim_weights weights, uint64_t step)
{
    float sums[SIM_WORDS] = {0};
    for (uint64_t micro = 0; micro < sim.micro_count; micro++)
        for (size_t i = 0; i < SIM_WORDS; i++)
            sums[i] += gradient(&weights, step, micro, i);
    update(&weights, sums);
    return weights;
}

static elastic_status describe(void *user, elastic_state *out, elastic_error *err)
{
    *out = (elastic_state){.tensors = &((sim_process *)user)->tensor, .tensor_count = 1};
    return ELASTIC_OK;
}

static elastic_status adopt(void *user, const elastic_state *state, bool weights_only,
                            elastic_error *err)
{
    memcpy(&((sim_process *)user)->weights, state->tensors->data, sizeof(sim_weights));
    return ELASTIC_OK;
}

static elastic_status open_job(sim_process *self, elastic_error *err)
{
    static const elastic_sum sum = {"weights", SIM_WORDS + 1, ELASTIC_TOTAL};
    self->tensor = (elastic_tensor){"weights", "I64",       ELASTIC_MODEL, ELASTIC_HOST,
                                    1,         {SIM_WORDS}, &self->weights};
    elastic_config config = {.size = sizeof config,
                             .work_dir = "work",
                             .settings = "{}",
                             .callbacks = {describe, adopt, self},
                             .epochs = sim.epochs,
                             .train_samples = sim.steps_per_epoch * sim.micro_count,
                             .test_samples = sim.micro_count,
                             .global_batch = sim.micro_count,
                             .micro_batch = 1,
                             .train_sums = &sum,
                             .train_sum_count = 1,
                             .test_sums = &sum,
                             .test_sum_count = 1,
                             .save_every_steps = sim.save_every,
                             .keep_checkpoints = sim.keep,
                             .checkpoint_replicas = sim.replicas,
                             .cross_check_every = sim.cross_check_every,
                             .skip_nonfinite = sim.skip_nonfinite,
                             .keep_best = sim.seed % 4 == 1,
                             .parameter_server = sim.seed % 4 == 3};
    return elastic_open(&config, &self->job, err);
}

/* False if the program fails. */
static bool compute(sim_process *self, const elastic_task *task)
{
    uint64_t micro_us = sim.step_us * task->world / EL_MAX(sim.micro_count, task->world);
    elastic_micro micro;
    while (elastic_take(self->job, &micro)) {
        float values[SIM_WORDS + 1];
        for (size_t i = 0; i < SIM_WORDS; i++)
            values[i] = gradient(&self->weights, task->step + (task->kind == ELASTIC_EVALUATE),
                                 micro.index, i);
        sim_compute(sim_between(micro_us / 2, micro_us));
        if (sim_ailment_stops(task, &micro)) return false;
        values[SIM_WORDS] = error_at(task, &micro);
        elastic_add(self->job, &micro, 0, values);
    }
    return true;
}

/* An evaluation adds what the next step will, so it is checked against the same reference. */
static void apply(sim_process *self, const elastic_task *task)
{
    bool training = task->kind == ELASTIC_TRAIN;
    sim_weights after = self->weights;
    update(&after, elastic_result(self->job, 0));
    TRACE("commits %s %" PRIu64 " as rank %" PRIu64 " of %" PRIu64,
          training ? "step" : "the evaluation after", task->step, task->rank, task->world);
    if (training) sim_check_skip(task->step, false);
    if (training || !sim_has_bad_data(task->step + 1))
        sim_check_weights(&after, task->step + !training, "a commit");
    if (elastic_result(self->job, 0)[SIM_WORDS] != 0) sim_check_wrong_commit(task);
    if (training) self->weights = after;
    sim_check_commit(self, training);
    if (training && task->rank == 0 && !self->generation->has_trained)
        sim_tell("leads %" PRIu64 " rank%s through step %" PRIu64, task->world,
                 el_plural(task->world), task->step);
    self->generation->has_trained |= training && task->rank == 0;
    sim_tempt_flip();
}

static void skip(sim_process *self, const elastic_task *task)
{
    if (task->rank == 0) sim_tell("skips step %" PRIu64, task->step);
    sim_check_skip(task->step, true);
    sim_check_commit(self, true);
}

/* As after an exception. */
static void fail_within_a_task(sim_process *self)
{
    elastic_close(self->job);
    sim_process_end(self, 1 << 8);
}

void *sim_trainee_run(void *process)
{
    sim_process *self = process;
    elastic_task task = {0};
    elastic_error err;
    sim_sleep(sim_below(100 * MS));
    elastic_status status = open_job(self, &err);
    while (status == ELASTIC_OK && (status = elastic_next(self->job, &task, &err)) == ELASTIC_OK &&
           task.kind >= ELASTIC_TRAIN) {
        sim_check_task(self);
        sim_tempt_flip();
        if (!compute(self, &task)) fail_within_a_task(self);
        bool committed;
        status = elastic_commit(self->job, &committed, &err);
        if (committed) apply(self, &task);
        if (status == ELASTIC_OK && elastic_skipped(self->job)) skip(self, &task);
        if (committed && task.kind == ELASTIC_EVALUATE)
            status =
                elastic_report(self->job, &(elastic_metric){"score", (double)task.step}, 1, &err);
    }
    if (status != ELASTIC_OK)
        sim_check_worker_error(self, err.message);
    else if (task.kind == ELASTIC_FINISHED)
        sim_check_weights(&self->weights, sim.epochs * sim.steps_per_epoch, "the job's result");
    else
        sim_check_left(self);
    elastic_close(self->job);
    int code = task.kind == ELASTIC_LEFT ? ELASTIC_EXIT_LEFT : 0;
    sim_process_end(self, (status == ELASTIC_OK ? code : elastic_fail(&err)) << 8);
    return NULL;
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
        sim_landed(FAULT_GARBAGE, self->node->name);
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
