/* A layer, as its author describes it. */
#ifndef EL_MODEL_LAYER_H
#define EL_MODEL_LAYER_H

#include "trainer/backend/backend.h"

enum {
    EL_LAYER_NAME_BYTES = 96,
    EL_LAYER_INPUTS_LIMIT = 64,
    EL_LAYERS_LIMIT = 1024,
    EL_TENSOR_LIMIT = 1 << 30, /* values in one parameter, or in one sample's activations */
};

/* The index of the layer that every graph starts with, which holds the images. */
enum { EL_GRAPH_INPUT = 0 };

typedef enum { EL_NO_JUNCTION, EL_ADD, EL_CONCATENATE } el_junction;

/* How the weights of a convolution or a linear layer start. */
typedef enum {
    EL_INIT_UNIFORM,   /* PyTorch's default: within 1 / sqrt(fan in) */
    EL_INIT_HE_FAN_IN, /* normal, with a variance of 2 / fan in */
    EL_INIT_HE_FAN_OUT,
} el_weight_init;

typedef struct {
    char name[EL_LAYER_NAME_BYTES];
    el_junction junction;
    el_op_kind kind; /* unless it is a junction */
    /* Indices of earlier layers. Only a junction has more than one. */
    uint16_t inputs[EL_LAYER_INPUTS_LIMIT];
    size_t input_count;
    size_t channels;  /* of the output, for convolution and linear layers */
    el_window window; /* for convolution and pooling */
    size_t groups;    /* of a convolution */
    double chance;    /* of dropout */
    bool has_bias;
    bool zero_bias; /* to start with; otherwise it is EL_INIT_UNIFORM */
    el_weight_init start;
} el_layer_spec;

static inline bool el_layer_is(const el_layer_spec *layer, el_op_kind kind)
{
    return layer->junction == EL_NO_JUNCTION && layer->kind == kind;
}

#endif
