add_subdirectory(monitor)

elastic_module(el_agent
  SOURCES agent.c control.c event_log.c heartbeats.c join_wait.c node.c options.c run_record.c
          work_folder.c
          etcd/endpoint_file.c etcd/etcd_daemon.c etcd/hosted_etcd.c etcd/private_etcd.c
          process/init.c process/janitor.c process/sweep.c process/worker.c
          supervise/command.c supervise/echo.c supervise/failure.c supervise/hangs.c
          supervise/logs.c supervise/lone.c supervise/relaunch.c supervise/script.c
          supervise/workers.c
          torchrun/conf.c torchrun/host.c torchrun/meeting.c torchrun/table.c torchrun/workers.c
  PUBLIC el_monitor)
elastic_program(elastic-agent el_agent)

add_subdirectory(ctl)
