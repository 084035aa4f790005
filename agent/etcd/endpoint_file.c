#include "agent/etcd/endpoint_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"

#define NAME "signpost.json"

void el_endpoint_file_init(el_endpoint_file *out, const char *job_id, const char *etcd,
                           bool is_private)
{
    el_copy(out->job_id, sizeof out->job_id, job_id);
    el_copy(out->etcd, sizeof out->etcd, etcd);
    *out->private_host = '\0';
    if (is_private) el_host_name(out->private_host);
}

bool el_endpoint_file_exists(const char *work_dir)
{
    el_path path;
    el_error ignored;
    return el_path_join(&path, work_dir, EL_LOCKS_FOLDER "/" NAME, &ignored) == EL_OK &&
           el_exists(path.text);
}

el_status el_endpoint_file_write(const char *work_dir, const el_endpoint_file *file, el_error *err)
{
    el_path path;
    EL_TRY(el_workdir_lock_path(&path, work_dir, NAME, err));
    json_t *record =
        json_pack("{s:s, s:o, s:s?}", "job_id", file->job_id, "etcd", el_json_string(file->etcd),
                  "private_host", *file->private_host ? file->private_host : NULL);
    char *text = json_dumps(record, 0);
    json_decref(record);
    el_status status = text ? el_replace_file(path.text, text, strlen(text), err)
                            : el_fail_nomem(err, "writing the endpoint file");
    free(text);
    return status;
}

el_status el_endpoint_file_read(const char *work_dir, el_endpoint_file *out, el_error *err)
{
    el_path path;
    *out = (el_endpoint_file){0};
    EL_TRY(el_path_join(&path, work_dir, ".locks/" NAME, err));
    if (access(path.text, F_OK) != 0 && errno != EACCES) return EL_OK;
    char *text;
    size_t bytes;
    EL_TRY(el_read_file(path.text, 2 * sizeof *out, EL_INVALID, &text, &bytes, err));
    json_t *record = json_loadb(text, bytes, 0, NULL);
    free(text);
    el_copy(out->job_id, sizeof out->job_id, el_json_text(record, "job_id"));
    el_copy(out->etcd, sizeof out->etcd, el_json_text(record, "etcd"));
    el_copy(out->private_host, sizeof out->private_host, el_json_text(record, "private_host"));
    json_decref(record);
    if (*out->job_id && *out->etcd) return EL_OK;
    return el_fail(err, EL_INVALID, "%s is damaged; give --etcd and --job-id", path.text);
}
