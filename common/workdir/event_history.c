#include "common/workdir/event_history.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/workdir/event_runs.h"

enum { BLOCK_BYTES = 1 << 20, MERGED_BYTES = 256 };

/* Untouched pages cost nothing, so the buffers have their full sizes from the start. */
typedef struct {
    double last_time; /* of the earlier history, until a later line has come; then 0 */
    size_t used;
    char block[BLOCK_BYTES];
    char text[EL_HISTORY_LIMIT_BYTES];
} history_draft;

static void make_room(history_draft *h, size_t bytes)
{
    if (h->used + bytes <= sizeof h->text) return;
    char *cut = h->text + sizeof h->text / 4;
    char *newline = memchr(cut, '\n', (size_t)(h->text + h->used - cut));
    h->used -= (size_t)(newline + 1 - h->text);
    memmove(h->text, newline + 1, h->used);
}

static el_status add_run(history_draft *h, const el_event_run *run, el_error *err)
{
    size_t bytes = (size_t)(run->end - run->last);
    make_room(h, bytes + MERGED_BYTES);
    memcpy(h->text + h->used, run->last, bytes);
    h->used += bytes;
    if (run->lines == 1) return EL_OK;

    /* The field takes the place of the closing brace. */
    json_t *field = json_pack("{s:o}", "merged", el_event_run_merge(run, run->lines));
    char *at = h->text + h->used - strlen("}\n");
    size_t length = field ? json_dumpb(field, at + 1, MERGED_BYTES, JSON_REAL_PRECISION(9)) : 0;
    json_decref(field);
    if (length == 0 || length > MERGED_BYTES) return el_fail_nomem(err, "rotating the events");
    at[0] = ',';
    at[1] = ' ';
    at[length + 1] = '\n';
    h->used += length;
    return EL_OK;
}

/* A line that is longer than a block is passed over. */
static el_status add_lines(history_draft *h, int fd, const char *path, double *out_time,
                           el_error *err)
{
    el_event_scanner scanner = {0};
    for (off_t offset = 0;;) {
        ssize_t got = pread(fd, h->block, sizeof h->block, offset);
        if (got < 0) return el_fail_errno(err, EL_IO, "cannot read %s", path);
        if (got == 0) return EL_OK;
        const char *newline = memrchr(h->block, '\n', (size_t)got);
        offset += newline ? newline + 1 - h->block : got;
        for (const char *next = h->block; newline && next <= newline;) {
            el_event_run run = el_event_run_next(&scanner, next, newline + 1);
            next = run.end;
            if (run.time <= h->last_time) continue;
            h->last_time = 0;
            *out_time = run.time;
            EL_TRY(add_run(h, &run, err));
        }
    }
}

static el_status add_file(history_draft *h, const char *path, el_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return errno == ENOENT ? EL_OK : el_fail_errno(err, EL_IO, "cannot read %s", path);
    double time = 0;
    el_status status = add_lines(h, fd, path, &time, err);
    h->last_time = time;
    close(fd);
    return status;
}

el_status el_event_history_extend(const char *path, el_error *err)
{
    el_path history;
    EL_TRY(el_path_format(&history, err, "%s" EL_HISTORY_SUFFIX, path));
    history_draft *draft = calloc(1, sizeof *draft);
    if (!draft) return el_fail_nomem(err, "rotating the events");
    el_status status = add_file(draft, history.text, err);
    if (status == EL_OK) status = add_file(draft, path, err);
    if (status == EL_OK) status = el_replace_file(history.text, draft->text, draft->used, err);
    free(draft);
    return status;
}
