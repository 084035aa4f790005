elastic_module(el_source
  SOURCES address.c download.c fetch.c format.c own.c python_state.c source.c
  PUBLIC el_torch
  PRIVATE PkgConfig::SODIUM ${CMAKE_DL_LIBS})
target_include_directories(el_source SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
