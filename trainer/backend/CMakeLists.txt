elastic_module(el_backend SOURCES backend.c PUBLIC el_common)
add_subdirectory(cpu)

if(ELASTIC_HAS_TOOLKIT)
  add_subdirectory(cuda)
endif()
