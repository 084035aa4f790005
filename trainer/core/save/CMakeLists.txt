elastic_module(el_core_save
  SOURCES copy.c duty.c load.c loan.c lone_save.c machine.c reading.c restore.c roll_call.c
          rollback.c saver.c shared_store.c stand_in.c store_thread.c writing.c
  PUBLIC el_core_state)
