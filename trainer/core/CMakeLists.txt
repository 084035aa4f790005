elastic_module(el_core
  SOURCES control/agent_line.c control/report.c group/group.c group/staged.c group/transport.c
          heal.c launch.c loop.c save/best.c save/collect.c save/restore.c save/saving.c
          save/shared_disk.c save/spread.c setup.c start/import.c start/start.c state/census.c
          state/errors.c state/history.c state/replica_check.c state/settings.c state/state.c
          state/transfer.c sum/assignment.c sum/host_device.c sum/plan.c sum/prefetch.c
          sum/stragglers.c sum/sums.c task.c
  PUBLIC el_comm el_source)
target_include_directories(el_core PUBLIC include)

# Clients see include/elastic.h and nothing else of this folder.
add_library(elastic SHARED api.c)
target_link_libraries(elastic PRIVATE el_core)
target_include_directories(elastic PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
set_target_properties(elastic PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                                         PUBLIC_HEADER include/elastic.h)
target_link_options(elastic PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS elastic EXPORT ElasticTrain INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
if(ELASTIC_LIBRARY_ONLY)
  install(PROGRAMS $<TARGET_FILE:elastic> DESTINATION elastic_train RENAME libelastic.so
          COMPONENT python)
endif()

if(ELASTIC_HAS_CUDA)
  add_subdirectory(sum/cuda)
endif()
