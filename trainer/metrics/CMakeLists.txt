elastic_module(el_metrics
  SOURCES curve.c device_stats.c metrics_writer.c progress_bar.c tfevents.c
  PUBLIC el_common elastic
  PRIVATE ${CMAKE_DL_LIBS})
