elastic_module(el_core_control SOURCES agent_line.c report.c PUBLIC el_core_group)
