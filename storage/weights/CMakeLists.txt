elastic_module(el_weights
  SOURCES adapter.c backbone.c differences.c elements.c epoch.c fit.c input.c kinds.c match.c
          names.c placement.c safetensors_read.c safetensors_write.c weights.c
  PUBLIC el_storage
  PRIVATE PkgConfig::ZIP ZLIB::ZLIB m)
