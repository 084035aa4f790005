unit_test(grace el_agent)
unit_test(hangs el_agent)
unit_test(heartbeats el_agent)
unit_test(progress el_monitor)
