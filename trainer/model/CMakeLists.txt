elastic_module(el_model
  SOURCES builder.c executor.c graph.c model.c networks.c optimizer.c compiled_graph.c shapes.c
  PUBLIC el_backend)
