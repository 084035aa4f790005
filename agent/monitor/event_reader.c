/* A month of preemptions leaves thousands of files, so none is kept open. Every node logs every
 * step, so most lines are repeats, and those are told without parsing them. The other steps are
 * taken a run at a time.
 *
 * A node's events are its history file and then its live file. When either is replaced, both are
 * read again, passing over what is no later than the last line that was taken. */
#include "agent/monitor/event_reader.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/workdir/event_history.h"
#include "common/workdir/event_runs.h"

#define SUFFIX ".jsonl"

enum {
    LEAST_READ_BYTES = 16 << 10,
    MOST_READ_BYTES = 256 << 10,
    ALL_BUFFERS_BYTES = 16 << 20,
    LINE_LIMIT_BYTES = 1 << 20,
    RUNS_BETWEEN_LOOKS = 64,
};

/* Zero for a file that is not there. */
typedef struct {
    ino_t inode;
    off_t bytes;
} file_version;

typedef struct {
    char node[NAME_MAX + 1];
    file_version history; /* as it was when the reading began */
    bool is_live;         /* the history has been read */
    ino_t live_inode;     /* 0 until that file has been opened */
    off_t offset;         /* of what follows the buffer */
    char *buffer;         /* whole lines, or NULL */
    const char *next, *end;
    el_event_scanner scanner;
    el_event_run run; /* the next to be taken */
    double taken_time;
    bool is_rereading; /* until a line that is later than that */
} source;

struct el_event_reader {
    el_path folder;
    json_t *known;    /* the names of the files that have a source */
    source **sources; /* first those with a line, the earliest last; then the others */
    size_t count, ready;
    el_job_progress progress;
    el_timeline timeline;
};

el_status el_event_reader_create(const char *work_dir, el_event_reader **out, el_error *err)
{
    el_event_reader *reader = calloc(1, sizeof *reader);
    if (!reader) return el_fail_nomem(err, "reading events");
    reader->known = json_object();
    el_status status = reader->known ? el_timeline_init(&reader->timeline, err)
                                     : el_fail_nomem(err, "reading events");
    if (status == EL_OK) status = el_path_join(&reader->folder, work_dir, "events", err);
    if (status != EL_OK) {
        el_event_reader_destroy(reader);
        return status;
    }
    *out = reader;
    return EL_OK;
}

void el_event_reader_destroy(el_event_reader *reader)
{
    if (!reader) return;
    for (size_t i = 0; i < reader->count; i++) {
        free(reader->sources[i]->buffer);
        free(reader->sources[i]);
    }
    free(reader->sources);
    json_decref(reader->known);
    el_job_progress_deinit(&reader->progress);
    el_timeline_deinit(&reader->timeline);
    free(reader);
}

static el_status add_source(el_event_reader *reader, const char *name, el_error *err)
{
    source **grown = realloc(reader->sources, (reader->count + 1) * sizeof *grown);
    if (grown) reader->sources = grown;
    source *s = grown ? calloc(1, sizeof *s) : NULL;
    if (!s || json_object_set_new_nocheck(reader->known, name, json_true()) != 0) {
        free(s);
        return el_fail_nomem(err, "reading events");
    }
    el_format(s->node, sizeof s->node, "%.*s", (int)(strlen(name) - strlen(SUFFIX)), name);
    reader->sources[reader->count++] = s;
    return EL_OK;
}

static el_status find_sources(el_event_reader *reader, el_error *err)
{
    DIR *folder = opendir(reader->folder.text);
    if (!folder) return el_fail_errno(err, EL_INVALID, "cannot list %s", reader->folder.text);
    el_status status = EL_OK;
    for (const struct dirent *entry; status == EL_OK && (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && el_ends_with(entry->d_name, SUFFIX) &&
            !json_object_get(reader->known, entry->d_name))
            status = add_source(reader, entry->d_name, err);
    closedir(folder);
    return status;
}

static bool read_lines(source *s, int fd, size_t bytes)
{
    for (;; bytes = EL_MIN(8 * bytes, LINE_LIMIT_BYTES)) {
        char *grown = realloc(s->buffer, bytes);
        if (!grown) return false;
        s->buffer = grown;
        ssize_t got = pread(fd, s->buffer, bytes, s->offset);
        if (got < 0) return false;
        char *newline = memrchr(s->buffer, '\n', (size_t)got);
        s->next = s->buffer;
        s->end = newline ? newline + 1 : s->buffer;
        s->offset += s->end - s->next;
        if (newline || (size_t)got < bytes) return true;
        if (bytes == LINE_LIMIT_BYTES) s->offset += got;
    }
}

static void begin_file(source *s, bool is_live)
{
    s->is_live = is_live;
    s->live_inode = 0;
    s->offset = 0;
    s->scanner = (el_event_scanner){0};
    s->is_rereading = s->taken_time > 0;
}

/* Asked after `fd` was opened: a rotation replaces the history first, and then the live file. */
static bool was_replaced(source *s, int fd, const char *history_path)
{
    struct stat info;
    file_version before = s->history;
    s->history = stat(history_path, &info) == 0 ? (file_version){info.st_ino, info.st_size}
                                                : (file_version){0};
    if (s->history.inode != before.inode || s->history.bytes != before.bytes) return true;
    if (!s->is_live || fd < 0 || fstat(fd, &info) != 0) return false;
    if (s->live_inode == 0) s->live_inode = info.st_ino;
    return info.st_ino != s->live_inode || info.st_size < s->offset;
}

/* Sets *again if the source has moved on to another file instead. */
static el_status read_file(const el_event_reader *reader, source *s, bool *again, el_error *err)
{
    el_path live, history;
    EL_TRY(el_path_format(&live, err, "%s/%s" SUFFIX, reader->folder.text, s->node));
    EL_TRY(el_path_format(&history, err, "%s" EL_HISTORY_SUFFIX, live.text));
    const char *path = s->is_live ? live.text : history.text;
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    int cause = errno;
    bool replaced = was_replaced(s, fd, history.text);
    errno = cause;
    size_t bytes = EL_MIN(ALL_BUFFERS_BYTES / reader->count, MOST_READ_BYTES);
    bool read = replaced || (fd >= 0 && read_lines(s, fd, EL_MAX(bytes, LEAST_READ_BYTES)));
    bool is_no_file =
        !read && (errno == ENOENT || errno == ESTALE || errno == EISDIR || errno == ESPIPE);
    el_status status =
        read || is_no_file ? EL_OK : el_fail_errno(err, EL_IO, "cannot read %s", path);
    el_close(&fd);
    if (!read) s->next = s->end = NULL;
    *again = status == EL_OK && s->next == s->end && (replaced || !s->is_live);
    if (*again) begin_file(s, !replaced);
    return status;
}

/* Leaves the source without a buffer if it has no whole line just now. */
static el_status refill(const el_event_reader *reader, source *s, el_error *err)
{
    el_status status = EL_OK;
    s->next = s->end = NULL;
    for (bool again = true; again && status == EL_OK;)
        status = read_file(reader, s, &again, err);
    if (s->next != s->end) return EL_OK;
    free(s->buffer);
    s->next = s->end = s->buffer = NULL;
    return status;
}

/* Moves the source at index `ready` among those that have a line, if it has one. */
static void line_up(el_event_reader *reader)
{
    source *s = reader->sources[reader->ready];
    if (!s->buffer) return;
    s->run = el_event_run_next(&s->scanner, s->next, s->end);
    s->next = s->run.end;
    size_t at = reader->ready++;
    for (; at > 0 && reader->sources[at - 1]->run.time < s->run.time; at--)
        reader->sources[at] = reader->sources[at - 1];
    reader->sources[at] = s;
}

static void take_run(el_event_reader *reader, source *s)
{
    const el_event_run *run = &s->run;
    if (s->is_rereading && run->time <= s->taken_time) return;
    s->is_rereading = false;
    if (run->time > 0) s->taken_time = run->time;
    if (run->step > 0 &&
        !el_job_progress_wants_step(&reader->progress, s->node, run->step, run->generation))
        return;
    json_t *event = json_loadb(run->last, (size_t)(run->end - run->last), 0, NULL);
    int64_t steps = el_job_progress_new_steps(&reader->progress, run->step, run->lines);
    if (steps > 1) (void)json_object_set_new(event, "merged", el_event_run_merge(run, steps));
    if (json_is_number(json_object_get(event, "time")))
        el_timeline_add(&reader->timeline, &reader->progress, s->node, event);
    json_decref(event);
}

static el_status wake_sources(el_event_reader *reader, el_error *err)
{
    for (size_t i = reader->ready; i < reader->count; i++) {
        source *s = reader->sources[i];
        EL_TRY(refill(reader, s, err));
        reader->sources[i] = reader->sources[reader->ready];
        reader->sources[reader->ready] = s;
        line_up(reader);
    }
    return EL_OK;
}

el_status el_event_reader_update(el_event_reader *reader, uint64_t deadline_ms, bool *complete,
                                 el_error *err)
{
    EL_TRY(find_sources(reader, err));
    EL_TRY(wake_sources(reader, err));
    for (size_t runs = 1; reader->ready > 0; runs++) {
        if (runs % RUNS_BETWEEN_LOOKS == 0 && el_now_ms() >= deadline_ms) break;
        source *s = reader->sources[--reader->ready];
        take_run(reader, s);
        if (s->next == s->end) EL_TRY(refill(reader, s, err));
        line_up(reader);
    }
    *complete = reader->ready == 0;
    return EL_OK;
}

const el_job_progress *el_event_reader_tally(const el_event_reader *reader)
{
    return &reader->progress;
}

const el_timeline *el_event_reader_timeline(const el_event_reader *reader)
{
    return &reader->timeline;
}
