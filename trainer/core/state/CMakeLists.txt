elastic_module(el_core_state
  SOURCES adoption.c backlog.c catch_up.c census.c doubt.c heal.c history.c landing.c
          replica_check.c room.c score.c settings.c state.c transfer.c undo.c
  PUBLIC el_bridge el_core_check el_storage)
