# run.sh builds these with libFuzzer. In any other build they replay their corpora under CTest.
add_library(fuzz_support STATIC fuzz.c)
target_link_libraries(fuzz_support PUBLIC el_common)

add_library(fuzz_scripted_etcd OBJECT scripted_etcd.c)
target_link_libraries(fuzz_scripted_etcd PUBLIC el_rendezvous)
target_link_options(fuzz_scripted_etcd INTERFACE
                    LINKER:--wrap=el_etcd_start,--wrap=el_etcd_busy,--wrap=el_etcd_take)

add_library(fuzz_reading STATIC reading.c)
target_link_libraries(fuzz_reading PUBLIC fuzz_support el_source)

# Compiled in every build, so that it is linted with the rest.
add_library(fuzz_libfuzzer OBJECT libfuzzer.c)
target_link_libraries(fuzz_libfuzzer PUBLIC el_common)

add_custom_target(fuzzers)

# fuzz_target(NAME MODULE...): fuzz_NAME.c, with its seeds in corpus/NAME.
function(fuzz_target name)
  add_executable(fuzz_${name} fuzz_${name}.c)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_support ${ARGN})
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                "${PROJECT_BINARY_DIR}/tests")
  add_dependencies(fuzzers fuzz_${name})
  if(ELASTIC_SANITIZE MATCHES fuzzer)
    target_link_libraries(fuzz_${name} PRIVATE fuzz_libfuzzer)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz_${name} PRIVATE replay.c)
    file(GLOB seeds CONFIGURE_DEPENDS corpus/${name}/*)
    add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${seeds})
  endif()
endfunction()

fuzz_target(cifar el_data el_weights)
fuzz_target(devkit el_data)
fuzz_target(etcd fuzz_scripted_etcd)
fuzz_target(events el_monitor)
fuzz_target(folder fuzz_reading)
fuzz_target(generation)
fuzz_target(handshake)
fuzz_target(image el_data)
target_link_options(fuzz_image PRIVATE LINKER:--wrap=el_image_init)
fuzz_target(labels el_data)
fuzz_target(layout el_storage)
fuzz_target(manifest el_storage)
fuzz_target(pickle fuzz_reading)
fuzz_target(python_state el_source)
fuzz_target(safetensors fuzz_reading)
fuzz_target(to_agent fuzz_scripted_etcd el_agent)
# It needs one file of el_core, and compiling the others would take a fifth of the build.
fuzz_target(to_worker el_common)
target_sources(fuzz_to_worker PRIVATE "${PROJECT_SOURCE_DIR}/trainer/core/control/agent_line.c")
target_include_directories(fuzz_to_worker PRIVATE $<TARGET_PROPERTY:el_core,INCLUDE_DIRECTORIES>)
fuzz_target(torch fuzz_reading)
fuzz_target(tree el_comm)
