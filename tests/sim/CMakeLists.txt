# ThreadSanitizer cannot follow the fibers, and would find one thread.
if(ELASTIC_SANITIZE MATCHES "thread")
  return()
endif()

set(sources ailments.c cluster.c collectives.c crowd.c disk.c fiber.c flapping.c gateway.c holders.c
            learners.c main.c nemesis.c network.c operator.c oracle.c process.c runtime.c
            script.c store.c trainee.c verdicts.c)
add_library(sim_world OBJECT ${sources} "${PROJECT_SOURCE_DIR}/trainer/core/api.c")
target_link_libraries(sim_world PUBLIC el_ctl el_core PkgConfig::SODIUM)
# A fake has the parameters of what it hides, and a fortified longjmp refuses to change stacks.
target_compile_options(sim_world PRIVATE -Wno-unused-parameter -U_FORTIFY_SOURCE)

# The product's own libraries are linked, with their calls to each FAKE diverted.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
foreach(source IN LISTS sources)
  file(STRINGS ${source} fakes REGEX "^FAKE\\(")
  list(TRANSFORM fakes REPLACE "^FAKE\\([^,]+, ([a-z0-9_]+),.*" "LINKER:--wrap=\\1")
  target_link_options(sim_world INTERFACE ${fakes})
endforeach()

function(sim_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE sim_world)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}"
                                           LINKER_LANGUAGE C)
endfunction()

sim_program(sim)

# Seed 0 has 1,000 nodes, which takes too long under a sanitizer.
if(ELASTIC_SANITIZE)
  add_test(NAME sim COMMAND sim --seconds 15 --seeds 1:19999)
else()
  add_test(NAME sim COMMAND sim --seconds 60)
  add_test(NAME sim_briefly COMMAND sim --seconds 10 --seeds 20001:39999) # others than sim reaches
endif()
slow_tests(sim)
set_tests_properties(sim PROPERTIES COST 60) # so it starts first, and other tests run beside it
add_test(NAME sim_crowds COMMAND sim --nodes 100 --seeds 1:5)
add_test(NAME sim_same_trace COMMAND "${CMAKE_COMMAND}" "-DSIM=$<TARGET_FILE:sim>"
                                     -P "${CMAKE_CURRENT_SOURCE_DIR}/same_trace.cmake")
set_tests_properties(sim sim_crowds sim_same_trace PROPERTIES TIMEOUT 600)

file(GLOB scripts CONFIGURE_DEPENDS scripts/*.txt)
foreach(script IN LISTS scripts)
  get_filename_component(name "${script}" NAME_WE)
  add_test(NAME sim_script_${name} COMMAND sim --script "${script}")
endforeach()

if(NOT ELASTIC_SANITIZE)
  include(planted.cmake)
endif()
