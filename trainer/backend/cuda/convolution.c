/* Convolution on cuDNN.
 *
 * Each pass takes the first algorithm that supports its shape from a fixed list of deterministic
 * ones. Neither timing nor free memory enters the choice, so like GPUs choose alike. */
#include "common/base/text.h"
#include "trainer/backend/cuda/ops.h"

typedef enum { FORWARD, TO_INPUT, TO_WEIGHT, PASS_COUNT } pass;

typedef struct {
    int number; /* a value of the pass's own enum */
    const char *name;
} algorithm;

enum { CANDIDATES = 5 };

/* The direct ones come first, as transforms round more and need far more workspace. */
static const algorithm candidates[PASS_COUNT][CANDIDATES] = {
    [FORWARD] = {{CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, "precomputed GEMM"},
                 {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, "implicit GEMM"},
                 {CUDNN_CONVOLUTION_FWD_ALGO_GEMM, "GEMM"}},
    [TO_INPUT] = {{CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, "algorithm 1"},
                  {CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD, "Winograd"},
                  {CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT_TILING, "tiled FFT"},
                  {CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT, "FFT"},
                  {CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED, "unfused Winograd"}},
    [TO_WEIGHT] = {{CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, "algorithm 1"},
                   {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT_TILING, "tiled FFT"},
                   {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT, "FFT"},
                   {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED, "unfused Winograd"}},
};

static const char *const pass_names[PASS_COUNT] = {"forward", "input gradient", "weight gradient"};

typedef struct {
    cudnnTensorDescriptor_t input, output; /* in the filter's type */
    cudnnFilterDescriptor_t filter;
    cudnnConvolutionDescriptor_t window;
    int algorithms[PASS_COUNT];
    /* A pass is told of this much, however large the lane's scratch has grown since. */
    size_t workspace_bytes[PASS_COUNT];
} convolution;

static el_status describe(el_op *op, cudnnDataType_t type, el_error *err)
{
    const char *doing = "describing a convolution";
    convolution *self = op->state;
    int size = (int)op->spec.window.size;
    int padding = (int)op->spec.window.padding;
    int stride = (int)op->spec.window.stride;
    EL_TRY(el_dnn_describe_tensor(&self->input, type, op->spec.batch, op->spec.input, err));
    EL_TRY(el_dnn_describe_tensor(&self->output, type, op->spec.batch, op->spec.output, err));
    EL_DNN_TRY(cudnnCreateFilterDescriptor(&self->filter), doing);
    EL_DNN_TRY(cudnnSetFilter4dDescriptor(
                   self->filter, type, el_dnn_format_of(type), (int)op->spec.output.channels,
                   (int)(op->spec.input.channels / op->spec.groups), size, size),
               doing);
    EL_DNN_TRY(cudnnCreateConvolutionDescriptor(&self->window), doing);
    EL_DNN_TRY(cudnnSetConvolution2dDescriptor(self->window, padding, padding, stride, stride, 1, 1,
                                               CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
               doing);
    EL_DNN_TRY(cudnnSetConvolutionGroupCount(self->window, (int)op->spec.groups), doing);
    /* Left at its default, cuDNN would use TF32 unasked. */
    cudnnMathType_t math = op->lane->precision != EL_FP32 ? CUDNN_TENSOR_OP_MATH : CUDNN_FMA_MATH;
    return el_dnn_check(cudnnSetConvolutionMathType(self->window, math), doing, err);
}

static cudnnStatus_t size_workspace(el_op *op, pass which, int number)
{
    convolution *self = op->state;
    cudnnHandle_t dnn = op->lane->dnn;
    size_t *bytes = &self->workspace_bytes[which];
    if (which == FORWARD)
        return cudnnGetConvolutionForwardWorkspaceSize(dnn, self->input, self->filter, self->window,
                                                       self->output,
                                                       (cudnnConvolutionFwdAlgo_t)number, bytes);
    if (which == TO_INPUT)
        return cudnnGetConvolutionBackwardDataWorkspaceSize(
            dnn, self->filter, self->output, self->window, self->input,
            (cudnnConvolutionBwdDataAlgo_t)number, bytes);
    return cudnnGetConvolutionBackwardFilterWorkspaceSize(
        dnn, self->input, self->output, self->window, self->filter,
        (cudnnConvolutionBwdFilterAlgo_t)number, bytes);
}

/* The rest of the category says that the installation is broken, which must not pick an algorithm.
 */
static bool does_not_suit(cudnnStatus_t result)
{
    return CUDNN_STATUS_CATEGORY(result) == CUDNN_STATUS_NOT_SUPPORTED &&
           (result < CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER ||
            result > CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE ||
            result == CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH);
}

/* EL_INVALID only if no algorithm suits. */
static el_status choose(el_op *op, pass which, el_error *err)
{
    convolution *self = op->state;
    const algorithm *list = candidates[which];
    for (size_t i = 0; i < CANDIDATES && list[i].name; i++) {
        cudnnStatus_t result = size_workspace(op, which, list[i].number);
        el_status status = el_dnn_check(result, "choosing an algorithm", err);
        if (does_not_suit(result)) continue;
        EL_TRY(status);
        self->algorithms[which] = list[i].number;
        el_append(op->kernels, sizeof op->kernels, "; %s: %s", pass_names[which], list[i].name);
        return EL_OK;
    }
    el_error_prefix(err, "cuDNN has no deterministic algorithm for this convolution's %s pass",
                    pass_names[which]);
    return err->status = EL_INVALID;
}

static el_status plan(el_op *op, cudnnDataType_t type, el_error *err)
{
    el_copy(op->kernels, sizeof op->kernels, type == CUDNN_DATA_FLOAT ? "cuDNN" : "cuDNN in bf16");
    EL_TRY(describe(op, type, err));
    EL_TRY(choose(op, FORWARD, err));
    if (op->spec.needs_input_gradient) EL_TRY(choose(op, TO_INPUT, err));
    return op->spec.needs_weight_gradient ? choose(op, TO_WEIGHT, err) : EL_OK;
}

static void deinit(el_op *op)
{
    convolution *self = op->state;
    if (self->input) (void)cudnnDestroyTensorDescriptor(self->input);
    if (self->output) (void)cudnnDestroyTensorDescriptor(self->output);
    if (self->filter) (void)cudnnDestroyFilterDescriptor(self->filter);
    if (self->window) (void)cudnnDestroyConvolutionDescriptor(self->window);
    *self = (convolution){0};
}

static size_t largest_workspace(const convolution *self)
{
    const size_t *bytes = self->workspace_bytes;
    return EL_MAX(bytes[FORWARD], EL_MAX(bytes[TO_INPUT], bytes[TO_WEIGHT]));
}

static el_status init(el_op *op, el_error *err)
{
    if (op->lane->precision == EL_BF16) {
        el_status status = plan(op, CUDNN_DATA_BFLOAT16, err);
        if (status == EL_OK) return el_rounding_attach(op, largest_workspace(op->state), err);
        if (status != EL_INVALID) return status;
        /* cuDNN covers fewer shapes in bf16. TF32 rounds less, so it keeps the promise too. */
        deinit(op);
    }
    EL_TRY(plan(op, CUDNN_DATA_FLOAT, err));
    return el_cuda_lane_reserve(op->lane, largest_workspace(op->state), err);
}

static el_status forward(el_op *op, const el_op_values *values, el_error *err)
{
    const convolution *self = op->state;
    el_lane *lane = op->lane;
    const void *input;
    const void *weight;
    EL_TRY(el_rounding_operand(op, EL_OP_INPUT, values->input, &input, err));
    EL_TRY(el_rounding_weights(op, values, &weight, err));
    EL_DNN_TRY(
        cudnnConvolutionForward(lane->dnn, &el_one, self->input, input, self->filter, weight,
                                self->window, (cudnnConvolutionFwdAlgo_t)self->algorithms[FORWARD],
                                lane->scratch, self->workspace_bytes[FORWARD], &el_zero,
                                self->output, el_rounding_result(op, EL_OP_OUTPUT, values->output)),
        "convolving");
    EL_TRY(el_rounding_deliver(op, EL_OP_OUTPUT, values->output, err));
    if (!op->spec.has_bias) return EL_OK;
    return el_dnn_check(cudnnAddTensor(lane->dnn, &el_one, op->channels, values->bias, &el_one,
                                       op->output, values->output),
                        "adding a bias", err);
}

/* `gradient` is the output's, as cuDNN is to read it. */
static el_status to_weight(el_op *op, const el_op_values *values, const void *gradient, float *out,
                           el_error *err)
{
    const convolution *self = op->state;
    el_lane *lane = op->lane;
    const void *input;
    EL_TRY(el_rounding_operand(op, EL_OP_INPUT, values->input, &input, err));
    EL_DNN_TRY(cudnnConvolutionBackwardFilter(
                   lane->dnn, &el_one, self->input, input, self->output, gradient, self->window,
                   (cudnnConvolutionBwdFilterAlgo_t)self->algorithms[TO_WEIGHT], lane->scratch,
                   self->workspace_bytes[TO_WEIGHT], &el_zero, self->filter,
                   el_rounding_result(op, EL_OP_WEIGHT, out)),
               "convolving backwards");
    return el_rounding_deliver(op, EL_OP_WEIGHT, out, err);
}

static el_status to_input(el_op *op, const el_op_values *values, const void *gradient, float *out,
                          el_error *err)
{
    const convolution *self = op->state;
    el_lane *lane = op->lane;
    const void *weight;
    EL_TRY(el_rounding_weights(op, values, &weight, err));
    EL_DNN_TRY(cudnnConvolutionBackwardData(
                   lane->dnn, &el_one, self->filter, weight, self->output, gradient, self->window,
                   (cudnnConvolutionBwdDataAlgo_t)self->algorithms[TO_INPUT], lane->scratch,
                   self->workspace_bytes[TO_INPUT], &el_zero, self->input,
                   el_rounding_result(op, EL_OP_INPUT, out)),
               "convolving backwards");
    return el_rounding_deliver(op, EL_OP_INPUT, out, err);
}

static el_status backward(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err)
{
    const el_op_spec *spec = &op->spec;
    if (spec->needs_weight_gradient && spec->has_bias)
        EL_DNN_TRY(cudnnConvolutionBackwardBias(op->lane->dnn, &el_one, op->output,
                                                gradients->output, &el_zero, op->channels,
                                                gradients->bias),
                   "convolving backwards");
    const void *gradient;
    EL_TRY(el_rounding_operand(op, EL_OP_OUTPUT, gradients->output, &gradient, err));
    if (spec->needs_weight_gradient)
        EL_TRY(to_weight(op, values, gradient, gradients->weight, err));
    return spec->needs_input_gradient ? to_input(op, values, gradient, gradients->input, err)
                                      : EL_OK;
}

const el_cuda_op_class el_cuda_convolution = {"cuDNN", sizeof(convolution), init, deinit, forward,
                                              backward};
