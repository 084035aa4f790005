elastic_module(el_core_group SOURCES ballot.c group.c staged.c transport.c PUBLIC el_core_sum)
