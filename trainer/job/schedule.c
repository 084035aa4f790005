#include "trainer/job/schedule.h"

#include <math.h>

#include "common/base/text.h"

/* A constant schedule has no drops. */
static double decay(const el_job_file *job, uint64_t epochs_done)
{
    uint64_t drops = job->schedule.step_size > 0 ? epochs_done / job->schedule.step_size : 0;
    for (size_t i = 0; i < json_array_size(job->schedule.milestones); i++)
        drops +=
            json_number_value(json_array_get(job->schedule.milestones, i)) <= (double)epochs_done;
    double rate = job->optimizer.lr;
    for (; drops > 0; drops--)
        rate *= job->schedule.gamma;
    return rate;
}

/* All three are in steps. */
static double cosine(const el_job_file *job, double now, double start, double end)
{
    if (now <= start || end <= start) return job->optimizer.lr;
    double lowest = job->schedule.min_lr;
    return lowest +
           (job->optimizer.lr - lowest) * (1 + cos(M_PI * (now - start) / (end - start))) / 2;
}

uint64_t el_schedule_epochs(const el_job_file *job)
{
    return job->schedule.epochs != 0 ? job->schedule.epochs : job->epochs;
}

double el_schedule_rate(const el_job_file *job, uint64_t epoch, uint64_t step_in_epoch,
                        uint64_t steps_per_epoch)
{
    double epoch_start = (double)((epoch - 1) * steps_per_epoch);
    double done = epoch_start + (double)(step_in_epoch - 1);
    double now = el_same(job->schedule.per, "step") ? done : epoch_start;
    double warm =
        (double)(job->schedule.warmup_steps + job->schedule.warmup_epochs * steps_per_epoch);
    double end = (double)(el_schedule_epochs(job) * steps_per_epoch);
    double rate =
        el_same(job->schedule.name, "cosine") ? cosine(job, now, warm, end) : decay(job, epoch - 1);

    double warmed = job->schedule.warmup_steps > 0 ? done : now;
    if (warmed >= warm) return rate;
    double first = job->schedule.warmup_factor;
    return rate * (first + (1 - first) * warmed / warm);
}
