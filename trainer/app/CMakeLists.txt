elastic_module(el_app
  SOURCES arguments.c backends.c bridge.c crew.c dry_run.c feed.c footprint.c fresh.c loop.c pool.c
          recipe.c replica.c reporter.c signals.c start.c trained_classes.c trainer.c
  PUBLIC elastic el_common el_job el_model
  PRIVATE el_backend_cpu el_metrics el_source)
elastic_program(elastic-train el_app)
