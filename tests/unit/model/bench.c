#include "bench.h"

#include <math.h>

#include "reference.h"
#include "support.h"

int open_bench(void **state)
{
    el_error err;
    bench *b = zeros(1, sizeof *b);
    b->subject = *state;
    b->backend = b->subject->backend;
    b->ops = b->backend->ops;
    *state = b;
    return b->ops->lane_create(b->backend, 0, &b->lane, &err) == EL_OK ? 0 : -1;
}

int close_bench(void **state)
{
    bench *b = *state;
    b->ops->lane_destroy(b->lane);
    for (size_t i = 0; i < b->device_count; i++)
        b->ops->release(b->backend, b->device[i]);
    for (size_t i = 0; i < b->host_count; i++)
        free(b->host[i]);
    free(b);
    return 0;
}

void *keep(bench *b, void *memory)
{
    EL_ASSERT(b->host_count < EL_COUNT(b->host));
    return b->host[b->host_count++] = memory;
}

void *put_bytes(bench *b, const void *host, size_t bytes)
{
    el_error err;
    void *memory;
    EL_ASSERT(b->device_count < EL_COUNT(b->device));
    assert_ok(b->ops->allocate(b->backend, bytes, &memory, &err));
    b->device[b->device_count++] = memory;
    assert_ok(b->ops->upload(b->lane, memory, host, bytes, &err));
    return memory;
}

float *put(bench *b, const double *values, size_t count)
{
    float *floats = keep(b, zeros(count, sizeof *floats));
    for (size_t i = 0; i < count; i++)
        floats[i] = values ? (float)values[i] : NAN;
    return put_bytes(b, floats, count * sizeof *floats);
}

float *get(bench *b, const float *memory, size_t count)
{
    el_error err;
    float *floats = keep(b, zeros(count, sizeof *floats));
    assert_ok(b->ops->download(b->lane, floats, memory, count * sizeof *floats, &err));
    return floats;
}

static float *convert(bench *b, el_op_kind kind, const float *input, size_t batch, el_shape shape)
{
    el_error err;
    el_shape flat = {el_shape_count(shape), 1, 1};
    el_op_spec spec = {.kind = kind,
                       .batch = batch,
                       .input = kind == EL_OP_FLATTEN ? shape : flat,
                       .output = kind == EL_OP_FLATTEN ? flat : shape};
    el_op_values values = {
        .input = input, .output = put(b, NULL, batch * flat.channels), .weights_version = 1};
    el_op *op;
    assert_ok(b->ops->op_create(b->lane, &spec, &op, &err));
    assert_ok(b->ops->forward(op, &values, &err));
    assert_ok(b->ops->wait(b->lane, &err));
    b->ops->op_destroy(op);
    return values.output;
}

float *put_images(bench *b, const double *values, size_t batch, el_shape shape)
{
    return convert(b, EL_OP_UNFLATTEN, put(b, values, batch * el_shape_count(shape)), batch, shape);
}

float *get_images(bench *b, const float *memory, size_t batch, el_shape shape)
{
    el_error err;
    size_t count = batch * el_shape_count(shape);
    float *floats = put(b, NULL, count);
    const float *flat = convert(b, EL_OP_FLATTEN, memory, batch, shape);
    assert_ok(b->ops->convert(b->lane, floats, flat, count, true, &err));
    return get(b, floats, count);
}

static bool is_bf16(const bench *b)
{
    return b->backend->traits.activation_bytes < sizeof(float);
}

double *random_activations(bench *b, uint64_t key, size_t count)
{
    double *values = keep(b, random_values(key, count));
    for (size_t i = 0; is_bf16(b) && i < count; i++)
        values[i] = round(256 * values[i]) / 256;
    return values;
}

double with_rounding(const bench *b, double tolerance)
{
    return tolerance + (is_bf16(b) ? 0x1p-8 : 0);
}
