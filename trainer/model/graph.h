/* A network as a list of layers that read earlier ones, with the shapes and the tensors that follow
 * from them. It holds no values and belongs to no device. */
#ifndef EL_MODEL_GRAPH_H
#define EL_MODEL_GRAPH_H

#include "trainer/model/layer.h"

enum {
    EL_TENSOR_NAME_BYTES = EL_LAYER_NAME_BYTES + 24,
    EL_TENSOR_DIMS_LIMIT = 4,
    EL_CONNECTIONS_LIMIT = 8192, /* inputs, over all layers */
};

/* What a tensor is to its layer. The last three belong to batch norm. */
typedef enum { EL_WEIGHT, EL_BIAS, EL_MEAN, EL_VARIANCE, EL_COUNTER, EL_PURPOSE_COUNT } el_purpose;

typedef struct {
    enum { EL_CONSTANT, EL_UNIFORM, EL_NORMAL } distribution;
    double scale; /* the value, the bound or the standard deviation */
} el_initial;

/* Under PyTorch's name and shape, dense and row-major. A counter is one int64_t; the rest are
 * floats. */
typedef struct {
    char name[EL_TENSOR_NAME_BYTES];
    el_purpose purpose;
    size_t layer;
    size_t dims;
    uint64_t shape[EL_TENSOR_DIMS_LIMIT];
    size_t count;
    size_t offset; /* in floats, within a flat buffer of all float tensors */
    el_initial initial;
    size_t yield; /* if its layer trains and it is no counter: its place among the yields */
} el_tensor;

/* A batch norm may compute the ReLU after it, and an addition between the two. */
typedef struct {
    bool is_hidden;       /* such a batch norm or addition, whose output is never stored */
    size_t norm;          /* of such a ReLU; otherwise EL_GRAPH_INPUT */
    bool adds, rectifies; /* of the batch norm */
    size_t addend;        /* the layer that it adds */
} el_fusion;

typedef struct {
    el_layer_spec spec;
    el_shape shape;                       /* of its output */
    el_tensor *tensors[EL_PURPOSE_COUNT]; /* NULL for those that it lacks */
    bool frozen;         /* it behaves as in evaluation, and nothing of it changes */
    bool trains;         /* it has tensors and is not frozen */
    bool needs_gradient; /* a layer that trains went into its output */
    el_fusion fusion;
} el_layer;

static inline bool el_layer_has_op(const el_layer *layer)
{
    return layer->spec.junction == EL_NO_JUNCTION && layer->fusion.norm == EL_GRAPH_INPUT;
}

/* Read the fields freely; only the functions below change them. */
typedef struct {
    el_layer layers[EL_LAYERS_LIMIT];
    size_t layer_count;
    size_t connection_count;
    el_tensor
        tensors[EL_PURPOSE_COUNT * EL_LAYERS_LIMIT]; /* in the order of PyTorch's state_dict */
    size_t tensor_count;
    size_t flat_count; /* floats in the flat buffer, with the gaps that align each tensor */
    /* Training on a micro-batch yields a gradient for each of the first `gradient_count` of these,
     * and the micro-batch's own statistic for each of the others. */
    const el_tensor *yields[EL_PURPOSE_COUNT * EL_LAYERS_LIMIT];
    size_t gradient_count, yield_count;
} el_graph;

el_status el_graph_create(el_shape input, el_graph **out, el_error *err);
void el_graph_destroy(el_graph *graph);

/* Appends a layer, whose index is the layer_count before the call. A layer that does not fit its
 * inputs is EL_INVALID, with a message that names it, and leaves the graph as it was. */
el_status el_graph_add(el_graph *graph, const el_layer_spec *spec, el_error *err);
/* Lists the tensors from `moved` on in front of those from `before` on: a PyTorch module may name
 * its parts in another order than it runs them. */
void el_graph_list_earlier(el_graph *graph, size_t before, size_t moved);
/* Freezes the layers that a shell pattern names, and those within a module that it names; after a
 * leading "!" it thaws them. EL_INVALID if there is none. */
el_status el_graph_freeze(el_graph *graph, const char *pattern, el_error *err);
/* The head starts with normal weights of this deviation, and a bias of zero. */
void el_graph_start_head(el_graph *graph, double deviation);
/* Call this after the above and before any use; it works out what trains. Fails unless the graph is
 * a whole classifier: its last layer gives flat logits, and each of the others is read. */
el_status el_graph_finish(el_graph *graph, el_error *err);

/* For a layer that has one. */
el_op_spec el_graph_op_spec(const el_graph *graph, const el_layer *layer, size_t batch,
                            bool trains);
/* How many logits the last layer gives. */
size_t el_graph_classes(const el_graph *graph);
/* The name of the last convolution or linear layer; NULL if there is none. */
const char *el_graph_head(const el_graph *graph);
/* The values in the first `yields` of the yields. */
size_t el_graph_yield_values(const el_graph *graph, size_t yields);
/* The first batch norm that cannot train on one sample, as it would see one value a channel; or
 * NULL. */
const el_layer *el_graph_needs_pairs(const el_graph *graph);

/* Room for this many floats, such that what follows is aligned for any device's kernels. */
static inline size_t el_aligned_floats(size_t count)
{
    return (count + 63) / 64 * 64;
}

#endif
