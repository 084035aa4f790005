#include "trainer/backend/cpu/cpu.h"

#include <string.h>
#include <sys/auxv.h>

#include "common/base/machine.h"
#include "common/base/text.h"
#include "trainer/backend/cpu/ops.h"
#include "trainer/backend/cpu/packing.h"
#include "trainer/backend/cpu/product.h"
#include "trainer/backend/cpu/tiles.h"

typedef struct {
    el_backend base;
    dnnl_engine_t engine;
    el_packed_cache cache;
    bool bf16;
} cpu_backend;

static void cpu_destroy(el_backend *backend)
{
    cpu_backend *cpu = (cpu_backend *)backend;
    if (!cpu) return;
    dnnl_engine_destroy(cpu->engine);
    free(cpu);
}

static el_status cpu_allocate(el_backend *backend, size_t bytes, void **out, el_error *err)
{
    (void)backend;
    void *memory = el_allocate_aligned(bytes);
    if (!memory) return el_fail(err, EL_NOMEM, "out of memory while allocating %zu bytes", bytes);
    *out = memory;
    return EL_OK;
}

static void cpu_release(el_backend *backend, void *memory)
{
    (void)backend;
    free(memory);
}

static el_status cpu_lane_create(el_backend *backend, size_t batch_bytes, el_lane **out,
                                 el_error *err)
{
    (void)batch_bytes;
    cpu_backend *cpu = (cpu_backend *)backend;
    return el_cpu_lane_create(cpu->engine, &cpu->cache, cpu->bf16, out, err);
}

static el_status cpu_wait(el_lane *lane, el_error *err)
{
    (void)lane, (void)err;
    return EL_OK;
}

static el_status cpu_copy(el_lane *lane, void *to, const void *from, size_t bytes, el_error *err)
{
    (void)lane, (void)err;
    memcpy(to, from, bytes);
    return EL_OK;
}

/* The loaders' threads have the time to write floats. */
static el_status cpu_feed(el_lane *lane, float *to, const el_images *images, el_error *err)
{
    EL_ASSERT(!images->scale);
    size_t count = images->batch * el_shape_count(images->shape);
    return cpu_copy(lane, to, images->values, count * sizeof *to, err);
}

static el_status cpu_convert(el_lane *lane, float *to, const float *from, size_t count,
                             bool to_floats, el_error *err)
{
    (void)to_floats;
    return cpu_copy(lane, to, from, count * sizeof *to, err);
}

/* oneDNN's bf16 kernels do not skip the padding. */
static bool suits_bf16(const el_op_spec *spec)
{
    size_t cells = spec->window.size * spec->window.size;
    return 2 * el_cpu_patch_values(spec) > cells * spec->input.channels;
}

/* The choice changes the bits, so it goes by the shapes alone, never by a timing. */
static const el_cpu_op_class *class_of_convolution(const el_op_spec *spec, bool bf16)
{
    if (spec->groups > 1) return &el_cpu_direct;
    /* oneDNN's weight gradient overruns its scratch memory if these channels fill no vector
     * (uxlfoundation/oneDNN#6035). */
    if (spec->window.size == 1 && spec->window.stride > 1 && spec->input.channels < 16)
        return &el_cpu_patches;
    if (bf16 && suits_bf16(spec)) return &el_cpu_direct_bf16;
    if (spec->window.size == 1 && spec->window.stride == 1) return &el_cpu_linear;
    /* With an image's few channels, copying the patches would cost as much as multiplying them. */
    if (spec->input.channels <= 3) return &el_cpu_direct;
    return el_cpu_winograd_pays(spec) ? &el_cpu_winograd : &el_cpu_patches;
}

size_t el_cpu_packed_bytes(const el_op_spec *spec)
{
    if (spec->kind != EL_OP_CONVOLUTION) return 0;
    const el_cpu_op_class *class = class_of_convolution(spec, false);
    size_t side = spec->window.size;
    size_t in = spec->input.channels / spec->groups;
    size_t filter = side > 1 ? el_cpu_patch_values(spec) : 0;
    if (class == &el_cpu_winograd) filter = el_tile_points(spec) * in;
    if (class == &el_cpu_direct) filter = (spec->needs_input_gradient ? 2 : 1) * side * side * in;
    return spec->output.channels * filter * sizeof(float);
}

static const el_cpu_op_class *class_of(const el_op_spec *spec, bool bf16)
{
    switch (spec->kind) {
    case EL_OP_UNFLATTEN:
    case EL_OP_FLATTEN: return &el_cpu_transpose;
    case EL_OP_CONVOLUTION: return class_of_convolution(spec, bf16);
    case EL_OP_MAX_POOL: return &el_cpu_max_pool;
    case EL_OP_AVERAGE_POOL:
    case EL_OP_GLOBAL_POOL: return &el_cpu_average_pool;
    case EL_OP_DROPOUT: return &el_cpu_dropout;
    case EL_OP_RELU: return &el_cpu_relu;
    case EL_OP_LINEAR: return &el_cpu_linear;
    case EL_OP_BATCH_NORM: return &el_cpu_batch_norm;
    }
    el_panic(__FILE__, __LINE__, "a known kind of operation");
}

static void cpu_op_destroy(el_op *op)
{
    if (op && op->class->deinit) op->class->deinit(op);
    free(op);
}

static el_status cpu_op_create(el_lane *lane, const el_op_spec *spec, el_op **out, el_error *err)
{
    el_op *op = malloc(sizeof *op);
    if (!op) return el_fail_nomem(err, "creating an operation");
    *op = (el_op){.class = class_of(spec, lane->bf16), .spec = *spec, .lane = lane};
    el_copy(op->kernels, sizeof op->kernels, op->class->kernels);

    el_cpu_modes saved = el_cpu_enter();
    el_status status = el_product_warm_up(err);
    if (status == EL_OK && op->class->init) status = op->class->init(op, err);
    el_cpu_leave(saved);
    if (status != EL_OK) {
        cpu_op_destroy(op);
        return status;
    }
    *out = op;
    return EL_OK;
}

static const char *cpu_op_kernels(const el_op *op)
{
    return op->kernels;
}

static el_status cpu_forward(el_op *op, const el_op_values *values, el_error *err)
{
    el_cpu_modes saved = el_cpu_enter();
    el_status status = op->class->forward(op, values, err);
    el_cpu_leave(saved);
    return status;
}

static el_status cpu_backward(el_op *op, const el_op_values *values,
                              const el_op_gradients *gradients, el_error *err)
{
    el_cpu_modes saved = el_cpu_enter();
    el_status status = op->class->backward(op, values, gradients, err);
    el_cpu_leave(saved);
    return status;
}

static el_status cpu_loss(el_lane *lane, const el_loss *loss, el_error *err)
{
    (void)lane, (void)err;
    el_cpu_modes saved = el_cpu_enter();
    el_cpu_loss(loss);
    el_cpu_leave(saved);
    return EL_OK;
}

static const el_backend_ops cpu_ops = {
    .destroy = cpu_destroy,
    .allocate = cpu_allocate,
    .release = cpu_release,
    .allocate_host = cpu_allocate,
    .release_host = cpu_release,
    .lane_create = cpu_lane_create,
    .lane_destroy = el_cpu_lane_destroy,
    .wait = cpu_wait,
    .feed = cpu_feed,
    .upload = cpu_copy,
    .download = cpu_copy,
    .copy = cpu_copy,
    .op_create = cpu_op_create,
    .op_destroy = cpu_op_destroy,
    .op_kernels = cpu_op_kernels,
    .forward = cpu_forward,
    .backward = cpu_backward,
    .add = el_cpu_add,
    .copy_channels = el_cpu_copy_channels,
    .convert = cpu_convert,
    .loss = cpu_loss,
    .update = el_cpu_update,
    .sum_squares = el_cpu_sum_squares,
};

/* On another architecture oneDNN's answers about instruction sets are x86's values, and mean
 * nothing. */
#ifdef __x86_64__
bool el_cpu_has_bf16(void)
{
    /* An instruction set's bits include those of the sets that it extends. */
    const unsigned wanted = dnnl_cpu_isa_avx512_core_bf16;
    return (dnnl_get_effective_cpu_isa() & wanted) == wanted;
}

static void append_instruction_set(char out[EL_NUMERICS_BYTES])
{
    static const char prefix[] = "cpu_isa_";
    const char *isa = dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa());
    el_append(out, EL_NUMERICS_BYTES, "%s",
              el_starts_with(isa, prefix) ? isa + strlen(prefix) : isa);
}
#else
bool el_cpu_has_bf16(void)
{
    return false;
}

/* The kernel's list of the processor's features decides which code oneDNN runs. */
static void append_instruction_set(char out[EL_NUMERICS_BYTES])
{
    const char *platform = (const char *)getauxval(AT_PLATFORM);
    el_append(out, EL_NUMERICS_BYTES, "%s with the features %lx",
              platform ? platform : "a processor", getauxval(AT_HWCAP));
}
#endif

static void describe_numerics(char out[EL_NUMERICS_BYTES])
{
    const dnnl_version_t *version = dnnl_version();
    el_format(out, EL_NUMERICS_BYTES, "oneDNN %d.%d.%d, ", version->major, version->minor,
              version->patch);
    append_instruction_set(out);
}

/* el_cpu_enter keeps oneDNN to one thread, which works only for OpenMP. */
static el_status check_runtime(unsigned runtime, el_error *err)
{
    if (runtime == DNNL_RUNTIME_OMP || runtime == DNNL_RUNTIME_SEQ) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "this oneDNN runs its own threads, as with TBB or SYCL, so the result would "
                   "depend on the number of cores; install one that is built for OpenMP");
}

el_status el_cpu_create(el_precision precision, el_backend **out, el_error *err)
{
    const char *doing = "opening the CPU back end";
    EL_TRY(check_runtime(dnnl_version()->cpu_runtime, err));
    cpu_backend *cpu = calloc(1, sizeof *cpu);
    if (!cpu) return el_fail_nomem(err, doing);
    el_status status = el_cpu_check(dnnl_engine_create(&cpu->engine, dnnl_cpu, 0), doing, err);
    if (status != EL_OK) {
        free(cpu);
        return status;
    }
    cpu->cache = (el_packed_cache){.lock = PTHREAD_MUTEX_INITIALIZER};
    cpu->bf16 = precision == EL_BF16 && el_cpu_has_bf16();
    cpu->base.ops = &cpu_ops;
    cpu->base.traits = el_traits_of(EL_HOST_MEMORY, precision);
    cpu->base.memory = EL_HOST_MEMORY;
    cpu->base.busy_lanes = SIZE_MAX;
    describe_numerics(cpu->base.numerics);
    *out = &cpu->base;
    return EL_OK;
}
