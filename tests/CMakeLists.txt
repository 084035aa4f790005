# Tests lie in other folders than the programs, and are never installed.
set(CMAKE_BUILD_WITH_INSTALL_RPATH OFF)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

add_subdirectory(oracle)
add_subdirectory(system/support/programs)

pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(NOT CMOCKA_FOUND)
  message(STATUS "cmocka is not installed, so the unit tests are left out")
  return()
endif()

add_library(test_support STATIC unit/support.c)
target_include_directories(test_support PUBLIC unit)
target_link_libraries(test_support PUBLIC el_common PkgConfig::CMOCKA)

add_library(test_gpu STATIC unit/gpu.c)
target_include_directories(test_gpu PUBLIC unit)
target_link_libraries(test_gpu PUBLIC el_backend el_core_sum)

# slow_tests(NAME...): left out of the quick tests.
function(slow_tests)
  set_property(TEST ${ARGN} APPEND PROPERTY LABELS slow)
endfunction()

# threaded_tests(NAME...): the unit tests that are also built and run with ThreadSanitizer.
function(threaded_tests)
  set_property(TEST ${ARGN} APPEND PROPERTY LABELS threads)
  list(TRANSFORM ARGN PREPEND test_ OUTPUT_VARIABLE programs)
  set_target_properties(${programs} PROPERTIES EXCLUDE_FROM_ALL FALSE)
endfunction()

# For tests that allocate many large buffers, half of whose time would go to page faults.
set(keep_memory GLIBC_TUNABLES=glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x400000000)

# gpu_test(NAME PROGRAM [ARGUMENT...]): runs it over the double, and on a GPU if there is one.
function(gpu_test name)
  if(NOT ELASTIC_HAS_TOOLKIT)
    return()
  endif()
  add_test(NAME ${name}_double COMMAND ${ARGN})
  add_test(NAME ${name}_gpu COMMAND ${ARGN})
  set(modules "${PROJECT_BINARY_DIR}/tests/double-modules")
  set_tests_properties(${name}_double PROPERTIES TIMEOUT 300
                       ENVIRONMENT "ELASTIC_MODULE_PATH=${modules};${keep_memory}")
  set_tests_properties(${name}_gpu PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu
                       ENVIRONMENT "ELASTIC_MODULE_PATH=${ELASTIC_MODULE_FOLDER}")
  slow_tests(${name}_double ${name}_gpu)
endfunction()

# test_program(NAME MODULE...): test_NAME.c in the current folder, linked to those modules.
function(test_program name)
  add_executable(test_${name} test_${name}.c)
  target_link_libraries(test_${name} PRIVATE test_support ${ARGN})
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                "${PROJECT_BINARY_DIR}/tests")
endfunction()

# unit_test(NAME MODULE...): the same, run by CTest.
function(unit_test name)
  test_program(${name} ${ARGN})
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()

if(ELASTIC_HAS_TOOLKIT)
  add_subdirectory(double)
  add_subdirectory(gpu)
endif()
if(ELASTIC_SANITIZE MATCHES thread)
  set(only_threaded EXCLUDE_FROM_ALL)
endif()
foreach(folder common storage model trainer core comm rendezvous agent chaos)
  add_subdirectory(unit/${folder} ${only_threaded})
endforeach()
add_subdirectory(sim ${only_threaded})
add_subdirectory(fuzz ${only_threaded})
