#include "trainer/model/shapes.h"

bool el_product_fits(size_t a, size_t b, size_t c)
{
    return a > 0 && b > 0 && c > 0 && a <= EL_TENSOR_LIMIT / b / c;
}

el_status el_shape_check(el_shape shape, const char *what, el_error *err)
{
    if (el_product_fits(shape.channels, shape.height, shape.width)) return EL_OK;
    return el_fail(err, EL_INVALID, "%s of %zux%zux%zu must hold between 1 and %d values", what,
                   shape.channels, shape.height, shape.width, EL_TENSOR_LIMIT);
}

static el_status slide(el_window window, el_shape in, size_t channels, el_shape *out, el_error *err)
{
    if (!el_product_fits(window.size, window.size, 1) || !el_product_fits(window.stride, 1, 1))
        return el_fail(err, EL_INVALID, "a window of size %zu and stride %zu is out of range",
                       window.size, window.stride);
    if (window.padding >= window.size)
        return el_fail(err, EL_INVALID, "a padding of %zu must be less than the window's size, %zu",
                       window.padding, window.size);
    size_t height = in.height + 2 * window.padding;
    size_t width = in.width + 2 * window.padding;
    if (height < window.size || width < window.size)
        return el_fail(err, EL_INVALID,
                       "its %zux%zu window does not fit its input of %zux%zu pixels", window.size,
                       window.size, in.height, in.width);
    *out = (el_shape){channels, (height - window.size) / window.stride + 1,
                      (width - window.size) / window.stride + 1};
    return EL_OK;
}

static el_status join(const el_layer_spec *layer, const el_shape *inputs, el_shape *out,
                      el_error *err)
{
    bool adds = layer->junction == EL_ADD;
    el_shape first = *out = inputs[0];
    for (size_t i = 1; i < layer->input_count; i++) {
        el_shape in = inputs[i];
        if (in.height != first.height || in.width != first.width ||
            (adds && in.channels != first.channels))
            return el_fail(err, EL_INVALID,
                           "its inputs must have the same %s, but the first is %zux%zux%zu and "
                           "number %zu is %zux%zux%zu",
                           adds ? "shape" : "height and width", first.channels, first.height,
                           first.width, i + 1, in.channels, in.height, in.width);
        if (!adds) out->channels += in.channels;
    }
    return EL_OK;
}

static el_status infer_op_shape(const el_layer_spec *layer, el_shape in, el_shape *out,
                                el_error *err)
{
    switch (layer->kind) {
    case EL_OP_CONVOLUTION:
        if (layer->groups == 0 || in.channels % layer->groups != 0 ||
            layer->channels % layer->groups != 0)
            return el_fail(
                err, EL_INVALID,
                "its %zu groups must divide both its input's %zu channels and its own %zu",
                layer->groups, in.channels, layer->channels);
        return slide(layer->window, in, layer->channels, out, err);
    case EL_OP_MAX_POOL:
    case EL_OP_AVERAGE_POOL: return slide(layer->window, in, in.channels, out, err);
    case EL_OP_GLOBAL_POOL: *out = (el_shape){in.channels, 1, 1}; return EL_OK;
    case EL_OP_RELU:
    case EL_OP_DROPOUT:
    case EL_OP_BATCH_NORM: *out = in; return EL_OK;
    case EL_OP_FLATTEN: *out = (el_shape){el_shape_count(in), 1, 1}; return EL_OK;
    case EL_OP_LINEAR:
        if (!el_shape_is_flat(in))
            return el_fail(err, EL_INVALID, "its input of %zux%zux%zu must be flattened first",
                           in.channels, in.height, in.width);
        *out = (el_shape){layer->channels, 1, 1};
        return EL_OK;
    case EL_OP_UNFLATTEN: break;
    }
    return el_fail(err, EL_INVALID, "only the graph's input can be of this kind");
}

el_status el_shape_infer(const el_layer_spec *layer, const el_shape *inputs, el_shape *out,
                         el_error *err)
{
    bool joins = layer->junction != EL_NO_JUNCTION;
    if (joins ? layer->input_count < 2 : layer->input_count != 1)
        return el_fail(err, EL_INVALID, "it takes %s, not %zu",
                       joins ? "two inputs or more" : "one input", layer->input_count);
    EL_TRY(joins ? join(layer, inputs, out, err) : infer_op_shape(layer, inputs[0], out, err));
    return el_shape_check(*out, "its output", err);
}
