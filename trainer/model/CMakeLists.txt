elastic_module(el_model
  SOURCES builder.c compiled_graph.c executor.c floor_plan.c fusion.c graph.c model.c networks.c
          optimizer.c pass.c segments.c shapes.c
  PUBLIC el_backend)
