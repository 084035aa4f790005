#include "trainer/model/networks.h"

#include "common/base/text.h"
#include "trainer/model/builder.h"

/* Of a ResNet. Its stem for 32x32 images has a 3x3 convolution, and neither a stride nor a pool. */
enum { BOTTLENECKS = 1, CIFAR_STEM = 2 };

typedef struct network network;

struct network {
    const char *name;
    void (*build)(el_builder *b, const network *self, size_t classes);
    size_t depths[4]; /* of its stages */
    int traits;
};

static const el_window halve = {.size = 2, .stride = 2};
static const el_window halve_overlapping = {.size = 3, .stride = 2, .padding = 1};

static void build_convnet(el_builder *b, const network *self, size_t classes)
{
    (void)self;
    el_layer_spec filter = {.kind = EL_OP_CONVOLUTION,
                            .channels = 50,
                            .window = {.size = 5, .stride = 1},
                            .groups = 1,
                            .has_bias = true};
    size_t x = el_build_layer(b, "conv1", EL_GRAPH_INPUT, filter);
    x = el_build_pool(b, "pool1", x, EL_OP_MAX_POOL, halve);
    x = el_build_plain(b, "relu1", x, EL_OP_RELU);
    filter.channels = 100;
    x = el_build_layer(b, "conv2", x, filter);
    x = el_build_pool(b, "pool2", x, EL_OP_MAX_POOL, halve);
    x = el_build_plain(b, "relu2", x, EL_OP_RELU);
    x = el_build_plain(b, "flatten", x, EL_OP_FLATTEN);
    x = el_build_linear(b, "fc1", x, 300);
    x = el_build_plain(b, "relu3", x, EL_OP_RELU);
    el_build_linear(b, "fc2", x, classes);
}

static size_t normalise_and_rectify(el_builder *b, const char *norm, const char *relu, size_t x)
{
    return el_build_plain(b, relu, el_build_plain(b, norm, x, EL_OP_BATCH_NORM), EL_OP_RELU);
}

/* Adds a block's input to its result `x`, through the module `projection` if their shapes differ.
 */
static size_t close_block(el_builder *b, const char *projection, size_t input, size_t x,
                          size_t stride)
{
    size_t channels = el_build_channels(b, x);
    if (stride != 1 || el_build_channels(b, input) != channels) {
        el_build_enter(b, "%s", projection);
        input = el_build_convolution(b, "0", input, channels, 1, stride);
        input = el_build_plain(b, "1", input, EL_OP_BATCH_NORM);
        el_build_leave(b);
    }
    x = el_build_junction(b, "add", EL_ADD, (size_t[]){x, input}, 2);
    return el_build_plain(b, "relu", x, EL_OP_RELU);
}

static size_t basic_block(el_builder *b, const char *projection, size_t input, size_t channels,
                          size_t stride)
{
    size_t x = el_build_convolution(b, "conv1", input, channels, 3, stride);
    x = normalise_and_rectify(b, "bn1", "relu1", x);
    x = el_build_convolution(b, "conv2", x, channels, 3, 1);
    x = el_build_plain(b, "bn2", x, EL_OP_BATCH_NORM);
    return close_block(b, projection, input, x, stride);
}

static size_t bottleneck(el_builder *b, size_t input, size_t width, size_t stride)
{
    size_t x = el_build_convolution(b, "conv1", input, width, 1, 1);
    x = normalise_and_rectify(b, "bn1", "relu1", x);
    x = el_build_convolution(b, "conv2", x, width, 3, stride);
    x = normalise_and_rectify(b, "bn2", "relu2", x);
    x = el_build_convolution(b, "conv3", x, 4 * width, 1, 1);
    x = el_build_plain(b, "bn3", x, EL_OP_BATCH_NORM);
    return close_block(b, "downsample", input, x, stride);
}

static void build_resnet(el_builder *b, const network *self, size_t classes)
{
    b->convolutions_start = EL_INIT_HE_FAN_OUT;
    bool shrinks = !(self->traits & CIFAR_STEM);
    size_t x =
        el_build_convolution(b, "conv1", EL_GRAPH_INPUT, 64, shrinks ? 7 : 3, shrinks ? 2 : 1);
    x = normalise_and_rectify(b, "bn1", "relu", x);
    if (shrinks) x = el_build_pool(b, "maxpool", x, EL_OP_MAX_POOL, halve_overlapping);
    for (size_t stage = 0; stage < EL_COUNT(self->depths); stage++) {
        el_build_enter(b, "layer%zu", stage + 1);
        for (size_t block = 0; block < self->depths[stage]; block++) {
            size_t width = (size_t)64 << stage;
            size_t stride = stage > 0 && block == 0 ? 2 : 1;
            el_build_enter(b, "%zu", block);
            x = self->traits & BOTTLENECKS ? bottleneck(b, x, width, stride)
                                           : basic_block(b, "downsample", x, width, stride);
            el_build_leave(b);
        }
        el_build_leave(b);
    }
    el_build_linear(b, "fc", el_build_plain(b, "avgpool", x, EL_OP_GLOBAL_POOL), classes);
}

/* Each layer reads the block's input and what all layers before it have added. */
static size_t dense_block(el_builder *b, size_t input, size_t depth)
{
    const size_t growth = 32;
    size_t features[EL_LAYER_INPUTS_LIMIT] = {input};
    for (size_t i = 1; i <= depth; i++) {
        el_build_enter(b, "denselayer%zu", i);
        size_t x = i == 1 ? input : el_build_junction(b, "concat", EL_CONCATENATE, features, i);
        x = normalise_and_rectify(b, "norm1", "relu1", x);
        x = el_build_convolution(b, "conv1", x, 4 * growth, 1, 1);
        x = normalise_and_rectify(b, "norm2", "relu2", x);
        features[i] = el_build_convolution(b, "conv2", x, growth, 3, 1);
        el_build_leave(b);
    }
    return el_build_junction(b, "concat", EL_CONCATENATE, features, depth + 1);
}

static size_t transition(el_builder *b, size_t x)
{
    x = normalise_and_rectify(b, "norm", "relu", x);
    x = el_build_convolution(b, "conv", x, el_build_channels(b, x) / 2, 1, 1);
    return el_build_pool(b, "pool", x, EL_OP_AVERAGE_POOL, halve);
}

static void build_densenet(el_builder *b, const network *self, size_t classes)
{
    b->convolutions_start = EL_INIT_HE_FAN_IN;
    el_build_enter(b, "features");
    size_t x = el_build_convolution(b, "conv0", EL_GRAPH_INPUT, 64, 7, 2);
    x = normalise_and_rectify(b, "norm0", "relu0", x);
    x = el_build_pool(b, "pool0", x, EL_OP_MAX_POOL, halve_overlapping);
    for (size_t stage = 0; stage < EL_COUNT(self->depths); stage++) {
        if (stage > 0) {
            el_build_enter(b, "transition%zu", stage);
            x = transition(b, x);
            el_build_leave(b);
        }
        el_build_enter(b, "denseblock%zu", stage + 1);
        x = dense_block(b, x, self->depths[stage]);
        el_build_leave(b);
    }
    x = normalise_and_rectify(b, "norm5", "relu5", x);
    el_build_leave(b);
    x = el_build_plain(b, "avgpool", x, EL_OP_GLOBAL_POOL);
    el_layer_spec classifier = {
        .kind = EL_OP_LINEAR, .channels = classes, .has_bias = true, .zero_bias = true};
    el_build_layer(b, "classifier", x, classifier);
}

/* Two children in a row, which are blocks at depth 1, and a root that merges their results. */
/* NOLINTNEXTLINE(misc-no-recursion): two deep */
static size_t tree(el_builder *b, size_t x, size_t channels, size_t depth, size_t stride)
{
    size_t children_start = b->graph->tensor_count;
    size_t children[2];
    for (size_t i = 0; i < EL_COUNT(children); i++, stride = 1) {
        el_build_enter(b, "%s_tree", i == 0 ? "left" : "right");
        x = depth == 1 ? basic_block(b, "shortcut", x, channels, stride)
                       : tree(b, x, channels, depth - 1, stride);
        children[i] = x;
        el_build_leave(b);
    }
    size_t root_start = b->graph->tensor_count;
    el_build_enter(b, "root");
    x = el_build_junction(b, "concat", EL_CONCATENATE, children, EL_COUNT(children));
    x = normalise_and_rectify(b, "bn", "relu", el_build_convolution(b, "conv", x, channels, 1, 1));
    el_build_leave(b);
    el_graph_list_earlier(b->graph, children_start, root_start);
    return x;
}

/* As in github.com/kuangliu/pytorch-cifar. */
static void build_simple_dla(el_builder *b, const network *self, size_t classes)
{
    static const char *const stem[] = {"base", "layer1", "layer2"};
    size_t x = EL_GRAPH_INPUT;
    for (size_t i = 0; i < EL_COUNT(stem); i++) {
        el_build_enter(b, "%s", stem[i]);
        x = normalise_and_rectify(b, "1", "2",
                                  el_build_convolution(b, "0", x, i < 2 ? 16 : 32, 3, 1));
        el_build_leave(b);
    }
    for (size_t stage = 0; stage < EL_COUNT(self->depths); stage++) {
        el_build_enter(b, "layer%zu", stage + 3);
        x = tree(b, x, (size_t)64 << stage, self->depths[stage], stage == 0 ? 1 : 2);
        el_build_leave(b);
    }
    x = el_build_pool(b, "pool", x, EL_OP_AVERAGE_POOL, (el_window){.size = 4, .stride = 4});
    el_build_linear(b, "linear", el_build_plain(b, "flatten", x, EL_OP_FLATTEN), classes);
}

static const network networks[] = {
    {"convnet", build_convnet, {0}, 0},
    {"resnet18", build_resnet, {2, 2, 2, 2}, 0},
    {"resnet34", build_resnet, {3, 4, 6, 3}, 0},
    {"resnet50", build_resnet, {3, 4, 6, 3}, BOTTLENECKS},
    {"resnet101", build_resnet, {3, 4, 23, 3}, BOTTLENECKS},
    {"resnet152", build_resnet, {3, 8, 36, 3}, BOTTLENECKS},
    {"resnet18_cifar", build_resnet, {2, 2, 2, 2}, CIFAR_STEM},
    {"resnet50_cifar", build_resnet, {3, 4, 6, 3}, BOTTLENECKS | CIFAR_STEM},
    {"densenet121", build_densenet, {6, 12, 24, 16}, 0},
    {"simple_dla", build_simple_dla, {1, 2, 2, 1}, 0},
};

const char *el_network_name(size_t index)
{
    return index < EL_COUNT(networks) ? networks[index].name : NULL;
}

static el_status build(const network *chosen, el_shape input, size_t classes, el_graph **out,
                       el_error *err)
{
    el_builder b = {.err = err};
    b.status = el_graph_create(input, &b.graph, err);
    if (b.status == EL_OK) chosen->build(&b, chosen, classes);
    if (b.status != EL_OK) {
        el_error_prefix(err, "%s for %zux%zux%zu images and %zu classes", chosen->name,
                        input.channels, input.height, input.width, classes);
        el_graph_destroy(b.graph);
        return b.status;
    }
    *out = b.graph;
    return EL_OK;
}

el_status el_network_build(const char *name, el_shape input, size_t classes, el_graph **out,
                           el_error *err)
{
    char names[256] = "";
    for (size_t i = 0; i < EL_COUNT(networks); i++) {
        if (el_same(name, networks[i].name)) return build(&networks[i], input, classes, out, err);
        el_append(names, sizeof names, "%s%s", i ? ", " : "", networks[i].name);
    }
    return el_fail(err, EL_INVALID, "there is no network named \"%s\"; the choices are: %s", name,
                   names);
}
