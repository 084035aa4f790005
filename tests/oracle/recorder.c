/* elastic-train, which also writes what its ReLUs gave and its max pools were given in training to
 * the file that RECORDING names. ties.py reads that. It must run with --threads 1.
 *
 * A record is five uint32 (kind, samples, channels, height, width), and then floats in that order.
 * Each micro-batch gives one of its images, and then one for each such layer, as they run. */
#include <stdio.h>
#include <stdlib.h>

#include "trainer/app/trainer.h"
#include "trainer/model/executor.h"

typedef enum { IMAGES, RELU, MAX_POOL } record_kind;

/* What the executor takes for an el_op. */
typedef struct {
    el_op *real;
    el_op_spec spec;
    el_lane *lane;
    uint64_t recorded_pass; /* with model.recompute, a layer runs twice in one pass */
} watched_op;

/* The wrapped functions have no argument to carry this in. */
static struct {
    FILE *file;
    el_backend *backend;
    const el_backend_ops *real;
    el_backend_ops watching;
    uint64_t pass;
    bool training;
} recorder;

static void write_record(record_kind kind, size_t samples, el_shape shape, const float *values)
{
    const uint32_t header[] = {kind, (uint32_t)samples, (uint32_t)shape.channels,
                               (uint32_t)shape.height, (uint32_t)shape.width};
    size_t count = samples * el_shape_count(shape);
    EL_ASSERT(fwrite(header, sizeof header, 1, recorder.file) == 1);
    EL_ASSERT(fwrite(values, sizeof *values, count, recorder.file) == count);
}

/* The order of activations is the back end's own, so it has to flatten them itself. */
static el_status record(const watched_op *op, const float *input, el_error *err)
{
    const el_backend_ops *real = recorder.real;
    size_t each = el_shape_count(op->spec.input);
    size_t count = op->spec.batch * each;
    el_op_spec spec = {.kind = EL_OP_FLATTEN,
                       .batch = op->spec.batch,
                       .input = op->spec.input,
                       .output = {each, 1, 1}};
    float *host = calloc(count, sizeof *host);
    if (!host) return el_fail_nomem(err, "recording activations");
    el_op *flatten = NULL;
    el_op_values values = {.input = input, .weights_version = 1};
    el_status status = el_backend_allocate_floats(recorder.backend, count, &values.output, err);
    if (status == EL_OK) status = real->op_create(op->lane, &spec, &flatten, err);
    if (status == EL_OK) status = real->forward(flatten, &values, err);
    if (status == EL_OK)
        status = real->download(op->lane, host, values.output, count * sizeof *host, err);
    if (status == EL_OK)
        write_record(op->spec.kind == EL_OP_MAX_POOL ? MAX_POOL : RELU, spec.batch, spec.input,
                     host);
    real->op_destroy(flatten);
    real->release(recorder.backend, values.output);
    free(host);
    return status;
}

static el_status op_create(el_lane *lane, const el_op_spec *spec, el_op **out, el_error *err)
{
    el_op *real;
    EL_TRY(recorder.real->op_create(lane, spec, &real, err));
    watched_op *op = malloc(sizeof *op);
    EL_ASSERT(op);
    *op = (watched_op){.real = real, .spec = *spec, .lane = lane};
    *out = (el_op *)op;
    return EL_OK;
}

static void op_destroy(el_op *op)
{
    if (op) recorder.real->op_destroy(((watched_op *)op)->real);
    free(op);
}

static const char *op_kernels(const el_op *op)
{
    return recorder.real->op_kernels(((const watched_op *)op)->real);
}

/* A GPU may get bytes, and make the floats itself. */
static el_status feed(el_lane *lane, float *to, const el_images *images, el_error *err)
{
    EL_TRY(recorder.real->feed(lane, to, images, err));
    if (!recorder.training) return EL_OK;
    size_t count = images->batch * el_shape_count(images->shape);
    float *host = calloc(count, sizeof *host);
    if (!host) return el_fail_nomem(err, "recording images");
    el_status status = recorder.real->download(lane, host, to, count * sizeof *host, err);
    if (status == EL_OK) write_record(IMAGES, images->batch, images->shape, host);
    free(host);
    return status;
}

static el_status forward(el_op *handle, const el_op_values *values, el_error *err)
{
    watched_op *op = (watched_op *)handle;
    bool pools = op->spec.kind == EL_OP_MAX_POOL;
    bool chooses = pools || op->spec.kind == EL_OP_RELU || op->spec.rectifies;
    EL_TRY(recorder.real->forward(op->real, values, err));
    if (!chooses || !recorder.training || op->recorded_pass == recorder.pass) return EL_OK;
    op->recorded_pass = recorder.pass;
    return record(op, pools ? values->input : values->output, err);
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    return recorder.real->backward(((watched_op *)op)->real, values, gradients, err);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(el_model_create) __real_el_model_create, __wrap_el_model_create;
__typeof__(el_executor_train) __real_el_executor_train, __wrap_el_executor_train;

el_status __wrap_el_model_create(const el_graph *graph, el_backend *backend, uint64_t seed,
                                 el_model **out, el_error *err)
{
    EL_ASSERT(!recorder.backend);
    recorder.backend = backend;
    recorder.real = backend->ops;
    recorder.watching = *backend->ops;
    recorder.watching.op_create = op_create;
    recorder.watching.op_destroy = op_destroy;
    recorder.watching.op_kernels = op_kernels;
    recorder.watching.feed = feed;
    recorder.watching.forward = forward;
    recorder.watching.backward = backward;
    backend->ops = &recorder.watching;
    backend->recorder = NULL; /* or a replay would pass these by */
    return __real_el_model_create(graph, backend, seed, out, err);
}

el_status __wrap_el_executor_train(el_executor *executor, const el_image_batch *batch,
                                   const el_yield_sink *sink, el_error *err)
{
    recorder.pass++;
    recorder.training = true;
    el_status status = __real_el_executor_train(executor, batch, sink, err);
    recorder.training = false;
    return status;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

int main(int argc, char **argv)
{
    const char *path = getenv("RECORDING");
    recorder.file = path ? fopen(path, "wb") : NULL;
    EL_ASSERT(recorder.file);
    int code = el_trainer_main(argc, argv);
    EL_ASSERT(fclose(recorder.file) == 0);
    return code;
}
