add_subdirectory(monitor)

elastic_module(el_agent
  SOURCES agent.c control.c crew.c folder.c hangs.c hosted_etcd.c init.c janitor.c journal.c keeper.c
          node.c options.c patience.c peers.c private_etcd.c record.c signpost.c sweep.c worker.c
          script/command.c script/echo.c script/failure.c script/logs.c script/lone.c
          script/plain.c script/script.c
          torchrun/conf.c torchrun/host.c torchrun/meeting.c torchrun/table.c torchrun/workers.c
  PUBLIC el_monitor)
elastic_program(elastic-agent el_agent)

add_subdirectory(ctl)
