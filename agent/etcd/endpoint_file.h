/* WORK_DIR/.locks/signpost.json: where the agents that last used a work folder meet. */
#ifndef EL_AGENT_ENDPOINT_FILE_H
#define EL_AGENT_ENDPOINT_FILE_H

#include "common/base/machine.h"
#include "common/protocol/generation.h"

typedef struct {
    char job_id[EL_NAME_BYTES]; /* "" if there is no such file */
    char etcd[8192];
    char private_host[EL_HOST_NAME_BYTES]; /* whose socket that is; "" unless it is private */
} el_endpoint_file;

void el_endpoint_file_init(el_endpoint_file *out, const char *job_id, const char *etcd,
                           bool is_private);
el_status el_endpoint_file_write(const char *work_dir, const el_endpoint_file *file, el_error *err);
bool el_endpoint_file_exists(const char *work_dir);
/* Writes nothing in the folder. */
el_status el_endpoint_file_read(const char *work_dir, el_endpoint_file *out, el_error *err);

#endif
