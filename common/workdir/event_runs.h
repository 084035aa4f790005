/* Nearly all lines of an events file are steps that follow each other. This finds such runs without
 * parsing JSON, so that one line can stand for each: its last, with a field "merged". Pure.
 *
 * A run never crosses a multiple of a power of two that is about 1/512 of its step number, so a
 * curve of 512 points is the same from runs as from all lines. The first step after anything else
 * stands alone, as its time ends a pause. */
#ifndef EL_COMMON_WORKDIR_EVENT_RUNS_H
#define EL_COMMON_WORKDIR_EVENT_RUNS_H

#include <jansson.h>
#include <stdint.h>

/* Zero is the start of a file. */
typedef struct {
    int64_t step, generation; /* of the line before; step 0 if it was no step */
    size_t step_at, generation_at;
} el_event_scanner;

/* One line of any kind, or several steps. */
typedef struct {
    const char *first, *last, *end; /* two lines' starts, and what follows the last newline */
    int64_t lines;
    int64_t step, generation; /* of the last line; step 0 if it is no step */
    double time;              /* of the last line; 0 if it has none */
} el_event_run;

/* The text is one or more whole lines. */
el_event_run el_event_run_next(el_event_scanner *scanner, const char *text, const char *end);
/* The value of "merged" for the run's last `steps` lines. NULL if out of memory. */
json_t *el_event_run_merge(const el_event_run *run, int64_t steps);

#endif
