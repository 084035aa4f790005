/* The job's secret, as the key that is derived from it. */
#ifndef EL_COMMON_PROTOCOL_SECRET_H
#define EL_COMMON_PROTOCOL_SECRET_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

#define EL_SECRET_VARIABLE "ELASTIC_SECRET"

enum { EL_KEY_BYTES = 32, EL_KEY_TEXT_BYTES = 2 * EL_KEY_BYTES + 1 };

typedef struct {
    uint8_t key[EL_KEY_BYTES];
} el_secret;

/* `origin` names the text in errors. White space around the text does not count. */
el_status el_secret_from_text(el_secret *out, const char *text, size_t bytes, const char *origin,
                              el_error *err);
/* A file that the user named. It may be anyone's, as Kubernetes mounts secrets as root's, but not
 * everyone's to write. */
el_status el_secret_from_file(el_secret *out, const char *path, el_error *err);
/* The secret in `file`, which may be NULL, or else in ELASTIC_SECRET, which is then no more. *found
 * says whether either was given. */
el_status el_secret_from_user(el_secret *out, const char *file, bool *found, el_error *err);

/* The functions below are for WORK_DIR/.locks/NAME. The job's default secret has this name. */
#define EL_SECRET_FILE "secret"

bool el_secret_is_in_work_folder(const char *work_dir, const char *name);
/* First fills the file at random if there is none; many may do so at once. Leaves it readable by
 * this user alone, and refuses one that another user has made. */
el_status el_secret_from_work_folder(el_secret *out, const char *work_dir, const char *name,
                                     el_error *err);

/* The text of the job's secret, which its key does not give back. Zero is none yet. */
typedef struct {
    char text[8192];
    size_t bytes;
} el_secret_copy;

/* Copies the job's secret when it is first there, and from then on puts it back if the file has
 * gone, or if a newcomer that found it gone has made another. */
el_status el_secret_keep(el_secret_copy *copy, const char *work_dir, el_error *err);

/* Takes the same time wherever they differ. */
bool el_secret_equal(const el_secret *a, const el_secret *b);
/* A key for that purpose alone, which does not give the secret away. */
el_secret el_secret_derive(const el_secret *secret, const char *purpose);

/* For the socket between an agent and its worker. */
void el_secret_encode(const el_secret *secret, char out[EL_KEY_TEXT_BYTES]);
bool el_secret_decode(el_secret *out, const char *text);
/* Tells secrets apart, and may be published. */
uint32_t el_secret_fingerprint(const el_secret *secret);

#endif
