elastic_module(el_common
  SOURCES arguments.c channel.c clock.c completion.c connection.c error.c etcd_process.c events.c
          fault_point.c files.c
          generation.c handshake.c help.c json.c log.c machine.c module.c net.c options.c process.c
          program.c random.c secret.c sort.c text.c thread.c workdir.c
          fresh.c workdir_claim.c
  PUBLIC PkgConfig::JANSSON Threads::Threads m ${CMAKE_DL_LIBS}
  PRIVATE PkgConfig::OPENSSL PkgConfig::SODIUM)
