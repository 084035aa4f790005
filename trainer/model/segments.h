/* Cuts a compiled graph into segments, after each of which its yields are handed over together, and
 * gives each yield its place in the room that all segments share. */
#ifndef EL_MODEL_SEGMENTS_H
#define EL_MODEL_SEGMENTS_H

#include "trainer/model/compiled_graph.h"

typedef struct {
    size_t first, end; /* instructions */
    size_t first_yield, end_yield;
} el_segment;

typedef struct {
    size_t yield;  /* its place among the graph's */
    size_t offset; /* in floats */
} el_placed_yield;

typedef struct {
    el_segment *items;
    size_t count;
    el_placed_yield *yields;
    /* By instruction and purpose: where it writes that tensor, if it does. */
    size_t (*offsets)[EL_COUNTER];
    size_t floats; /* of the room */
} el_segments;

/* A segment ends once its yields have at least `least_floats`. el_segments_deinit must follow even
 * if this fails. */
el_status el_segments_init(el_segments *segments, const el_graph *graph,
                           const el_compiled_graph *compiled, size_t least_floats, el_error *err);
void el_segments_deinit(el_segments *segments);

#endif
