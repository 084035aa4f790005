elastic_module(el_cuda_ops
  SOURCES average_pool.c backend.c batch_norm.c convolution.c dnn.c lane.c linear.c max_pool.c
          pointwise.c rounding.c upload_ring.c
  PUBLIC el_backend el_cuda)
add_library(el_cuda_layer_kernels STATIC kernels.cu)
target_link_libraries(el_cuda_layer_kernels PRIVATE el_cuda_ops)
elastic_loadable(cuda-ops "${ELASTIC_MODULE_FOLDER}" el_cuda_ops el_cuda_layer_kernels CUDA::cudart
                 CUDA::cublas "${CUDNN_LIBRARY}")

elastic_module(el_cuda_probe SOURCES probe.c PUBLIC el_backend nvidia_headers)
elastic_loadable(cuda-probe "${ELASTIC_MODULE_FOLDER}" el_cuda_probe CUDA::cudart)
