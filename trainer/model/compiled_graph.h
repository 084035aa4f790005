/* A graph turned into a straight list of instructions, and a plan of where in one block of memory
 * each activation and gradient lies. Buffers that are never alive together share their place. */
#ifndef EL_MODEL_COMPILED_GRAPH_H
#define EL_MODEL_COMPILED_GRAPH_H

#include "trainer/model/graph.h"

typedef enum {
    EL_EVALUATING,
    EL_TRAINING,
    /* The outputs of layers that cost little (batch norm, ReLU, dropout and concatenation) are not
     * kept for the backward pass, but computed again there, unless they follow an addition. The
     * bits are the same. */
    EL_RECOMPUTING,
} el_execution_mode;

typedef enum {
    EL_DO_FORWARD,  /* the layer's operation, from `in` and any addend, `other`, to `out` */
    EL_DO_BACKWARD, /* from `out_gradient` to `in_gradient`, with what it needs of `in` and `out` */
    EL_DO_ADD,      /* `in` and `other` to `out`, all in the layer's shape */
    EL_DO_PLACE,    /* `in` to some channels of `out`, which has the layer's shape */
    EL_DO_SLICE,    /* some channels of `in`, which has the layer's shape, to `out` */
    EL_DO_LOSS,     /* of the logits `in`, with their `in_gradient` */
} el_instruction_kind;

enum { EL_NO_BUFFER = 0 };

typedef struct {
    el_instruction_kind kind;
    size_t layer;
    size_t in, other, out, in_gradient, out_gradient; /* indices of buffers, or EL_NO_BUFFER */
    size_t more_gradient, other_gradient; /* as `more_output` and `addend` in el_op_gradients */
    size_t first_channel, channels;
    bool again; /* a forward pass that has run before */
} el_instruction;

typedef struct {
    size_t count, offset; /* in floats */
    size_t first, last;   /* the instructions that it is alive for */
} el_activation_buffer;

typedef struct {
    el_instruction *instructions;
    size_t instruction_count;
    el_activation_buffer *buffers;
    size_t buffer_count;
    size_t images; /* the buffer to fill before the first instruction, in plain order */
    bool trains;
    size_t floats; /* in the block */
} el_compiled_graph;

/* For batches of up to `batch_limit`. el_compiled_graph_deinit must follow even if this fails. */
el_status el_compiled_graph_init(el_compiled_graph *compiled, const el_graph *graph,
                                 el_execution_mode mode, size_t batch_limit,
                                 size_t activation_bytes, el_error *err);
void el_compiled_graph_deinit(el_compiled_graph *compiled);

#endif
