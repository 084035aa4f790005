elastic_module(el_core
  SOURCES agent_line.c audit.c best.c census.c collect.c errors.c foresight.c group.c heal.c
          history.c host_device.c import.c launch.c loop.c pace.c plan.c report.c restore.c saving.c
          settings.c setup.c share.c shared_disk.c spread.c staged.c start.c state.c sums.c task.c
          transfer.c transport.c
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
  add_subdirectory(cuda)
endif()
