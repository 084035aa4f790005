add_library(test_conformance STATIC bench.c conformance.c conformance_update.c reference.c)
target_link_libraries(test_conformance PUBLIC test_support el_backend)

unit_test(graph el_model)
unit_test(backend_cpu test_conformance el_backend_cpu)
unit_test(executor test_conformance el_model el_backend_cpu)
threaded_tests(executor)

# oneDNN chooses other kernels and layouts on machines without AVX-512.
foreach(name backend_cpu executor)
  add_test(NAME ${name}_avx2 COMMAND test_${name})
  set_tests_properties(${name}_avx2 PROPERTIES TIMEOUT 300 ENVIRONMENT DNNL_MAX_CPU_ISA=AVX2)
  slow_tests(${name}_avx2)
endforeach()

test_program(backend_cuda test_conformance test_gpu el_model el_backend_cpu)
target_sources(test_backend_cuda PRIVATE networks_agree.c)
gpu_test(backend_cuda test_backend_cuda)

unit_test(random_networks test_conformance test_gpu el_model el_backend_cpu)
gpu_test(random_networks test_random_networks cuda)
