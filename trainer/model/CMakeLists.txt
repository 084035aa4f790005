elastic_module(el_model
  SOURCES builder.c compiled_graph.c executor.c graph.c model.c networks.c optimizer.c shapes.c
  PUBLIC el_backend)
