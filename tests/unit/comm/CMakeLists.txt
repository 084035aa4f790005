add_executable(test_comm test_comm.c calls.c crew.c cycles.c faults.c group.c jobs.c queue.c rank.c
                         threads.c)
target_link_libraries(test_comm PRIVATE test_support test_gpu el_core_group)
target_link_options(test_comm PRIVATE LINKER:--wrap=el_is_loopback)
set_target_properties(test_comm PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")

add_test(NAME comm_tcp COMMAND test_comm tcp)
add_test(NAME comm_tcp_cycles COMMAND test_comm tcp cycles)
add_test(NAME comm_tls COMMAND test_comm tcp --encrypt)
add_test(NAME comm_tls_cycles COMMAND test_comm tcp cycles 20 --encrypt)
set_tests_properties(comm_tcp comm_tcp_cycles comm_tls comm_tls_cycles PROPERTIES TIMEOUT 300)
set_tests_properties(comm_tcp comm_tls PROPERTIES ENVIRONMENT ${keep_memory})
slow_tests(comm_tls)

unit_test(connection el_common PkgConfig::OPENSSL)
target_link_options(test_connection PRIVATE LINKER:--wrap=el_is_loopback,--wrap=el_now_ms)

gpu_test(comm_mixed test_comm mixed)
foreach(implementation staged nccl)
  gpu_test(comm_${implementation} test_comm ${implementation})
  gpu_test(comm_${implementation}_cycles test_comm ${implementation} cycles)
endforeach()

# The cycles must notice a leak of each kind.
set(noticed "threads grew.*descriptors grew.*resident KiB grew")
add_test(NAME comm_leak COMMAND test_comm tcp cycles 20 --leak)
set_tests_properties(comm_leak PROPERTIES TIMEOUT 300 PASS_REGULAR_EXPRESSION "${noticed}")
gpu_test(comm_leak test_comm staged cycles 20 --leak)
foreach(test comm_leak_double comm_leak_gpu)
  if(TEST ${test})
    set_tests_properties(${test} PROPERTIES PASS_REGULAR_EXPRESSION "${noticed}.*device KiB grew")
  endif()
endforeach()
