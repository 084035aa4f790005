elastic_module(el_rendezvous
  SOURCES base64.c blame.c departure.c etcd.c etcd_access.c etcd_certificates.c etcd_endpoints.c
          etcd_reply.c membership.c orders.c rendezvous.c seating.c transaction.c view.c
  PUBLIC el_common
  PRIVATE PkgConfig::CURL PkgConfig::OPENSSL PkgConfig::SODIUM)
