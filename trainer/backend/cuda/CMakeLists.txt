elastic_module(el_cuda_ops
  SOURCES backend.c batch_norm.c columns.c convolution.c engines.c image_feed.c installation.c lane.c
          linear.c ops.c pointwise.c pooling.c program.c recorder.c transpose.c upload_ring.c
          weights.c
  PUBLIC el_backend el_cuda nvidia_headers)
set(image "${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin")
elastic_fatbin("${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu" "${image}")
elastic_embed(el_cuda_ops el_layer_program_image "${image}")
elastic_loadable(cuda-ops "${ELASTIC_MODULE_FOLDER}" el_cuda_ops driver_stub CUDA::cudart
                 CUDA::cublas "${CUDNN_LIBRARY}")

elastic_module(el_cuda_probe SOURCES probe.c PUBLIC el_backend nvidia_headers)
elastic_loadable(cuda-probe "${ELASTIC_MODULE_FOLDER}" el_cuda_probe CUDA::cudart)
