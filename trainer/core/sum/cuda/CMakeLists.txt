elastic_module(el_cuda_sums SOURCES device.c PUBLIC el_core_sum el_nccl)
add_library(el_cuda_sum_kernels STATIC kernels.cu)
target_link_libraries(el_cuda_sum_kernels PRIVATE el_cuda_sums)
elastic_loadable(cuda-sums "${ELASTIC_MODULE_FOLDER}" el_cuda_sums el_cuda_sum_kernels CUDA::cudart
                 "${NCCL_LIBRARY}")
if(ELASTIC_LIBRARY_ONLY)
  install(PROGRAMS $<TARGET_FILE:cuda-sums> DESTINATION elastic_train/elastic-train
          COMPONENT python)
endif()
