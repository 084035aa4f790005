# Clients see include/elastic.h and nothing else of this folder.
add_library(el_core_header INTERFACE)
target_include_directories(el_core_header INTERFACE include)

# Each part is a module that sees only what it links to.
foreach(part sum group control check state start save)
  add_subdirectory(${part})
endforeach()

elastic_module(el_core
  SOURCES config.c ending.c job.c joining.c open.c signals.c step.c task.c voting.c
  PUBLIC el_core_check el_core_start el_core_save)

add_library(elastic SHARED api.c)
target_link_libraries(elastic PRIVATE el_core)
target_include_directories(elastic PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
set_target_properties(elastic PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                                         PUBLIC_HEADER include/elastic.h)
# The console's thread outlives any job, so its code must stay loaded.
target_link_options(elastic PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
install(TARGETS elastic EXPORT ElasticTrain INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
if(ELASTIC_LIBRARY_ONLY)
  install(PROGRAMS $<TARGET_FILE:elastic> DESTINATION elastic_train RENAME libelastic.so
          COMPONENT python)
endif()
