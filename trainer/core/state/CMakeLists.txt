elastic_module(el_core_state
  SOURCES census.c doubt.c heal.c history.c replica_check.c score.c settings.c state.c transfer.c
          undo.c
  PUBLIC el_bridge el_core_check el_storage)
