elastic_module(el_core_check
  SOURCES checker.c injected.c inquiry.c probe.c suspicion.c unchecked.c
  PUBLIC el_core_control)
