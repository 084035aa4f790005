/* The faults that strike while a micro-batch is computed: those of a device, of the data and of the
 * program. They are drawn apart from the others, so that each meets all of those. */
#include <math.h>
#include <signal.h>

#include "sim.h"

enum { LONE_NANS = 2, POISON_TRIES = 5 };
/* A hang on all ranks lasts ten timeouts, which takes as long to simulate as three seeds. */
enum { HANG_TRIES = 2 };

/* A seed has one faulty device at most, as two could outvote a sound one. */
void sim_spoil_device(sim_fault fault, sim_node *node)
{
    uint64_t most_us = sim_one_in(3) ? sim.step_us : sim_one_in(2) ? SECOND : 6 * SECOND;
    sim.device = (sim_device){.fault = fault,
                              .node = node,
                              .local_rank = sim_below((uint64_t)sim.workers_per_node),
                              .from_us = sim.now_us,
                              .until_us = sim.now_us + sim_between(1, most_us)};
    sim_calm_from(sim.device.until_us);
}

static void strike_device(void *subject, uint64_t fault)
{
    sim_spoil_device((sim_fault)fault, &sim.nodes[sim_below(sim.node_count)]);
}

static void plan_device(sim_fault fault, uint64_t job_us)
{
    sim.nondeterministic = fault == FAULT_NONDETERMINISTIC;
    if (!sim.nondeterministic)
        sim_after(sim_one_in(5) ? 0 : sim_below(job_us), strike_device, NULL, fault);
}

static void plan_bad_data(uint64_t steps)
{
    sim.bad_data.step = sim_between(1, steps);
    sim.bad_data.steps = sim_between(1, 2);
    sim.bad_data.micro = sim_below(sim.micro_count);
}

static void plan_poison(sim_fault fault, uint64_t steps)
{
    bool evaluating = sim_one_in(6);
    uint64_t most_tries = fault == FAULT_POISON_HANGS ? HANG_TRIES : POISON_TRIES;
    sim.poison = (sim_poison){.fault = fault,
                              .step = evaluating ? sim.steps_per_epoch : sim_between(1, steps),
                              .evaluating = evaluating,
                              .micro = sim_one_in(3) ? SIM_EVERY_MICRO : sim_below(sim.micro_count),
                              .tries = sim_between(1, most_tries)};
}

/* One of the faults from `first` to `last` for one seed in `odds`, or FAULT_COUNT. */
static sim_fault draw(sim_fault focus, sim_fault first, sim_fault last, uint64_t odds)
{
    if (focus >= first && focus <= last) return focus;
    return sim_one_in(odds) ? (sim_fault)sim_between(first, last) : FAULT_COUNT;
}

void sim_ailments_plan(sim_fault focus)
{
    uint64_t steps = sim.epochs * sim.steps_per_epoch;
    sim.cross_check_every = sim_one_in(4) ? ELASTIC_CROSS_CHECK_EVERY : sim_between(1, 8);
    sim.skip_nonfinite = sim_below(4);
    sim_fault device = sim_aimed_device_fault();
    if (device == FAULT_COUNT) {
        device = draw(focus, FAULT_NAN_DEVICE, FAULT_NONDETERMINISTIC, 4);
        if (device != FAULT_COUNT) plan_device(device, steps * sim.step_us + 200 * MS);
    }
    sim_flapping_plan(focus, device < FAULT_NONDETERMINISTIC);
    if (draw(focus, FAULT_BAD_DATA, FAULT_BAD_DATA, 8) != FAULT_COUNT) plan_bad_data(steps);
    sim_fault poison = draw(focus, FAULT_POISON_KILLS, FAULT_PROGRAM_CRASHES, 8);
    if (poison != FAULT_COUNT) plan_poison(poison, steps);
    if (draw(focus, FAULT_LONG_STEP, FAULT_LONG_STEP, 32) != FAULT_COUNT)
        sim.long_step = sim_between(1, steps);
    if (draw(focus, FAULT_RETRACTED, FAULT_RETRACTED, 6) != FAULT_COUNT) sim.retractions = 3;
}

bool sim_has_bad_data(uint64_t step)
{
    return step - sim.bad_data.step < sim.bad_data.steps;
}

bool sim_is_device_faulty(const sim_process *worker)
{
    const sim_device *device = &sim.device;
    return device->node == worker->node && device->local_rank == worker->local_rank &&
           sim.now_us < device->until_us;
}

/* Below 1, so that no bound moves; and unlike all that came before. */
static float fresh_error(void)
{
    return ldexpf((float)(2 + sim.errors++ % UINT16_MAX), -17);
}

/* A lone worker cannot tell its device from the data if a NaN recurs, or comes three times. */
static float device_error(const elastic_task *task, bool is_repeat)
{
    if (sim.device.fault == FAULT_WRONG_DEVICE) return ldexpf(1, -17);
    if (sim.device.fault == FAULT_ERRATIC_DEVICE) return fresh_error();
    return task->world > 1 || (!is_repeat && sim.device.lone_nans++ < LONE_NANS) ? NAN : 0;
}

float sim_ailment_error(const elastic_task *task, const elastic_micro *micro)
{
    sim_process *self = sim.self;
    if (task->kind != ELASTIC_TRAIN) return 0;
    if (sim_has_bad_data(task->step) && micro->index == sim.bad_data.micro) {
        sim_landed(FAULT_BAD_DATA, self->node->name);
        return NAN;
    }
    if (sim.nondeterministic) {
        sim.totals->faults[FAULT_NONDETERMINISTIC] += sim.errors == 0;
        return fresh_error();
    }
    bool is_repeat = elastic_is_repeat(self->job, micro);
    float error = sim_is_device_faulty(self) ? device_error(task, is_repeat) : 0;
    if (error == 0) return 0;
    sim_landed(sim.device.fault, self->node->name);
    self->has_erred = true;
    uint64_t bit = is_repeat ? 0 : UINT64_C(1) << task->step;
    self->wrong_steps |= bit;
    if (sim.device.from_us < self->step_began_us) self->wholly_wrong_steps |= bit;
    return error;
}

/* It strikes in so many generations, and is then gone, as if somebody had mended the data. */
static bool is_poison(const elastic_task *task, const elastic_micro *micro)
{
    sim_poison *poison = &sim.poison;
    if (task->step != poison->step || (task->kind == ELASTIC_EVALUATE) != poison->evaluating ||
        (poison->micro != SIM_EVERY_MICRO && poison->micro != micro->index))
        return false;
    if (poison->struck_in == sim.self->generation) return true;
    if (poison->tries == 0) return false;
    poison->tries--;
    poison->struck_in = sim.self->generation;
    return true;
}

static void take_poison(void)
{
    sim_process *self = sim.self;
    sim_landed(sim.poison.fault, self->node->name);
    sim_tell("meets the poison");
    sim_calm_from(sim.now_us);
    self->struck = true;
    if (sim.poison.fault == FAULT_POISON_HANGS) sim_compute(3600 * SECOND);
    if (sim.poison.fault == FAULT_PROGRAM_CRASHES) sim_rescue_and_die(SIGABRT);
    if (sim.poison.fault != FAULT_POISON_KILLS) return;
    sim_check_poisoned(self);
    sim_process_end(self, SIGKILL);
}

/* Its micro-batches together outlast --grace, and some do so alone. */
static void take_long(void)
{
    sim_process *self = sim.self;
    if (!sim.long_step_drained) {
        sim.long_step_drained = true;
        sim_landed(FAULT_LONG_STEP, self->node->name);
        sim_drain_soon();
    }
    uint64_t duration_us = sim_one_in(4) ? SIM_GRACE_US + SECOND : sim_below(SIM_GRACE_US / 3);
    sim_calm_from(sim.now_us + duration_us);
    elastic_busy(self->job, true);
    sim_compute(duration_us);
    elastic_busy(self->job, false);
}

bool sim_ailment_stops(const elastic_task *task, const elastic_micro *micro)
{
    if (task->kind == ELASTIC_TRAIN && task->step == sim.long_step) take_long();
    sim_tempt_flap();
    if (sim.self->will_crash) sim_rescue_and_die(SIGABRT);
    if (sim.self->will_hang) {
        sim.self->struck = true;
        sim_compute(3600 * SECOND);
    }
    if (!is_poison(task, micro)) return false;
    take_poison();
    return true;
}
