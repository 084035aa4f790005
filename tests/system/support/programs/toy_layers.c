#include "toy_layers.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/random.h"
#include "common/base/text.h"

enum { USUAL_VALUES = 20011, USUAL_JUMP_EVERY = 9, JUMP = 64 };

static uint64_t number_or(const json_t *job, const char *key, uint64_t fallback)
{
    return json_object_get(job, key) ? (uint64_t)el_json_integer(job, key) : fallback;
}

static float *allocate(size_t count)
{
    float *values = calloc(count, sizeof *values);
    if (!values) abort();
    return values;
}

void toy_layers_init(toy_layers *layers, const json_t *job)
{
    *layers = (toy_layers){.count = number_or(job, "layers", 0)};
    if (layers->count == 0) return;
    if (layers->count > TOY_LAYER_LIMIT) abort();
    layers->values = number_or(job, "layer_values", USUAL_VALUES);
    layers->jump_every = number_or(job, "jump_every", USUAL_JUMP_EVERY);
    layers->seconds = el_json_real(job, "layer_seconds");
    layers->gradient = allocate(layers->values);
    for (size_t i = 0; i < layers->count; i++) {
        el_format(layers->names[i], sizeof layers->names[i], "layer%zu", i);
        layers->weights[i] = allocate(layers->values);
    }
}

void toy_layers_deinit(toy_layers *layers)
{
    for (size_t i = 0; i < layers->count; i++)
        free(layers->weights[i]);
    free(layers->gradient);
}

elastic_tensor toy_layer_tensor(const toy_layers *layers, size_t layer)
{
    return (elastic_tensor){layers->names[layer],  "F32", ELASTIC_MODEL,
                            ELASTIC_HOST,          1,     {layers->values},
                            layers->weights[layer]};
}

float *toy_layers_find(const toy_layers *layers, const char *name)
{
    for (size_t i = 0; i < layers->count; i++)
        if (el_same(layers->names[i], name)) return layers->weights[i];
    return NULL;
}

static float scale_of(const toy_layers *layers, size_t layer, uint64_t step)
{
    uint64_t every = layers->jump_every;
    return every > 0 && step % every == 0 && step / every % layers->count == layer ? JUMP : 1;
}

/* The generator is a cheap one, as a soak runs this a million times. */
void toy_layer_compute(toy_layers *layers, size_t layer, uint64_t step, uint64_t key)
{
    if (layers->seconds > 0) el_sleep_seconds(layers->seconds);
    uint32_t stride = (uint32_t)el_random(key, layer) | 1;
    uint32_t target = (uint32_t)el_random(key, TOY_LAYER_LIMIT + layer);
    float scale = scale_of(layers, layer, step);
    const float *weights = layers->weights[layer];
    float *gradient = layers->gradient;
    for (size_t i = 0; i < layers->values; i++, target += stride)
        gradient[i] = (weights[i] - (float)(int32_t)target * 0x1p-31F) * scale;
}

uint64_t toy_layer_update(toy_layers *layers, size_t layer, uint64_t step)
{
    float rate = 0.1F / scale_of(layers, layer, step);
    float *weights = layers->weights[layer];
    uint64_t checksum = 0;
    for (size_t i = 0; i < layers->values; i++) {
        uint32_t bits;
        memcpy(&bits, &layers->gradient[i], sizeof bits);
        checksum += bits * (2 * i + 1);
        weights[i] -= rate * layers->gradient[i];
    }
    return checksum;
}
