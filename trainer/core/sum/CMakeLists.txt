elastic_module(el_core_sum
  SOURCES arrivals.c assignment.c buckets.c grid.c grids.c host_device.c order.c plan.c prefetch.c
          stragglers.c sums.c
  PUBLIC el_comm el_core_header)

if(ELASTIC_CUDA)
  add_subdirectory(cuda)
endif()
