add_subdirectory(monitor)

elastic_module(el_agent
  SOURCES agent.c deadlock.c
          event_log.c heartbeats.c join_wait.c lifecycle.c local_node.c node_settings.c
          options.c run_record.c status_feed.c stop_reason.c stop_report.c work_folder.c
          etcd/endpoint_file.c etcd/etcd_daemon.c etcd/hosted_etcd.c etcd/job_etcd.c
          etcd/private_etcd.c
          folder/claim.c folder/upkeep.c
          process/init.c process/janitor.c process/sweep.c process/watchdog.c process/worker.c
          quarantine/faults.c quarantine/quarantine.c
          supervise/attempt.c supervise/command.c supervise/echo.c supervise/hangs.c
          supervise/in_place.c supervise/in_place_deadlines.c supervise/in_place_messages.c
          supervise/in_place_seats.c
          supervise/logs.c supervise/relaunch.c supervise/relaunch_protocol.c
          supervise/relay.c supervise/workers.c
          torchrun/conf.c torchrun/host.c torchrun/meeting.c torchrun/table.c torchrun/workers.c
  PUBLIC el_monitor)
elastic_program(elastic-agent el_agent)

add_subdirectory(ctl)
