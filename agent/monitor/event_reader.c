/* A month of preemptions leaves thousands of files, so none is kept open. Every node logs every
 * step, so most lines are repeats, and those are told without parsing them. */
#include "agent/monitor/event_reader.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/text.h"

#define SUFFIX ".jsonl"
#define OPENING "{\"time\": "

enum { FIRST_READ_BYTES = 16 << 10, LINE_LIMIT_BYTES = 1 << 20, LINES_BETWEEN_LOOKS = 1024 };

typedef struct {
    char node[NAME_MAX + 1];
    off_t offset; /* of what follows the buffer */
    char *buffer; /* whole lines, or NULL */
    char *line, *next, *end;
    double time; /* of `line` */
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

static bool read_lines(source *s, int fd)
{
    for (size_t bytes = FIRST_READ_BYTES;; bytes = EL_MIN(8 * bytes, LINE_LIMIT_BYTES)) {
        char *grown = realloc(s->buffer, bytes);
        if (!grown) return false;
        s->buffer = grown;
        ssize_t got = pread(fd, s->buffer, bytes, s->offset);
        if (got < 0) return false;
        char *newline = memrchr(s->buffer, '\n', (size_t)got);
        s->line = s->buffer;
        s->end = newline ? newline + 1 : s->buffer;
        s->offset += s->end - s->line;
        if (newline || (size_t)got < bytes) return true;
        if (bytes == LINE_LIMIT_BYTES) s->offset += got;
    }
}

/* Leaves the source without a buffer if it has no whole line just now. */
static el_status refill(const el_event_reader *reader, source *s, el_error *err)
{
    el_path path;
    EL_TRY(el_path_format(&path, err, "%s/%s" SUFFIX, reader->folder.text, s->node));
    int fd = open(path.text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    bool read = fd >= 0 && read_lines(s, fd);
    bool is_no_file = !read && (errno == ENOENT || errno == EISDIR || errno == ESPIPE);
    el_status status =
        read || is_no_file ? EL_OK : el_fail_errno(err, EL_IO, "cannot read %s", path.text);
    el_close(&fd);
    if (read && s->line < s->end) return EL_OK;
    free(s->buffer);
    s->buffer = s->line = s->end = NULL;
    return status;
}

/* Moves the source at index `ready` among those that have a line, if it has one. */
static void line_up(el_event_reader *reader)
{
    source *s = reader->sources[reader->ready];
    if (!s->buffer) return;
    s->next = rawmemchr(s->line, '\n');
    *s->next++ = '\0';
    if (el_starts_with(s->line, OPENING)) s->time = strtod(s->line + strlen(OPENING), NULL);
    size_t at = reader->ready++;
    for (; at > 0 && reader->sources[at - 1]->time < s->time; at--)
        reader->sources[at] = reader->sources[at - 1];
    reader->sources[at] = s;
}

static int64_t number_after(const char *line, const char *label)
{
    const char *found = strstr(line, label);
    return found ? strtoll(found + strlen(label), NULL, 10) : 0;
}

static void take_line(el_event_reader *reader, const source *s)
{
    int64_t step = number_after(s->line, "\"event\": \"step\", \"step\": ");
    if (step > 0 && !el_job_progress_wants_step(&reader->progress, s->node, step,
                                                number_after(s->line, "\"generation\": ")))
        return;
    json_t *event = json_loads(s->line, 0, NULL);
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
    for (size_t lines = 1; reader->ready > 0; lines++) {
        if (lines % LINES_BETWEEN_LOOKS == 0 && el_now_ms() >= deadline_ms) break;
        source *s = reader->sources[--reader->ready];
        take_line(reader, s);
        s->line = s->next;
        if (s->line == s->end) EL_TRY(refill(reader, s, err));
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
