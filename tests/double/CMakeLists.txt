# README.md says what this is. It links none of the libraries that it stands in for.
add_library(cuda_double SHARED arithmetic.c calls.c convolution.c copies.c cublas.c cudnn.c driver.c
                               gpus.c graphs.c handles.c kernels.c memory.c modules.c streams.c)
set_source_files_properties(arithmetic.c PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")
target_include_directories(cuda_double PUBLIC . PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(cuda_double PUBLIC nvidia_headers
                                  PRIVATE Threads::Threads m)
target_link_options(cuda_double PRIVATE LINKER:--no-undefined)
set_target_properties(cuda_double PROPERTIES C_VISIBILITY_PRESET default
                                             LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")

if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/nccl/CMakeLists.txt")
  add_subdirectory(nccl)
  set_target_properties(double_nccl PROPERTIES C_VISIBILITY_PRESET default)
  target_link_libraries(cuda_double PRIVATE double_nccl)
endif()

set(modules "${PROJECT_BINARY_DIR}/tests/double-modules")
elastic_loadable(cuda-probe "${modules}" el_cuda_probe cuda_double)
elastic_loadable(cuda-sums "${modules}" el_cuda_sums cuda_double)
elastic_loadable(cuda-ops "${modules}" el_cuda_ops cuda_double "${CUDNN_LIBRARY}")

add_library(double_children STATIC children.c)
target_include_directories(double_children PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(double_children PUBLIC test_support cuda_double "${CUDNN_LIBRARY}"
                                             Threads::Threads m)
foreach(name runtime cublas cudnn variables)
  unit_test(double_${name} el_cuda_sums el_cuda_ops double_children)
  target_link_options(test_double_${name} PRIVATE LINKER:--no-as-needed)
endforeach()
