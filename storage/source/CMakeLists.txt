elastic_module(el_source
  SOURCES url.c download.c fetch.c format.c hub.c own.c pretrained.c python_state.c
          source.c sharded_model.c
  PUBLIC el_torch
  PRIVATE PkgConfig::OPENSSL PkgConfig::SODIUM ${CMAKE_DL_LIBS})
target_include_directories(el_source SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
