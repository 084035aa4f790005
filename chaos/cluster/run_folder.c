#include "chaos/cluster/run_folder.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/process.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"

enum { QUOTED_LOG_LIMIT_BYTES = 64 << 20 };

static el_status make_numbered(const char *job_path, el_path *out, el_error *err)
{
    el_path stem;
    EL_TRY(el_workdir_default(&stem, job_path, err));
    el_path parent;
    el_path_parent(&parent, stem.text);
    EL_TRY(el_make_folder(parent.text, err));
    for (size_t number = 1;; number++) {
        EL_TRY(el_path_format(out, err, "%s-chaos-%zu", stem.text, number));
        if (mkdir(out->text, 0777) == 0) return EL_OK;
        if (errno != EEXIST) return el_fail_errno(err, EL_INVALID, "cannot make %s", out->text);
    }
}

static el_status make_empty(const char *path, el_path *out, el_error *err)
{
    if (el_make_folder(path, err) != EL_OK) return err->status = EL_INVALID;
    DIR *folder = opendir(path);
    if (!folder) return el_fail_errno(err, EL_INVALID, "cannot read the work folder %s", path);
    bool empty = true;
    for (const struct dirent *entry; empty && (entry = readdir(folder));)
        empty = el_same(entry->d_name, ".") || el_same(entry->d_name, "..");
    closedir(folder);
    if (empty) return el_path_format(out, err, "%s", path);
    return el_fail(err, EL_INVALID,
                   "the work folder %s is not empty; name a new one, or leave --work-dir out",
                   path);
}

el_status el_chaos_folder_make(const char *wanted, const char *job_path, el_path *out,
                               el_error *err)
{
    EL_TRY(wanted ? make_empty(wanted, out, err) : make_numbered(job_path, out, err));
    el_path logs;
    EL_TRY(el_path_join(&logs, out->text, "logs", err));
    return el_make_folder(logs.text, err);
}

el_status el_chaos_log_path(el_path *out, const char *work_dir, const char *name, el_error *err)
{
    return el_path_format(out, err, "%s/logs/%s.log", work_dir, name);
}

/* Gives "" if the file cannot be read. */
static void read_last_line(char *out, size_t size, const char *path)
{
    char *text;
    size_t length;
    el_error ignored;
    *out = '\0';
    if (el_read_file(path, QUOTED_LOG_LIMIT_BYTES, EL_IO, &text, &length, &ignored) != EL_OK)
        return;
    while (length > 0 && text[length - 1] == '\n')
        text[--length] = '\0';
    const char *newline = strrchr(text, '\n');
    el_copy(out, size, newline ? newline + 1 : text);
    el_make_printable(out);
    free(text);
}

el_status el_chaos_fail_for_exit(const char *work_dir, const char *name, int wait_status,
                                 el_error *err)
{
    el_path log;
    EL_TRY(el_chaos_log_path(&log, work_dir, name, err));
    char ending[128];
    el_describe_exit(ending, sizeof ending, wait_status);
    char line[512];
    read_last_line(line, sizeof line, log.text);
    return el_fail(err, EL_IO, "%s %s; %s %s%s", name, ending, log.text,
                   *line ? "ends with: " : "is empty", line);
}
