elastic_module(el_chaos
  SOURCES campaign.c chart.c cluster.c damage.c family.c fault.c folder.c follower.c history.c html.c
          network.c pacer.c pause.c planner.c quorum.c report.c scenario.c scope.c settings.c
          signs.c strike.c tools.c usage.c verdict.c watchdog.c
  PUBLIC el_common
  PRIVATE el_document)
elastic_program(elastic-chaos el_chaos)
