/* Where a sliding window lies, along one axis. */
#ifndef EL_BACKEND_WINDOW_H
#define EL_BACKEND_WINDOW_H

#include "common/base/machine.h"

/* Sizes of outputs round down. The padding is less than the size. */
typedef struct {
    size_t size, stride, padding;
} el_window;

/* From `start` up to, but without, `end`. */
typedef struct {
    size_t start, end;
} el_span;

/* The inputs, of `extent`, under the window of one output. */
EL_DEVICE_FUNCTION el_span el_window_inputs(el_window window, size_t output, size_t extent)
{
    size_t start = output * window.stride;
    size_t end = start + window.size - window.padding;
    el_span span = {start > window.padding ? start - window.padding : 0,
                    end < extent ? end : extent};
    return span;
}

/* The window's cells, from the first that lies on an input for some output to the last that does.
 */
EL_DEVICE_FUNCTION el_span el_window_live_cells(el_window window, size_t inputs, size_t outputs)
{
    size_t travel = (outputs - 1) * window.stride;
    size_t end = inputs + window.padding;
    el_span span = {window.padding > travel ? window.padding - travel : 0,
                    end < window.size ? end : window.size};
    return span;
}

/* The outputs, of `extent`, whose windows cover one input. */
EL_DEVICE_FUNCTION el_span el_window_outputs(el_window window, size_t input, size_t extent)
{
    size_t padded = input + window.padding;
    size_t end = padded / window.stride + 1;
    el_span span = {padded < window.size ? 0 : (padded - window.size) / window.stride + 1,
                    end < extent ? end : extent};
    return span;
}

#endif
