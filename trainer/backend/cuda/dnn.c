/* What all operations ask of cuDNN: that it is whole, and the descriptors of their tensors. */
#include <dlfcn.h>
#include <limits.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "trainer/backend/cuda/ops.h"

/* libcudnn.so.9 only loads the other parts, at first use, and aborts if one is missing. */
static el_status load_part(const char *part, el_error *err)
{
    char name[64];
    el_format(name, sizeof name, "libcudnn_%s.so.9", part);
    Dl_info shim;
    el_path beside;
    el_path_parent(&beside, dladdr((void *)cudnnGetVersion, &shim) ? shim.dli_fname : "/");
    EL_TRY(el_path_join(&beside, beside.text, name, err));
    if (dlopen(el_exists(beside.text) ? beside.text : name, RTLD_LAZY | RTLD_LOCAL)) return EL_OK;
    return el_fail(err, EL_INVALID, "cuDNN is incomplete: %s", dlerror());
}

el_status el_dnn_check_installation(el_error *err)
{
    EL_TRY(load_part("graph", err));
    EL_TRY(load_part("ops", err));
    EL_TRY(load_part("cnn", err));
    if (cudnnOpsVersionCheck() != CUDNN_STATUS_SUCCESS ||
        cudnnCnnVersionCheck() != CUDNN_STATUS_SUCCESS)
        return el_fail(err, EL_INVALID, "the parts of cuDNN are from different versions");
    size_t major = cudnnGetCudartVersion() / 1000;
    if (major == CUDART_VERSION / 1000) return EL_OK;
    return el_fail(err, EL_INVALID, "the cuDNN that was found is for CUDA %zu, not %d", major,
                   CUDART_VERSION / 1000);
}

/* NCHW is the layout that cuDNN's fp32 algorithms cover best, and NHWC the one for bf16. */
cudnnTensorFormat_t el_dnn_format_of(cudnnDataType_t type)
{
    return type == CUDNN_DATA_FLOAT ? CUDNN_TENSOR_NCHW : CUDNN_TENSOR_NHWC;
}

el_status el_dnn_describe_tensor(cudnnTensorDescriptor_t *out, cudnnDataType_t type, size_t batch,
                                 el_shape shape, el_error *err)
{
    const char *doing = "describing a tensor";
    if (batch > INT_MAX / el_shape_count(shape))
        return el_fail(err, EL_INVALID,
                       "%zu samples of %zu values are more than the %d that a tensor on a GPU can "
                       "hold; lower batch.micro",
                       batch, el_shape_count(shape), INT_MAX);
    EL_DNN_TRY(cudnnCreateTensorDescriptor(out), doing);
    return el_dnn_check(cudnnSetTensor4dDescriptor(*out, el_dnn_format_of(type), type, (int)batch,
                                                   (int)shape.channels, (int)shape.height,
                                                   (int)shape.width),
                        doing, err);
}

el_status el_dnn_describe(el_op *op, el_error *err)
{
    const el_op_spec *spec = &op->spec;
    EL_TRY(el_dnn_describe_tensor(&op->input, CUDNN_DATA_FLOAT, spec->batch, spec->input, err));
    EL_TRY(el_dnn_describe_tensor(&op->output, CUDNN_DATA_FLOAT, spec->batch, spec->output, err));
    return el_dnn_describe_tensor(&op->channels, CUDNN_DATA_FLOAT, 1,
                                  (el_shape){spec->output.channels, 1, 1}, err);
}

/* Destroying a descriptor only frees host memory, and cannot fail. */
void el_dnn_forget(el_op *op)
{
    if (op->input) (void)cudnnDestroyTensorDescriptor(op->input);
    if (op->output) (void)cudnnDestroyTensorDescriptor(op->output);
    if (op->channels) (void)cudnnDestroyTensorDescriptor(op->channels);
}
