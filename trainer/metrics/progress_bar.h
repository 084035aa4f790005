/* Training's progress, on standard error: one line with a bar that is redrawn on a terminal, and a
 * log line every few seconds elsewhere. */
#ifndef EL_TRAINER_METRICS_PROGRESS_BAR_H
#define EL_TRAINER_METRICS_PROGRESS_BAR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A committed step. */
typedef struct {
    uint64_t epoch, epochs;
    uint64_t step, total_steps;
    uint64_t step_in_epoch, steps_per_epoch;
    uint64_t samples;
    uint64_t nodes;
    double loss;
    double seconds; /* with its failed attempts, and without any wait for a group */
} el_meter_step;

typedef struct {
    bool terminal;
    bool drawn; /* the cursor may be at the end of our line */
    bool started;
    double shown_seconds;
    el_meter_step last;
    struct {
        double steps, samples, seconds;
    } recent; /* sums in which older steps count for less and less */
} el_meter;

void el_meter_init(el_meter *meter);
/* Wipes the line off a terminal. */
void el_meter_deinit(el_meter *meter);

/* Takes in a step, and returns whether it is time to show it. */
bool el_meter_update(el_meter *meter, const el_meter_step *step, double now_seconds);
void el_meter_show(el_meter *meter);
/* Over the last few seconds. */
double el_meter_samples_per_second(const el_meter *meter);
/* The line that is shown, with as many whole fields as fit in `size` bytes. */
void el_meter_format(char *out, size_t size, const el_meter *meter);

#endif
