# bench_program(NAME LIBRARY...): NAME.c as a program that a suite runs. It is never installed.
function(bench_program name)
  add_executable(bench-${name} ${name}.c)
  target_link_libraries(bench-${name} PRIVATE ${ARGN})
  set_target_properties(bench-${name} PROPERTIES OUTPUT_NAME ${name}
                        RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
endfunction()

bench_program(jpeg el_job_file)
bench_program(exchange el_core)
target_link_options(bench-exchange PRIVATE LINKER:--wrap=el_is_loopback)
bench_program(restore el_storage)
