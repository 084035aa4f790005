/* Each rule of the cuBLAS double bites, and its products equal ones worked out by hand. */
#include "children.h"

#include <cublas_v2.h>
#include <stdlib.h>

enum { WORKSPACE_FLOATS = 8192 };
static const float one = 1, zero = 0;

static cublasHandle_t new_handle(cudaStream_t stream, float *workspace)
{
    cublasHandle_t handle;
    must(cublasCreate(&handle));
    if (!mistake("no stream")) must(cublasSetStream(handle, stream));
    if (!mistake("no workspace"))
        must(cublasSetWorkspace(handle, workspace + mistake("misaligned workspace"),
                                mistake("short workspace") ? 256
                                                           : WORKSPACE_FLOATS * sizeof(float)));
    if (mistake("stream set after the workspace")) must(cublasSetStream(handle, stream));
    must(cublasSetAtomicsMode(handle, mistake("atomics") ? CUBLAS_ATOMICS_ALLOWED
                                                         : CUBLAS_ATOMICS_NOT_ALLOWED));
    if (mistake("destroyed handle")) must(cublasDestroy(handle));
    return handle;
}

static cublasStatus_t multiply(cublasHandle_t handle, cublasOperation_t how, int m, int n, int k,
                               const float *a, int a_step, const float *b, int b_step, float *c,
                               int c_step, cublasComputeType_t sums)
{
    return cublasGemmEx(handle, how, how, m, n, k, &one, a, CUDA_R_32F, a_step, b, CUDA_R_32F,
                        b_step, &zero, c, CUDA_R_32F, c_step, sums, CUBLAS_GEMM_DEFAULT);
}

/* [1 2 3; 4 5 6] times [1 0; 0 1; 2 2] is [7 8; 16 17]. */
static void products(void)
{
    cudaStream_t stream = new_stream();
    float *workspace = new_floats(WORKSPACE_FLOATS);
    cublasHandle_t handle = new_handle(stream, workspace);
    float *a = upload(stream, FLOATS(1, 4, 2, 5, 3, 6));
    float *b = upload(stream, FLOATS(1, 0, 2, 0, 1, 2));
    float *c = mistake("result over an operand") ? a : new_floats(4);
    must(cudaMemsetAsync(workspace, 0, sizeof(float), stream));
    must(multiply(handle, CUBLAS_OP_N, 2, 2, 3, a, 2 + mistake("long leading dimension"), b,
                  3 - mistake("short leading dimension"), c, 2, CUBLAS_COMPUTE_32F));
    expect(holds(stream, c, FLOATS(7, 16, 8, 17)));
    if (mistake("data kept in the workspace")) expect(holds(stream, workspace, FLOATS(0)));

    float *a_transposed = upload(stream, FLOATS(1, 2, 3, 99, 4, 5, 6));
    float *b_transposed = upload(stream, FLOATS(1, 0, 0, 1, 2, 2));
    c = upload(stream, FLOATS(1, 2, 99, 3, 4));
    must(multiply(handle, CUBLAS_OP_T, 2, 2, 3, a_transposed, 4, b_transposed, 2, c, 3,
                  CUBLAS_COMPUTE_32F));
    expect(holds(stream, c, FLOATS(7, 16, 99, 8, 17)));
}

static void precision(void)
{
    cudaStream_t stream = new_stream();
    cublasHandle_t handle = new_handle(stream, new_floats(WORKSPACE_FLOATS));
    float *a = upload(stream, FLOATS(1 + 0x1p-10F + 0x1p-12F, 1, 2, 3, 4));
    float *b = upload(stream, FLOATS(1, 1, -2, 3, -1.5F));
    float *c = new_floats(1);
    must(multiply(handle, CUBLAS_OP_N, 1, 1, 5, a, 1, b, 5, c, 1, CUBLAS_COMPUTE_32F_FAST_TF32));
    expect(holds(stream, c, FLOATS(1 + 0x1p-10F)));
    if (mistake("half precision")) must(cublasSetMathMode(handle, CUBLAS_TENSOR_OP_MATH));
    must(multiply(handle, CUBLAS_OP_N, 1, 1, 5, a, 1, b, 5, c, 1,
                  mistake("TF32 left on") ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F));
    expect(holds(stream, c, FLOATS(1 + 0x1p-10F + 0x1p-12F)));
}

/* [1 2] times [3; 1 + 1/128], which bf16 cannot hold. */
static void bf16_product(void)
{
    cudaStream_t stream = new_stream();
    cublasHandle_t handle = new_handle(stream, new_floats(WORKSPACE_FLOATS));
    float *a = upload(stream, FLOATS(bf16_pair(1, 2)));
    float *b = upload(stream, FLOATS(bf16_pair(3, 1 + 0x1p-7F)));
    float *c = upload(stream, FLOATS(0));
    if (mistake("bf16 on an old GPU")) must(setenv("CUDA_DOUBLE_CAPABILITY", "75", 1));
    if (!mistake("parts added in bf16"))
        must(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    must(cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 2, &one, a, CUDA_R_16BF, 1, b,
                      CUDA_R_16BF, 2, &zero, c, CUDA_R_16BF, 1, CUBLAS_COMPUTE_32F,
                      CUBLAS_GEMM_DEFAULT));
    expect(holds(stream, c, FLOATS(bf16_pair(5, 0))));
    must(cublasGemmEx(
        handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 2, &one, a, CUDA_R_16BF, 1, b,
        mistake("operands of two types") ? CUDA_R_32F : CUDA_R_16BF, 2, &zero, c, CUDA_R_32F, 1,
        mistake("sums in half") ? CUBLAS_COMPUTE_16F : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    expect(holds(stream, c, FLOATS(5 + 0x1p-6F)));
}

int main(void)
{
    static const rule_case cases[] = {
        {"no stream", products, "default-stream"},
        {"no workspace", products, "workspace"},
        {"short workspace", products, "workspace"},
        {"misaligned workspace", products, "alignment"},
        {"stream set after the workspace", products, "workspace"},
        {"atomics", products, "determinism"},
        {"destroyed handle", products, "handle"},
        {"result over an operand", products, "overlap"},
        {"long leading dimension", products, "bounds"},
        {"short leading dimension", products, "shape"},
        {"parts added in bf16", bf16_product, "math-type"},
        {"data kept in the workspace", products, WRONG_ANSWER},
        {"TF32 left on", precision, WRONG_ANSWER},
        {"half precision", precision, "math-type"},
        {"bf16 on an old GPU", bf16_product, "data-type"},
        {"operands of two types", bf16_product, "data-type"},
        {"sums in half", bf16_product, "math-type"},
    };
    return run_rule_cases(cases, sizeof cases / sizeof *cases);
}
