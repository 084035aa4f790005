#include "agent/supervise/logs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/supervise/command.h"
#include "common/base/console.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/text.h"

enum { ERROR_FILE_LIMIT_BYTES = 1 << 20, ANSWER_MS = 1000, CLOSE_PATIENCE_MS = 5000 };

static const char *const STREAM_FILES[] = {"stdout.log", "stderr.log"};

/* What the writer's thread has found out about a path. */
typedef struct {
    el_status status;
    el_error text;
    int64_t time_us;
} file_answer;

/* The asker may give up, so whichever of the two threads is last frees this. */
typedef struct {
    atomic_int holders;
    void (*find)(const char *path, file_answer *out);
    el_path path;
    file_answer answer;
} file_query;

static void release(file_query *query)
{
    if (atomic_fetch_sub(&query->holders, 1) == 1) free(query);
}

static el_status run_query(const el_write_task *task, const char *root, el_error *err)
{
    (void)root, (void)err;
    file_query *query = task->user;
    query->find(query->path.text, &query->answer);
    release(query);
    return EL_OK;
}

/* False if no answer came in time. */
static bool ask(const el_logs *logs, void (*find)(const char *, file_answer *), const el_path *name,
                file_answer *out)
{
    file_query *query = malloc(sizeof *query);
    if (!query) return false;
    *query = (file_query){.holders = 2, .find = find};
    if (el_path_join(&query->path, logs->root.text, name->text, &out->text) != EL_OK ||
        !el_async_writer_submit(logs->files, &(el_write_task){.run = run_query, .user = query})) {
        free(query);
        return false;
    }
    bool answered = el_spool_wait(el_async_writer_spool(logs->files), ANSWER_MS);
    if (answered) *out = query->answer;
    release(query);
    return answered;
}

static void make_folder(const char *path, file_answer *out)
{
    out->status = el_make_folder(path, &out->text);
}

static void make_private_folder(const char *path, file_answer *out)
{
    el_path parent;
    el_path_parent(&parent, path);
    make_folder(parent.text, out);
    if (out->status == EL_OK && mkdir(path, 0700) != 0)
        out->status = el_fail_errno(&out->text, EL_IO, "cannot make %s", path);
}

/* Workers may change their current folder, so the root is absolute. */
static el_status choose_folder(el_logs *logs, const el_agent_options *options, el_error *err)
{
    const el_script_options *script = &options->script;
    const char *root = script->log_dir ? script->log_dir : options->work_dir.text;
    if (*root != '/' && !getcwd(logs->root.text, sizeof logs->root.text))
        return el_fail_errno(err, EL_INVALID, "cannot tell the current folder");
    EL_TRY(*root == '/' ? el_path_format(&logs->root, err, "%s", root)
                        : el_path_join(&logs->root, logs->root.text, root, err));
    return el_path_format(&logs->folder, err, "%s%s_%08" PRIx32, script->log_dir ? "" : "logs/",
                          script->run_id, (uint32_t)el_token_create());
}

static el_status start_files(el_logs *logs, const el_agent_options *options, el_error *err)
{
    const el_script_options *script = &options->script;
    if (logs->files || !script->program.path ||
        (script->log_dir && el_same(script->log_dir, "/dev/null")))
        return EL_OK;
    EL_TRY(choose_folder(logs, options, err));
    EL_TRY(el_async_writer_create(logs->root.text, "workers' logs", &logs->files, err));
    file_answer made;
    if (ask(logs, make_private_folder, &logs->folder, &made) && made.status != EL_OK &&
        script->log_dir)
        return el_fail(err, EL_INVALID, "%s", made.text.message);
    el_path path;
    EL_TRY(el_path_join(&path, logs->root.text, logs->folder.text, err));
    if (script->streams[EL_STDOUT].redirected || script->streams[EL_STDERR].redirected)
        el_log("the workers' logs are in %s", path.text);
    return EL_OK;
}

/* `name` within the folder of the worker's present attempt; false if there is none. */
static bool find(const el_logs *logs, size_t local_rank, const char *name, el_path *out)
{
    int64_t attempts = logs->attempts[local_rank];
    return logs->files && attempts > 0 &&
           el_format(out->text, sizeof out->text, "%s/attempt_%" PRId64 "/%zu/%s",
                     logs->folder.text, attempts - 1, local_rank, name);
}

static el_status make_prefix(el_relay_route *route, const el_script_options *script,
                             size_t local_rank, size_t rank, el_error *err)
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
    el_copy(route->prefix, sizeof route->prefix, prefix);
    free(prefix);
    return EL_OK;
}

static el_status discard(el_logs *logs, int *out_fd, el_error *err)
{
    if (logs->null_fd <= 0) logs->null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    *out_fd = logs->null_fd;
    return *out_fd >= 0 ? EL_OK : el_fail_errno(err, EL_IO, "cannot write /dev/null");
}

static el_status open_stream(el_logs *logs, const el_script_options *script, size_t local_rank,
                             size_t rank, size_t stream, bool watched, int *out_fd, el_error *err)
{
    const el_stream_options *wish = &script->streams[stream];
    bool redirected = wish->redirected >> local_rank & 1;
    bool teed = wish->teed >> local_rank & 1;
    bool hidden = script->hidden >> local_rank & 1;
    el_relay_route route = {.files = logs->files, .is_shown = !hidden && (teed || !redirected)};
    if (!(redirected || watched) || !find(logs, local_rank, STREAM_FILES[stream], &route.name)) {
        *out_fd = el_relay_console_fd(logs->relay, stream);
        return hidden ? discard(logs, out_fd, err) : EL_OK;
    }
    if (teed && !hidden) {
        logs->is_teed = true;
        route.filters = wish->duplicate_filters;
        EL_TRY(make_prefix(&route, script, local_rank, rank, err));
        EL_TRY(el_path_format(&route.duplicates_name, err, "%s/attempt_%" PRId64 "/filtered_%s",
                              logs->folder.text, logs->attempts[local_rank] - 1,
                              STREAM_FILES[stream]));
    }
    return el_relay_open(logs->relay, local_rank, stream, &route, out_fd, err);
}

/* The task's bytes name a folder, and `position` counts it and its parents. It stops, as it should,
 * at one that holds anything. */
static el_status remove_empty(const el_write_task *task, const char *root, el_error *err)
{
    el_path path;
    EL_TRY(el_path_join(&path, root, task->bytes, err));
    for (size_t i = 0; i < task->position && rmdir(path.text) == 0; i++)
        *strrchr(path.text, '/') = '\0';
    return EL_OK;
}

static void remove_if_empty(el_logs *logs, const el_path *name, size_t levels)
{
    (void)el_async_writer_submit(logs->files, &(el_write_task){.run = remove_empty,
                                                               .position = levels,
                                                               .bytes = name->text,
                                                               .count = strlen(name->text) + 1});
}

static void close_attempt(el_logs *logs, size_t local_rank)
{
    el_path name;
    if (!find(logs, local_rank, "", &name)) return;
    el_relay_close(logs->relay, local_rank);
    *strrchr(name.text, '/') = '\0';
    remove_if_empty(logs, &name, 2);
}

el_status el_logs_open(el_logs *logs, const el_agent_options *options, size_t local_rank,
                       size_t rank, bool watched, el_worker_output *out, el_error *err)
{
    if (!logs->relay) EL_TRY(el_relay_create(&logs->relay, err));
    close_attempt(logs, local_rank);
    EL_TRY(start_files(logs, options, err));
    logs->attempts[local_rank]++;
    *out->error_file.text = '\0';
    el_path name;
    file_answer made = {.status = EL_IO};
    if (find(logs, local_rank, "", &name) && ask(logs, make_folder, &name, &made) &&
        made.status != EL_OK)
        el_warn("%s; worker %zu starts without an error file", made.text.message, local_rank);
    if (made.status == EL_OK && find(logs, local_rank, "error.json", &name))
        EL_TRY(el_path_join(&out->error_file, logs->root.text, name.text, err));
    for (size_t i = 0; i < EL_STREAMS; i++)
        EL_TRY(open_stream(logs, &options->script, local_rank, rank, i, watched,
                           &out->stream_fds[i], err));
    return EL_OK;
}

void el_logs_catch_up(el_logs *logs, size_t local_rank, bool has_ended)
{
    if (!logs->relay) return;
    el_relay_catch_up(logs->relay, local_rank, has_ended);
    el_console_settle();
}

void el_logs_deinit(el_logs *logs, uint64_t tee_patience_ms)
{
    for (size_t local_rank = 0; local_rank < EL_WORKER_LIMIT; local_rank++)
        close_attempt(logs, local_rank);
    el_relay_destroy(logs->relay);
    if (logs->files) remove_if_empty(logs, &logs->folder, 1);
    (void)el_async_writer_destroy(logs->files, CLOSE_PATIENCE_MS);
    if (logs->null_fd > 0) close(logs->null_fd);
    if (logs->is_teed) el_console_drain(EL_MAX(tee_patience_ms, EL_CONSOLE_PATIENCE_MS));
}

uint64_t el_logs_bytes(const el_logs *logs, size_t local_rank)
{
    return logs->relay ? el_relay_bytes(logs->relay, local_rank) : 0;
}

uint64_t el_logs_take_lost(el_logs *logs)
{
    return logs->files ? el_spool_take_lost(el_async_writer_spool(logs->files)) : 0;
}

static void read_error_file(const char *path, file_answer *out)
{
    struct stat info;
    out->status = stat(path, &info) == 0 && S_ISREG(info.st_mode) ? EL_OK : EL_IO;
    if (out->status != EL_OK) return;
    /* The time within the file has only whole seconds. */
    out->time_us = info.st_mtim.tv_sec * 1000000 + info.st_mtim.tv_nsec / 1000;
    json_t *file = info.st_size <= ERROR_FILE_LIMIT_BYTES ? json_load_file(path, 0, NULL) : NULL;
    const json_t *inner = json_object_get(file, "message");
    const char *text = el_json_text(json_is_object(inner) ? inner : file, "message");
    el_format(out->text.message, sizeof out->text.message, "%.*s", (int)strcspn(text, "\n"), text);
    json_decref(file);
}

bool el_logs_error(const el_logs *logs, size_t local_rank, int64_t *time_us, char *message,
                   size_t size)
{
    el_path name;
    file_answer found;
    if (!find(logs, local_rank, "error.json", &name) ||
        !ask(logs, read_error_file, &name, &found) || found.status != EL_OK)
        return false;
    *time_us = found.time_us;
    el_copy(message, size, found.text.message);
    el_make_printable(message);
    return true;
}
