/* A month of preemptions leaves thousands of files, so none is kept open. Every node logs every
 * step, so most lines are repeats, and those are told without parsing them. */
#include "agent/monitor/chronicle.h"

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

struct el_chronicle {
    el_path folder;
    json_t *known;    /* the names of the files that have a source */
    source **sources; /* first those with a line, the earliest last; then the others */
    size_t count, ready;
    el_tally tally;
    el_timeline timeline;
};

el_status el_chronicle_create(const char *work_dir, el_chronicle **out, el_error *err)
{
    el_chronicle *c = calloc(1, sizeof *c);
    if (!c) return el_fail_nomem(err, "reading events");
    c->known = json_object();
    el_status status =
        c->known ? el_timeline_init(&c->timeline, err) : el_fail_nomem(err, "reading events");
    if (status == EL_OK) status = el_path_join(&c->folder, work_dir, "events", err);
    if (status != EL_OK) {
        el_chronicle_destroy(c);
        return status;
    }
    *out = c;
    return EL_OK;
}

void el_chronicle_destroy(el_chronicle *c)
{
    if (!c) return;
    for (size_t i = 0; i < c->count; i++) {
        free(c->sources[i]->buffer);
        free(c->sources[i]);
    }
    free(c->sources);
    json_decref(c->known);
    el_tally_deinit(&c->tally);
    el_timeline_deinit(&c->timeline);
    free(c);
}

static el_status add_source(el_chronicle *c, const char *name, el_error *err)
{
    source **grown = realloc(c->sources, (c->count + 1) * sizeof *grown);
    if (grown) c->sources = grown;
    source *s = grown ? calloc(1, sizeof *s) : NULL;
    if (!s || json_object_set_new_nocheck(c->known, name, json_true()) != 0) {
        free(s);
        return el_fail_nomem(err, "reading events");
    }
    el_format(s->node, sizeof s->node, "%.*s", (int)(strlen(name) - strlen(SUFFIX)), name);
    c->sources[c->count++] = s;
    return EL_OK;
}

static el_status find_sources(el_chronicle *c, el_error *err)
{
    DIR *folder = opendir(c->folder.text);
    if (!folder) return el_fail_errno(err, EL_INVALID, "cannot list %s", c->folder.text);
    el_status status = EL_OK;
    for (const struct dirent *entry; status == EL_OK && (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && el_ends_with(entry->d_name, SUFFIX) &&
            !json_object_get(c->known, entry->d_name))
            status = add_source(c, entry->d_name, err);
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
static el_status refill(const el_chronicle *c, source *s, el_error *err)
{
    el_path path;
    EL_TRY(el_path_format(&path, err, "%s/%s" SUFFIX, c->folder.text, s->node));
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
static void line_up(el_chronicle *c)
{
    source *s = c->sources[c->ready];
    if (!s->buffer) return;
    s->next = rawmemchr(s->line, '\n');
    *s->next++ = '\0';
    if (el_starts_with(s->line, OPENING)) s->time = strtod(s->line + strlen(OPENING), NULL);
    size_t at = c->ready++;
    for (; at > 0 && c->sources[at - 1]->time < s->time; at--)
        c->sources[at] = c->sources[at - 1];
    c->sources[at] = s;
}

static int64_t number_after(const char *line, const char *label)
{
    const char *found = strstr(line, label);
    return found ? strtoll(found + strlen(label), NULL, 10) : 0;
}

static void take_line(el_chronicle *c, const source *s)
{
    int64_t step = number_after(s->line, "\"event\": \"step\", \"step\": ");
    if (step > 0 &&
        !el_tally_wants_step(&c->tally, s->node, step, number_after(s->line, "\"generation\": ")))
        return;
    json_t *event = json_loads(s->line, 0, NULL);
    if (json_is_number(json_object_get(event, "time")))
        el_timeline_add(&c->timeline, &c->tally, s->node, event);
    json_decref(event);
}

static el_status wake_sources(el_chronicle *c, el_error *err)
{
    for (size_t i = c->ready; i < c->count; i++) {
        source *s = c->sources[i];
        EL_TRY(refill(c, s, err));
        c->sources[i] = c->sources[c->ready];
        c->sources[c->ready] = s;
        line_up(c);
    }
    return EL_OK;
}

el_status el_chronicle_update(el_chronicle *c, uint64_t deadline_ms, bool *complete, el_error *err)
{
    EL_TRY(find_sources(c, err));
    EL_TRY(wake_sources(c, err));
    for (size_t lines = 1; c->ready > 0; lines++) {
        if (lines % LINES_BETWEEN_LOOKS == 0 && el_now_ms() >= deadline_ms) break;
        source *s = c->sources[--c->ready];
        take_line(c, s);
        s->line = s->next;
        if (s->line == s->end) EL_TRY(refill(c, s, err));
        line_up(c);
    }
    *complete = c->ready == 0;
    return EL_OK;
}

const el_tally *el_chronicle_tally(const el_chronicle *c)
{
    return &c->tally;
}

const el_timeline *el_chronicle_timeline(const el_chronicle *c)
{
    return &c->timeline;
}
