elastic_module(el_core_start SOURCES import.c start.c PUBLIC el_core_state el_source)
