# The programs that only gpu-check runs.
function(gpu_program name source folder)
  add_executable(${name} ${source}.c)
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_link_options(${name} PRIVATE LINKER:--no-as-needed) # see elastic_loadable
  set_target_properties(${name} PROPERTIES OUTPUT_NAME ${source} LINKER_LANGUAGE C
                                           RUNTIME_OUTPUT_DIRECTORY "${folder}")
endfunction()

set(tests "${PROJECT_BINARY_DIR}/tests")
gpu_program(cudnn_engines cudnn_engines "${tests}" el_model el_cuda_ops CUDA::cudart "${CUDNN_LIBRARY}")
gpu_program(kernel_speeds kernel_speeds "${tests}" el_cuda_sums el_cuda_ops driver_stub)
gpu_program(double_kernel_speeds kernel_speeds "${tests}/double-modules" el_cuda_sums el_cuda_ops
            cuda_double)

add_library(declarations OBJECT declarations/declarations.c)
target_link_libraries(declarations PRIVATE el_nccl nvidia_headers)
