elastic_module(el_core_group
  SOURCES ballot.c exchange.c group.c overlap.c staged.c transport.c
  PUBLIC el_core_sum)
