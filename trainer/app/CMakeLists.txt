elastic_module(el_app
  SOURCES arguments.c backends.c compute_threads.c dry_run.c footprint.c fresh_check.c loader.c
          recipe.c replica.c reporter.c signals.c starting_point.c thread_pool.c trained_classes.c
          trainer.c training_loop.c
  PUBLIC elastic el_common el_job_file el_model
  PRIVATE el_backend_cpu el_bridge el_metrics el_source)
elastic_program(elastic-train el_app)
