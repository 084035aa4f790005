/* cuBLAS: its handle, and the product of column-major matrices. */
#include <cublas_v2.h>
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"
#include "parts.h"

/* With less, cuBLAS may fail for want of memory. */
enum { MIN_WORKSPACE_BYTES = 16 << 10, WORKSPACE_ALIGNMENT = 256 };

struct cublasContext {
    cudaStream_t stream;
    void *workspace;
    size_t workspace_bytes;
    bool sums_in_floats;
};

/* `rows` and `columns` are those after the transposition. */
typedef struct {
    const char *call;
    const void *values;
    size_t rows, columns, leading;
    bool transposed, bf16;
} operand;

typedef struct {
    const char *call;
    struct cublasContext settings;
    operand a, b, c;
    bool tf32;
} product;

static cublasStatus_t finish(cudaError_t status)
{
    double_leave();
    if (status == cudaSuccess) return CUBLAS_STATUS_SUCCESS;
    return status == cudaErrorUnknown ? CUBLAS_STATUS_INTERNAL_ERROR
                                      : CUBLAS_STATUS_EXECUTION_FAILED;
}

static cudaError_t start(const char *call, cublasHandle_t handle, cudaStream_t stream)
{
    cudaError_t status = double_start(call, stream);
    double_handle_check(call, handle, DOUBLE_CUBLAS);
    return status;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle)
{
    static const char call[] = "cublasCreate";
    cudaError_t status = double_start(call, NULL);
    double_check_may_block(call);
    if (status == cudaSuccess) *handle = double_handle_create(call, DOUBLE_CUBLAS, sizeof **handle);
    double_leave();
    return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    static const char call[] = "cublasDestroy";
    cudaError_t status = double_start(call, NULL);
    double_await_collectives(call);
    double_handle_destroy(call, handle, DOUBLE_CUBLAS);
    return finish(status);
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId)
{
    static const char call[] = "cublasSetStream";
    cudaError_t status = start(call, handle, streamId);
    double_check_stream(call, streamId);
    if (status == cudaSuccess)
        *handle =
            (struct cublasContext){.stream = streamId, .sums_in_floats = handle->sums_in_floats};
    return finish(status);
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace,
                                  size_t workspaceSizeInBytes)
{
    static const char call[] = "cublasSetWorkspace";
    cudaError_t status = start(call, handle, NULL);
    if (status != cudaSuccess) return finish(status);
    (void)double_resolve_items(call, workspace, workspaceSizeInBytes, 1, WORKSPACE_ALIGNMENT);
    handle->workspace = workspace;
    handle->workspace_bytes = workspaceSizeInBytes;
    return finish(cudaSuccess);
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode)
{
    cudaError_t status = start(__func__, handle, NULL);
    unsigned math = mode & ~(unsigned)CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    if (math != CUBLAS_DEFAULT_MATH)
        double_violation("math-type", "%s: mode %u overrides a product's own", __func__, math);
    if (status == cudaSuccess) handle->sums_in_floats = math != (unsigned)mode;
    return finish(status);
}

cublasStatus_t cublasSetAtomicsMode(cublasHandle_t handle, cublasAtomicsMode_t mode)
{
    cudaError_t status = start(__func__, handle, NULL);
    if (mode != CUBLAS_ATOMICS_NOT_ALLOWED)
        double_violation("determinism", "%s: atomics add in any order", __func__);
    return finish(status);
}

cublasStatus_t cublasGetProperty(libraryPropertyType type, int *value)
{
    static const int version[] = {[MAJOR_VERSION] = CUBLAS_VER_MAJOR,
                                  [MINOR_VERSION] = CUBLAS_VER_MINOR,
                                  [PATCH_LEVEL] = CUBLAS_VER_PATCH};
    cudaError_t status = double_start(__func__, NULL);
    if (type > PATCH_LEVEL) double_violation("argument", "%s: property %d", __func__, (int)type);
    if (status == cudaSuccess) *value = version[type];
    return finish(status);
}

const char *cublasGetStatusString(cublasStatus_t status)
{
    if (status == CUBLAS_STATUS_SUCCESS) return "success";
    if (status == CUBLAS_STATUS_NOT_INITIALIZED) return "the library was not initialized";
    if (status == CUBLAS_STATUS_EXECUTION_FAILED) return "the function failed to launch on the GPU";
    if (status == CUBLAS_STATUS_INTERNAL_ERROR) return "an internal operation failed";
    return "a status that the double never gives";
}

static operand describe(const char *call, const char *name, const void *values, bool bf16,
                        cublasOperation_t operation, int rows, int columns, int leading)
{
    if (operation != CUBLAS_OP_N && operation != CUBLAS_OP_T && operation != CUBLAS_OP_C)
        double_violation("argument", "%s: operation %d on %s", call, (int)operation, name);
    bool transposed = operation != CUBLAS_OP_N;
    if (rows < 0 || columns < 0 || leading < 1 || leading < (transposed ? columns : rows))
        double_violation("shape", "%s: %s is used as %d x %d%s, with the leading dimension %d",
                         call, name, rows, columns, transposed ? ", transposed" : "", leading);
    return (operand){call,       values, (size_t)rows, (size_t)columns, (size_t)leading,
                     transposed, bf16};
}

static size_t extent(const operand *m)
{
    if (m->rows == 0 || m->columns == 0) return 0;
    return m->transposed ? (m->rows - 1) * m->leading + m->columns
                         : (m->columns - 1) * m->leading + m->rows;
}

static size_t item_bytes(const operand *m)
{
    return m->bf16 ? sizeof(uint16_t) : sizeof(float);
}

static void *reach(const operand *m)
{
    return double_resolve_items(m->call, m->values, extent(m), item_bytes(m), item_bytes(m));
}

/* A copy, column after column without gaps. */
static float *pack(const operand *m, bool tf32)
{
    const void *values = reach(m);
    float *packed = double_allocate(m->rows * m->columns, sizeof *packed);
    for (size_t j = 0; j < m->columns; j++)
        for (size_t i = 0; i < m->rows; i++) {
            size_t place = m->transposed ? i * m->leading + j : j * m->leading + i;
            packed[j * m->rows + i] = m->bf16 ? double_from_bf16(((const uint16_t *)values)[place])
                                              : ((const float *)values)[place];
        }
    if (tf32) double_round_to_tf32(packed, m->rows * m->columns);
    return packed;
}

static void *reach_workspace(const product *p)
{
    return double_resolve(p->call, p->settings.workspace, p->settings.workspace_bytes);
}

static bool run_product(void *data)
{
    const product *p = data;
    memset(reach_workspace(p), 0xff, MIN_WORKSPACE_BYTES);
    size_t m = p->c.rows;
    size_t n = p->c.columns;
    size_t k = p->a.columns;
    float *a = pack(&p->a, p->tf32);
    float *b = pack(&p->b, p->tf32);
    float *sums = double_allocate(m * n, sizeof *sums);
    /* Column j of the product is A's columns, weighted by column j of B. */
    double_multiply_add(sums, (double_matrix){b, k, 1}, a, n, k, m);
    char *c = reach(&p->c);
    for (size_t j = 0; j < n; j++)
        double_transpose(sums + j * m, c + j * p->c.leading * item_bytes(&p->c), 1, m, 1, p->c.bf16,
                         true);
    free(sums);
    free(b);
    free(a);
    return true;
}

static void check_operand(const product *p, const operand *m)
{
    size_t bytes = extent(m) * item_bytes(m);
    (void)reach(m);
    double_check_apart(p->call, m->values, bytes, p->settings.workspace,
                       p->settings.workspace_bytes);
    if (m != &p->c)
        double_check_apart(p->call, m->values, bytes, p->c.values,
                           extent(&p->c) * item_bytes(&p->c));
}

static cudaError_t start_work(const char *call, cublasHandle_t handle)
{
    double_lock();
    double_handle_check(call, handle, DOUBLE_CUBLAS);
    cudaError_t status = double_start_work(call, handle->stream);
    double_leave();
    return status;
}

static cublasStatus_t queue_product(const product *p)
{
    if (p->settings.workspace_bytes < MIN_WORKSPACE_BYTES)
        double_violation("workspace", "%s: has %zu bytes since the stream was set, and needs %d",
                         p->call, p->settings.workspace_bytes, MIN_WORKSPACE_BYTES);
    if (extent(&p->c) == 0) return finish(cudaSuccess);
    (void)reach_workspace(p);
    check_operand(p, &p->a);
    check_operand(p, &p->b);
    check_operand(p, &p->c);
    double_enqueue_computing(p->settings.stream,
                             &(double_work){p->call, run_product, p, sizeof *p, false},
                             2 * p->c.rows * p->c.columns * p->a.columns);
    return finish(cudaSuccess);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *A, cudaDataType Atype, int lda, const void *B,
                            cudaDataType Btype, int ldb, const void *beta, void *C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t algo)
{
    cudaError_t status = start_work(__func__, handle);
    if (status != cudaSuccess) return finish(status);
    bool bf16 = Atype == CUDA_R_16BF;
    bool tf32 = computeType == CUBLAS_COMPUTE_32F_FAST_TF32;
    if ((!bf16 && Atype != CUDA_R_32F) || Btype != Atype || (Ctype != Atype && Ctype != CUDA_R_32F))
        double_violation("data-type", "%s: types %d and %d into %d", __func__, (int)Atype,
                         (int)Btype, (int)Ctype);
    if (bf16) double_check_bf16(__func__);
    if (computeType != CUBLAS_COMPUTE_32F && (!tf32 || bf16))
        double_violation("math-type", "%s: computes in type %d", __func__, (int)computeType);
    if (Ctype == CUDA_R_16BF && !handle->sums_in_floats)
        double_violation("math-type", "%s: may add the parts of a sum in bf16", __func__);
    if (algo != CUBLAS_GEMM_DEFAULT || *(const float *)alpha != 1 || *(const float *)beta != 0)
        double_violation("not-modelled", "%s: a chosen algorithm, or a scaled result", __func__);
    return queue_product(
        &(product){__func__, *handle, describe(__func__, "A", A, bf16, transa, m, k, lda),
                   describe(__func__, "B", B, bf16, transb, k, n, ldb),
                   describe(__func__, "C", C, Ctype == CUDA_R_16BF, CUBLAS_OP_N, m, n, ldc), tf32});
}
