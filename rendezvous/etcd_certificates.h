/* Mutual TLS with an etcd that an agent hosts, from the job's secret alone.
 *
 * The key of a certificate authority is derived from the secret. Whoever holds the secret can thus
 * issue a certificate, and check the other side's; nothing has to be handed out. */
#ifndef EL_RENDEZVOUS_ETCD_CERTIFICATES_H
#define EL_RENDEZVOUS_ETCD_CERTIFICATES_H

#include "common/protocol/secret.h"

enum { EL_PEM_BYTES = 2048 };

typedef struct {
    char authority[EL_PEM_BYTES];
    char identity[EL_PEM_BYTES]; /* a certificate for a server or a client, and its new key */
} el_etcd_certificates;

el_status el_etcd_certificates_make(el_etcd_certificates *out, const el_secret *secret,
                                    el_error *err);

typedef struct {
    int fd;
    char path[32]; /* "" if there is no file */
} el_memory_file;

/* The same as files for libcurl, which are on no disk. Zero is none. */
typedef struct {
    el_memory_file authority, identity;
} el_etcd_memory_files;

/* el_etcd_memory_files_deinit must follow even if this fails. */
el_status el_etcd_memory_files_init(el_etcd_memory_files *files, const el_secret *secret,
                                    el_error *err);
void el_etcd_memory_files_deinit(el_etcd_memory_files *files);

#endif
