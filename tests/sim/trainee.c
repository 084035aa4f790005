/* The worker: a client of libelastic whose weights are hashes of every sum so far, so that no error
 * can fade. Its gradients are small whole numbers times a power of two, so any sum is exact.
 * One more value is summed, which is 0 unless something is computed wrongly. It feeds no weight, so
 * a seed can go on after such a commit. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/base/text.h"
#include "sim.h"

enum { SUMS = 3, GRADIENTS = 7, ERROR_AT = GRADIENTS, VALUES, FIRST_TENSOR_WORDS = 8 };

/* In a seed with narrow sums, the first two are large. */
static const elastic_sum sums[SUMS] = {
    {"first", 3, ELASTIC_MEAN}, {"second", 3, ELASTIC_MEAN}, {"rest", 2, ELASTIC_TOTAL}};
enum { VALUES_IN_A_SUM = 3 };

/* A jump of 6 bits wraps a narrow sum, which is sent again. One of 40 is beyond any headroom, so
 * the step is computed again. */
static int scale_of(uint64_t step, size_t value)
{
    size_t sum = value / VALUES_IN_A_SUM;
    if (sum == 1) return step % 4 == 3 ? 6 : 0;
    return step % 7 == 0 ? 40 : sum == 0 && step % 5 == 0 ? 6 : 0;
}

static float gradient(const sim_weights *weights, uint64_t step, uint64_t micro, size_t value)
{
    float whole = (float)(1 + el_random(weights->words[value], micro) % 1000);
    return ldexpf(value % 2 ? -whole : whole, scale_of(step, value));
}

/* In a third of the seeds, micro-batches weigh other than their one sample. */
static double weight_of(uint64_t step, uint64_t micro)
{
    return sim.seed % 3 == 1 ? (double)(1 + el_random(step, micro) % 3) / 2 : 1;
}

static void update(sim_weights *weights, const float *results)
{
    uint32_t bits[GRADIENTS];
    memcpy(bits, results, sizeof bits);
    for (size_t i = 0; i < SIM_WORDS; i++)
        weights->words[i] = el_random(weights->words[i] + i, bits[i % GRADIENTS]);
}

sim_weights sim_trainee_reference(sim_weights weights, uint64_t step)
{
    float results[GRADIENTS];
    for (size_t i = 0; i < GRADIENTS; i++) {
        bool is_mean = sums[i / VALUES_IN_A_SUM].reduction == ELASTIC_MEAN;
        double samples = (double)sim.micro_count;
        double total = 0;
        double weight = 0;
        for (uint64_t micro = 0; micro < sim.micro_count; micro++) {
            weight += weight_of(step, micro);
            total +=
                (double)gradient(&weights, step, micro, i) * (is_mean ? weight_of(step, micro) : 1);
        }
        results[i] = (float)(is_mean ? (float)(total * (1 / samples)) * (samples / weight) : total);
    }
    update(&weights, results);
    return weights;
}

static elastic_status describe(void *user, elastic_state *out, elastic_error *err)
{
    sim_process *self = user;
    *out = (elastic_state){.tensors = self->tensors, .tensor_count = EL_COUNT(self->tensors)};
    return ELASTIC_OK;
}

static elastic_status adopt(void *user, const elastic_state *state, bool weights_only,
                            elastic_error *err)
{
    sim_process *self = user;
    uint64_t *words = self->weights.words;
    for (size_t i = 0; i < state->tensor_count; words += state->tensors[i++].shape[0])
        memmove(words, state->tensors[i].data, state->tensors[i].shape[0] * sizeof *words);
    return ELASTIC_OK;
}

/* It leaves the second tensor to the library. What was in the first is gone at once. */
static elastic_status place(void *user, elastic_tensor *tensor, elastic_error *err)
{
    sim_process *self = user;
    if (self->job->state.held) sim_fail("a holder's state is overwritten in place");
    if (!el_same(tensor->name, self->tensors->name)) return ELASTIC_OK;
    tensor->data = memset(self->weights.words, 0xee, FIRST_TENSOR_WORDS * sizeof(uint64_t));
    tensor->memory = ELASTIC_HOST;
    return ELASTIC_OK;
}

static elastic_tensor tensor_of(const char *name, const uint64_t *words, size_t count)
{
    return (elastic_tensor){name, "I64", ELASTIC_MODEL, ELASTIC_HOST, 1, {count}, words};
}

static elastic_status open_job(sim_process *self, elastic_error *err)
{
    const uint64_t *words = self->weights.words;
    self->tensors[0] = tensor_of("weights", words, FIRST_TENSOR_WORDS);
    self->tensors[1] =
        tensor_of("biases", words + FIRST_TENSOR_WORDS, SIM_WORDS - FIRST_TENSOR_WORDS);
    elastic_config config = {.size = sizeof config,
                             .work_dir = "work",
                             .settings = "{}",
                             .callbacks = {describe, adopt, self},
                             .epochs = sim.epochs,
                             .train_samples = sim.steps_per_epoch * sim.micro_count,
                             .test_samples = sim.micro_count,
                             .global_batch = sim.micro_count,
                             .micro_batch = 1,
                             .train_sums = sums,
                             .train_sum_count = SUMS,
                             .test_sums = sums,
                             .test_sum_count = SUMS,
                             .save_every_steps = sim.save_every,
                             .keep_checkpoints = sim.keep,
                             .checkpoint_replicas = sim.replicas,
                             .cross_check_every = sim.cross_check_every,
                             .skip_nonfinite = sim.skip_nonfinite,
                             .keep_best = sim.seed % 4 == 1,
                             .parameter_server = sim.seed % 4 == 3,
                             .place = sim.places ? place : NULL};
    return elastic_open(&config, &self->job, err);
}

static void fill_values(const sim_process *self, const elastic_task *task,
                        const elastic_micro *micro, float values[VALUES])
{
    uint64_t step = task->step + (task->kind == ELASTIC_EVALUATE);
    for (size_t i = 0; i < GRADIENTS; i++)
        values[i] = gradient(&self->weights, step, micro->index, i);
    values[ERROR_AT] = ldexpf(sim_ailment_error(task, micro), scale_of(task->step, ERROR_AT));
    if (isnan(values[ERROR_AT])) values[0] = NAN;
}

static bool will_retract(void)
{
    if (sim.retractions == 0 || !sim_one_in(4 * sim.micro_count)) return false;
    sim.retractions--;
    sim_landed(FAULT_RETRACTED, sim.self->node->name);
    return true;
}

/* As a backward pass does, it has one sum after the other, in an order of this worker's own. So the
 * first buckets leave meanwhile, and the program may fail with some sums added. False if it does.
 */
static bool add_in_turn(sim_process *self, const elastic_task *task, const elastic_micro *micro,
                        uint64_t micro_us)
{
    bool takes_time = *sim.bucket_bytes;
    size_t fails_at = takes_time ? sim_below(SUMS) : 0;
    uint64_t between_us = takes_time ? micro_us / (SUMS + 1) : 0;
    sim_compute(micro_us - (SUMS - 1) * between_us);
    if (fails_at == 0 && sim_ailment_stops(task, micro)) return false;
    float values[VALUES];
    fill_values(self, task, micro, values);
    elastic_weigh(self->job, micro,
                  weight_of(task->step + (task->kind == ELASTIC_EVALUATE), micro->index));
    bool retracts = will_retract();
    if (retracts) values[sim_below(GRADIENTS)] *= 2;
    for (size_t turn = 0; turn < SUMS; turn++) {
        size_t sum = (turn + (size_t)self->pid) % SUMS;
        if (turn > 0) sim_compute(between_us);
        if (turn > 0 && turn == fails_at && sim_ailment_stops(task, micro)) return false;
        elastic_add(self->job, micro, sum, values + sum * VALUES_IN_A_SUM);
    }
    if (retracts) elastic_retract(self->job, 0, NULL);
    return true;
}

/* False if the program fails. */
static bool compute(sim_process *self, const elastic_task *task)
{
    uint64_t micro_us = sim.step_us * task->world / EL_MAX(sim.micro_count, task->world);
    elastic_micro micro;
    while (elastic_take(self->job, &micro)) {
        if (!self->job->state.held) sim_fail("a worker without the state is dealt a micro-batch");
        if (!add_in_turn(self, task, &micro, sim_between(micro_us / 2, micro_us))) return false;
    }
    return true;
}

/* Returns the weights one step on. */
static sim_weights take_results(const sim_process *self, sim_weights weights)
{
    float results[VALUES];
    for (size_t i = 0; i < SUMS; i++)
        memcpy(results + i * VALUES_IN_A_SUM, elastic_result(self->job, i),
               sums[i].count * sizeof *results);
    update(&weights, results);
    return weights;
}

static void check_error(const sim_process *self, const elastic_task *task)
{
    if (elastic_result(self->job, SUMS - 1)[ERROR_AT % VALUES_IN_A_SUM] != 0)
        sim_check_wrong_commit(task);
}

static void finish_if_due(sim_process *self, const elastic_task *task)
{
    if (self->finished_at > 0 && task->step > self->finished_at)
        sim_fail("step %" PRIu64 " follows a call of elastic_finish", task->step);
    if (sim.finish_step == 0 || task->step < sim.finish_step) return;
    self->finished_at = self->job->state.run.progress.step; /* on a learner, its group's */
    elastic_finish(self->job);
}

/* An evaluation adds what the next step will, so it is checked against the same reference. */
static void apply(sim_process *self, const elastic_task *task)
{
    bool training = task->kind == ELASTIC_TRAIN;
    sim_weights after = take_results(self, self->weights);
    TRACE("commits %s %" PRIu64 " as rank %" PRIu64 " of %" PRIu64,
          training ? "step" : "the evaluation after", task->step, task->rank, task->world);
    if (training) sim_check_skip(task->step, false);
    if (training || !sim_has_bad_data(task->step + 1))
        sim_check_weights(&after, task->step + !training, "a commit");
    check_error(self, task);
    if (training) self->weights = after;
    sim_check_commit(self, training);
    if (training && task->rank == 0 && !self->generation->has_trained)
        sim_tell("leads %" PRIu64 " rank%s through step %" PRIu64, task->world,
                 el_plural(task->world), task->step);
    self->generation->has_trained |= training && task->rank == 0;
    if (training) finish_if_due(self, task);
    sim_tempt_flip();
}

/* No vote precedes this, so a bit that has flipped here is found only once the learner is level. */
static void replay(sim_process *self, const elastic_task *task)
{
    sim_tell("replays step %" PRIu64, task->step);
    sim.totals->faults[FAULT_REPLAYED]++;
    sim_check_skip(task->step, false);
    sim_weights before = self->flipped_in_replay ? sim_reference(task->step - 1) : self->weights;
    sim_weights after = take_results(self, before);
    sim_check_weights(&after, task->step, "a replayed step");
    check_error(self, task);
    self->weights = take_results(self, self->weights);
    finish_if_due(self, task);
    sim_tempt_flip();
}

static void check_result(const sim_process *self, const elastic_task *task)
{
    uint64_t steps = sim.epochs * sim.steps_per_epoch;
    if (task->step != steps && (sim.finish_step == 0 || task->step < sim.finish_step))
        sim_fail("the job ends after step %" PRIu64 " of %" PRIu64, task->step, steps);
    sim_check_weights(&self->weights, task->step, "the job's result");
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
        bool replays = sim_is_replaying(self);
        if (!replays) sim_check_task(self);
        sim_tempt_flip();
        if (!compute(self, &task)) fail_within_a_task(self);
        if (replays) sim_compute(sim.step_us / 8);
        bool committed;
        status = elastic_commit(self->job, &committed, &err);
        if (committed) (replays ? replay : apply)(self, &task);
        if (status == ELASTIC_OK && elastic_skipped(self->job)) skip(self, &task);
        if (committed && task.kind == ELASTIC_EVALUATE)
            status =
                elastic_report(self->job, &(elastic_metric){"score", (double)task.step}, 1, &err);
    }
    if (status != ELASTIC_OK)
        sim_check_worker_error(self, err.message);
    else if (task.kind == ELASTIC_FINISHED)
        check_result(self, &task);
    else
        sim_check_left(self);
    elastic_close(self->job);
    int code = task.kind == ELASTIC_LEFT ? ELASTIC_EXIT_LEFT : 0;
    sim_process_end(self, (status == ELASTIC_OK ? code : elastic_fail(&err)) << 8);
    return NULL;
}
