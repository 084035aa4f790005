/* The toy worker's large tensors. Their sums are dense and steady, and so become narrow and leave
 * in buckets; and they make a state that takes several pieces to send.
 *
 * The job's `layers` says how many there are, and `layer_values` how large (20,011). In each step
 * that is a multiple of `jump_every` (9; 0 for never), one of the gradients is 64 times its usual
 * size, which overflows 32 bits. Each gradient takes `layer_seconds` to compute. */
#ifndef EL_TESTS_TOY_LAYERS_H
#define EL_TESTS_TOY_LAYERS_H

#include <jansson.h>

#include "elastic.h"

enum { TOY_LAYER_LIMIT = 16 };

typedef struct {
    size_t count, values; /* both are 0 without the job's key */
    uint64_t jump_every;
    double seconds;
    char names[TOY_LAYER_LIMIT][16];
    float *weights[TOY_LAYER_LIMIT];
    float *gradient; /* of one layer, on the host */
} toy_layers;

/* Any failure ends the process. */
void toy_layers_init(toy_layers *layers, const json_t *job);
void toy_layers_deinit(toy_layers *layers);

elastic_tensor toy_layer_tensor(const toy_layers *layers, size_t layer);
/* NULL if no layer has that name. */
float *toy_layers_find(const toy_layers *layers, const char *name);

/* Fills `gradient` for the micro-batch that `key` stands for. */
void toy_layer_compute(toy_layers *layers, size_t layer, uint64_t step, uint64_t key);
/* Takes a step by `gradient`, and returns a checksum of all of its bits. */
uint64_t toy_layer_update(toy_layers *layers, size_t layer, uint64_t step);

#endif
