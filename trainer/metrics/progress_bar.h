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
} el_progress_bar_step;

typedef struct {
    bool terminal;
    bool drawn; /* the cursor may be at the end of our line */
    bool started;
    double shown_seconds;
    el_progress_bar_step last;
    struct {
        double steps, samples, seconds;
    } recent; /* sums in which older steps count for less and less */
} el_progress_bar;

void el_progress_bar_init(el_progress_bar *bar);
/* Wipes the line off a terminal. */
void el_progress_bar_deinit(el_progress_bar *bar);

/* Takes in a step, and returns whether it is time to show it. */
bool el_progress_bar_update(el_progress_bar *bar, const el_progress_bar_step *step,
                            double now_seconds);
void el_progress_bar_show(el_progress_bar *bar);
/* Over the last few seconds. */
double el_progress_bar_samples_per_second(const el_progress_bar *bar);
/* The line that is shown, with as many whole fields as fit in `size` bytes. */
void el_progress_bar_format(char *out, size_t size, const el_progress_bar *bar);

#endif
