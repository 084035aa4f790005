elastic_module(el_common
  SOURCES base/async_writer.c base/console.c base/spool.c
          base/channel.c base/clock.c base/errand.c base/error.c base/etcd_process.c
          base/fault_point.c
          base/files.c base/json.c base/log.c base/machine.c base/module.c base/net.c base/process.c
          base/procfs.c base/random.c base/sort.c base/text.c base/thread.c
          cli/argv.c cli/completion.c cli/help.c cli/options.c cli/program.c
          protocol/change.c protocol/connection.c protocol/fatal_steps.c protocol/generation.c
          protocol/handshake.c protocol/messages.c protocol/secret.c
          workdir/event_history.c workdir/event_runs.c
          workdir/events.c workdir/fresh.c workdir/lone_claim.c workdir/workdir.c
          workdir/workdir_claim.c
  PUBLIC PkgConfig::JANSSON Threads::Threads m ${CMAKE_DL_LIBS}
  PRIVATE PkgConfig::OPENSSL PkgConfig::SODIUM)
