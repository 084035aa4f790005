/* A real etcd of the test's own, on loopback. */
#ifndef EL_TESTS_SERVER_H
#define EL_TESTS_SERVER_H

#include "common/base/etcd_process.h"
#include "rendezvous/etcd.h"
#include "support.h"

enum { PATIENCE_MS = 30000 };

typedef struct {
    void *folder;
    pid_t pid;
    el_etcd_url url;
    el_etcd_url dead_url; /* a port that we hold, and that refuses connections */
    int dead_fd;
    el_etcd *client;
    el_etcd_call *call;
} server;

/* A test whose *state is a server that already answers. */
#define etcd_test(test) cmocka_unit_test_setup_teardown(test, make_server, remove_server)
int make_server(void **state);
int remove_server(void **state);

void server_kill(server *s);
/* Starts it empty, and waits until it answers. */
void server_start(server *s);

el_etcd_result await_result(el_etcd *client, el_etcd_call *call);
/* These release `body`. The second must succeed, and gives the reply. */
el_etcd_result server_try(server *s, const char *path, json_t *body);
json_t *server_call(server *s, const char *path, json_t *body);
/* Returns the revision of the write. */
int64_t server_put(server *s, const char *key, const char *value);

#endif
