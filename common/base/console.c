#include "common/base/console.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/spool.h"
#include "common/base/text.h"

typedef struct {
    int fd;
    const char *name;
    _Atomic(el_spool *) spool; /* NULL until it is needed */
} console_stream;

/* Like the descriptors, these belong to the process. */
static struct {
    pthread_mutex_t lock; /* for starting a thread */
    _Atomic pid_t pid;    /* a forked child has none of the threads, and writes directly */
    console_stream output, error;
} console = {.lock = PTHREAD_MUTEX_INITIALIZER,
             .output = {STDOUT_FILENO, "standard output", NULL},
             .error = {STDERR_FILENO, "standard error", NULL}};

static console_stream *stream_of(int fd)
{
    return fd == STDOUT_FILENO ? &console.output : &console.error;
}

static el_spool *running_spool(console_stream *stream)
{
    return stream->spool && console.pid == getpid() ? stream->spool : NULL;
}

/* In whole lines and pieces that a pipe keeps together, as other processes may write there too. */
static bool write_lines(int fd, const char *bytes, size_t count)
{
    while (count > 0) {
        const char *newline = count > PIPE_BUF ? memrchr(bytes, '\n', PIPE_BUF) : NULL;
        ssize_t wrote = write(fd, bytes, newline ? (size_t)(newline + 1 - bytes) : count);
        if (wrote < 0 && errno == EAGAIN) {
            if (poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1) < 0) return false;
        } else if (wrote < 0 && errno != EINTR) {
            return false;
        }
        bytes += EL_MAX(wrote, 0);
        count -= (size_t)EL_MAX(wrote, 0);
    }
    return true;
}

static bool write_item(void *user, const el_spool_item *item, uint64_t *out_kept)
{
    const console_stream *stream = user;
    *out_kept = 0;
    return write_lines(stream->fd, item->body, item->body_bytes);
}

static void add(console_stream *stream, el_spool_kind kind, const char *bytes, size_t count);

static void tell_of_loss(void *user, uint64_t lines)
{
    const console_stream *stream = user;
    char text[256];
    el_format(text, sizeof text,
              "%s: warning: %" PRIu64 " line%s of %s were lost, as it was blocked or failing\n",
              program_invocation_short_name, lines, el_plural(lines), stream->name);
    add(&console.error, EL_SPOOL_RARE_LINES, text, strlen(text));
}

static void drain_at_exit(void)
{
    el_console_drain(EL_CONSOLE_PATIENCE_MS);
}

/* NULL where there can be no thread. */
static el_spool *start_spool(console_stream *stream)
{
    pid_t none = 0;
    if (atomic_compare_exchange_strong(&console.pid, &none, getpid())) (void)atexit(drain_at_exit);
    if (console.pid != getpid()) return NULL;
    pthread_mutex_lock(&console.lock);
    el_spool *spool = stream->spool;
    el_error ignored;
    const el_spool_sink sink = {write_item, tell_of_loss, stream};
    if (!spool && el_spool_create(&sink, &spool, &ignored) == EL_OK) stream->spool = spool;
    pthread_mutex_unlock(&console.lock);
    return spool;
}

static void add(console_stream *stream, el_spool_kind kind, const char *bytes, size_t count)
{
    el_spool *spool = start_spool(stream);
    if (spool)
        (void)el_spool_add(spool, &(el_spool_item){kind, "", bytes, 0, count});
    else
        (void)write_lines(stream->fd, bytes, count);
}

void el_console_stay_direct(void)
{
    console.pid = -1;
}

void el_console_write(int fd, const char *bytes, size_t count)
{
    add(stream_of(fd), EL_SPOOL_LINES, bytes, count);
}

void el_console_write_message(const char *bytes, size_t count)
{
    add(&console.error, EL_SPOOL_RARE_LINES, bytes, count);
    el_console_settle();
}

void el_console_settle(void)
{
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        el_spool *spool = running_spool(stream_of(fd));
        if (spool) el_spool_settle(spool);
    }
}

void el_console_drain(uint64_t patience_ms)
{
    el_spool *output = running_spool(&console.output);
    if (output) (void)el_spool_drain(output, patience_ms);
    uint64_t lost = output ? el_spool_abandon(output) : 0;
    if (lost > 0) tell_of_loss(&console.output, lost);
    el_spool *error = running_spool(&console.error);
    if (error) (void)el_spool_drain(error, patience_ms);
}

uint64_t el_console_take_lost(int fd)
{
    el_spool *spool = running_spool(stream_of(fd));
    return spool ? el_spool_take_lost(spool) : 0;
}
