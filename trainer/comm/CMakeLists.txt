elastic_module(el_comm SOURCES comm.c links.c tcp.c tree.c wait.c PUBLIC el_common)

if(ELASTIC_CUDA)
  add_subdirectory(cuda)
endif()
