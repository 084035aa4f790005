/* Writes a network down much as PyTorch would. Each call appends a layer and returns its index.
 * After a failure the calls do nothing, so check `status` once, at the end. */
#ifndef EL_MODEL_BUILDER_H
#define EL_MODEL_BUILDER_H

#include "trainer/model/graph.h"

typedef struct {
    el_graph *graph;
    el_weight_init convolutions_start;
    char module[EL_LAYER_NAME_BYTES]; /* goes before each name, as in "layer1.0." */
    el_status status;
    el_error *err;
} el_builder;

/* Modules nest. el_build_leave ends the one that was entered last. */
void el_build_enter(el_builder *b, const char *format, ...) EL_PRINTF(2);
void el_build_leave(el_builder *b);

size_t el_build_channels(const el_builder *b, size_t layer);

/* Fills in the spec's name and input. */
size_t el_build_layer(el_builder *b, const char *name, size_t input, el_layer_spec spec);
/* A layer that has no settings. */
size_t el_build_plain(el_builder *b, const char *name, size_t input, el_op_kind kind);
size_t el_build_pool(el_builder *b, const char *name, size_t input, el_op_kind kind,
                     el_window window);
/* Without a bias, and padded so that only the stride shrinks the image. */
size_t el_build_convolution(el_builder *b, const char *name, size_t input, size_t channels,
                            size_t size, size_t stride);
size_t el_build_linear(el_builder *b, const char *name, size_t input, size_t channels);
size_t el_build_junction(el_builder *b, const char *name, el_junction junction,
                         const size_t *inputs, size_t count);

#endif
