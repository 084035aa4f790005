elastic_module(el_chaos
  SOURCES campaign.c settings.c
          trace/event_tail.c trace/fault.c trace/trace.c trace/usage.c
          cluster/children.c cluster/cluster.c cluster/console_pipe.c cluster/etcd_ensemble.c
          cluster/namespaces.c cluster/run_folder.c cluster/stall_timer.c cluster/tools.c
          inject/damage.c inject/gate.c inject/injection.c inject/orders.c inject/pacer.c
          inject/planner.c inject/scenario.c inject/scope.c
          judge/detection.c judge/training_pause.c judge/verdict.c
          report/chart.c report/html.c report/summary.c
  PUBLIC el_common
  PRIVATE el_document)
elastic_program(elastic-chaos el_chaos)
