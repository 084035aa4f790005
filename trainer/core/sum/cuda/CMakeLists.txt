elastic_module(el_cuda_sums SOURCES device.c program.c PUBLIC el_core_sum el_nccl)
elastic_embed(el_cuda_sums el_sum_program_image "${CMAKE_CURRENT_SOURCE_DIR}/kernels.ptx")
# The loader takes a library that the process already has under that name, as PyTorch's NCCL.
elastic_loadable(cuda-sums "${ELASTIC_MODULE_FOLDER}" el_cuda_sums driver_stub nccl_stub)
if(ELASTIC_LIBRARY_ONLY)
  install(PROGRAMS $<TARGET_FILE:cuda-sums> DESTINATION elastic_train/elastic-train
          COMPONENT python)
endif()
