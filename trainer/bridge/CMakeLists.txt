elastic_module(el_bridge
  SOURCES errors.c
  PUBLIC el_common el_core_header)
