#include "agent/supervise/logs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/supervise/command.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"

enum { ERROR_FILE_LIMIT_BYTES = 1 << 20, TURN_MS = 20 };

static const char *const STREAM_FILES[] = {"stdout.log", "stderr.log"};

static el_status make_folder(el_logs *logs, const el_agent_options *options, el_error *err)
{
    const el_script_options *script = &options->script;
    if (*logs->folder.text || (script->log_dir && el_same(script->log_dir, "/dev/null")))
        return EL_OK;
    el_path path;
    EL_TRY(script->log_dir ? el_path_format(&path, err, "%s", script->log_dir)
                           : el_path_join(&path, options->work_dir.text, "logs", err));
    if (el_make_folder(path.text, err) != EL_OK) return err->status = EL_INVALID;
    EL_TRY(el_path_format(&path, err, "%s/%s_XXXXXX", path.text, script->run_id));
    if (!mkdtemp(path.text)) return el_fail_errno(err, EL_INVALID, "cannot make %s", path.text);
    if (script->streams[EL_STDOUT].redirected || script->streams[EL_STDERR].redirected)
        el_log("the workers' logs are in %s", path.text);
    return el_path_resolve(&logs->folder, path.text, err);
}

/* `name` within the folder of the worker's present attempt; false if there is none. */
static bool find(const el_logs *logs, size_t local_rank, const char *name, el_path *out)
{
    int64_t attempts = logs->workers[local_rank].attempts;
    return *logs->folder.text && attempts > 0 &&
           el_format(out->text, sizeof out->text, "%s/attempt_%" PRId64 "/%zu/%s",
                     logs->folder.text, attempts - 1, local_rank, name);
}

static el_status make_prefix(el_echo *echo, const el_script_options *script, size_t local_rank,
                             size_t rank, el_error *err)
{
    const char *template = getenv("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
    char numbers[2][24];
    el_format(numbers[0], sizeof numbers[0], "%zu", local_rank);
    el_format(numbers[1], sizeof numbers[1], "%zu", rank);
    const char *pairs[] = {"role_name",  script->role ? script->role : "default",
                           "local_rank", numbers[0],
                           "rank",       numbers[1],
                           NULL};
    char *prefix =
        el_substitute(template && *template ? template : "[${role_name}${local_rank}]:", pairs);
    if (!prefix) return el_fail_nomem(err, "starting a worker");
    el_copy(echo->prefix, sizeof echo->prefix, prefix);
    free(prefix);
    return EL_OK;
}

static el_status open_file(const char *path, int flags, int *out_fd, el_error *err)
{
    *out_fd = open(path, flags | O_CREAT | O_CLOEXEC, 0666);
    return *out_fd >= 0 ? EL_OK : el_fail_errno(err, EL_IO, "cannot write %s", path);
}

static el_status open_stream(el_logs *logs, const el_script_options *script, size_t local_rank,
                             size_t rank, size_t stream, bool watched, el_path *out, el_error *err)
{
    const el_stream_options *wish = &script->streams[stream];
    bool redirected = wish->redirected >> local_rank & 1;
    bool teed = wish->teed >> local_rank & 1;
    bool hidden = script->hidden >> local_rank & 1;
    el_copy(out->text, sizeof out->text, hidden ? "/dev/null" : "");
    if (!(redirected || watched) || !find(logs, local_rank, STREAM_FILES[stream], out))
        return EL_OK;
    if (hidden || (redirected && !teed)) return EL_OK;

    el_echo *echo = &logs->workers[local_rank].echoes[stream];
    *echo = (el_echo){.console = STDOUT_FILENO + (int)stream, .duplicates = -1};
    EL_TRY(open_file(out->text, O_RDONLY, &echo->file, err));
    echo->open = true;
    if (teed) EL_TRY(make_prefix(echo, script, local_rank, rank, err));
    if (!teed || !wish->duplicate_filters) return EL_OK;
    el_path path;
    el_path_parent(&path, out->text);
    EL_TRY(el_path_format(&path, err, "%s/../filtered_%s", path.text, STREAM_FILES[stream]));
    EL_TRY(open_file(path.text, O_WRONLY | O_APPEND, &echo->duplicates, err));
    echo->filters = wish->duplicate_filters;
    return EL_OK;
}

static void close_attempt(el_logs *logs, size_t local_rank, uint64_t deadline_ms)
{
    el_path path;
    for (size_t i = 0; i < EL_STREAMS; i++)
        if (!el_echo_close(&logs->workers[local_rank].echoes[i], deadline_ms) && i == EL_STDOUT &&
            find(logs, local_rank, STREAM_FILES[i], &path))
            el_warn("the console has fallen behind; the rest is in %s", path.text);
    /* These fail, as they should, for a folder that holds anything. */
    if (!find(logs, local_rank, "", &path) || rmdir(path.text) != 0) return;
    el_format(path.text, sizeof path.text, "%s/attempt_%" PRId64, logs->folder.text,
              logs->workers[local_rank].attempts - 1);
    (void)rmdir(path.text);
}

el_status el_logs_open(el_logs *logs, const el_agent_options *options, size_t local_rank,
                       size_t rank, bool watched, uint64_t deadline_ms, el_log_paths *out,
                       el_error *err)
{
    close_attempt(logs, local_rank, deadline_ms);
    EL_TRY(make_folder(logs, options, err));
    logs->workers[local_rank].attempts++;
    el_path folder;
    if (find(logs, local_rank, "", &folder)) EL_TRY(el_make_folder(folder.text, err));
    if (!find(logs, local_rank, "error.json", &out->error_file)) *out->error_file.text = '\0';
    for (size_t i = 0; i < EL_STREAMS; i++)
        EL_TRY(open_stream(logs, &options->script, local_rank, rank, i, watched, &out->streams[i],
                           err));
    return EL_OK;
}

void el_logs_service(el_logs *logs)
{
    if (!*logs->folder.text) return;
    uint64_t until_ms = el_now_ms() + TURN_MS;
    for (size_t local_rank = 0; local_rank < EL_WORKER_LIMIT; local_rank++)
        for (size_t i = 0; i < EL_STREAMS; i++)
            el_echo_service(&logs->workers[local_rank].echoes[i], until_ms);
}

void el_logs_end(el_logs *logs, size_t local_rank)
{
    el_echo *echoes = logs->workers[local_rank].echoes;
    for (el_echo *echo = echoes; echo < echoes + EL_STREAMS; echo++) {
        echo->complete = true;
        el_echo_service(echo, el_now_ms() + 1);
    }
}

void el_logs_deinit(el_logs *logs, uint64_t deadline_ms)
{
    for (size_t local_rank = 0; local_rank < EL_WORKER_LIMIT; local_rank++)
        close_attempt(logs, local_rank, deadline_ms);
    if (*logs->folder.text) (void)rmdir(logs->folder.text);
}

uint64_t el_logs_bytes(const el_logs *logs, size_t local_rank)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < EL_STREAMS; i++) {
        el_path path;
        struct stat info;
        if (find(logs, local_rank, STREAM_FILES[i], &path) && stat(path.text, &info) == 0)
            bytes += (uint64_t)info.st_size;
    }
    return bytes;
}

bool el_logs_error(const el_logs *logs, size_t local_rank, int64_t *time_us, char *message,
                   size_t size)
{
    el_path path;
    struct stat info;
    if (!find(logs, local_rank, "error.json", &path) || stat(path.text, &info) != 0 ||
        !S_ISREG(info.st_mode))
        return false;
    /* The time within the file has only whole seconds. */
    *time_us = info.st_mtim.tv_sec * 1000000 + info.st_mtim.tv_nsec / 1000;
    json_t *file =
        info.st_size <= ERROR_FILE_LIMIT_BYTES ? json_load_file(path.text, 0, NULL) : NULL;
    const json_t *inner = json_object_get(file, "message");
    const char *text = el_json_text(json_is_object(inner) ? inner : file, "message");
    el_format(message, size, "%.*s", (int)strcspn(text, "\n"), text);
    el_make_printable(message);
    json_decref(file);
    return true;
}
