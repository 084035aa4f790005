#include "agent/supervise/relay.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <termios.h>
#include <unistd.h>

#include "common/base/console.h"
#include "common/base/text.h"
#include "common/base/thread.h"

enum {
    BLOCK_BYTES = 64 << 10, /* all that a pipe holds, so that no read splits a worker's write */
    CATCH_UP_BLOCKS = 32,   /* a terminal gives 4 KiB at a time, and a worker may never stop */
    SHARED = EL_WORKER_LIMIT,
    SLOTS = (EL_WORKER_LIMIT + 1) * EL_STREAMS,
    RESIZE_MS = 500,
};

/* The relay keeps the writing end too, so it never reads an end of file. */
typedef struct {
    int read_fd, write_fd;
    bool is_terminal;
    uint64_t bytes;
    el_relay_route route; /* without `files`, all goes to the console as it is */
    el_echo echo;
} relayed_stream;

struct el_relay {
    pthread_t thread;
    bool is_running;
    int wake_fd;
    int console_fds[EL_STREAMS];
    bool is_one_console; /* as after 2>&1: one queue then keeps the order of both streams */

    pthread_mutex_t lock; /* guards the rest */
    bool closing;
    relayed_stream *slots[SLOTS]; /* by local rank, then the two that all workers share */
    char block[BLOCK_BYTES];
};

static relayed_stream **slot_of(el_relay *relay, size_t local_rank, size_t stream)
{
    return &relay->slots[local_rank * EL_STREAMS + stream];
}

static int console_of(const el_relay *relay, size_t stream)
{
    return stream == EL_STDERR || relay->is_one_console ? STDERR_FILENO : STDOUT_FILENO;
}

static el_append_options log_file(const el_path *name)
{
    return (el_append_options){.name = name->text, .rotate_bytes = EL_LOG_ROTATE_BYTES};
}

/* Returns whether there was anything. */
static bool pass_block(el_relay *relay, relayed_stream *s)
{
    ssize_t got = s ? read(s->read_fd, relay->block, sizeof relay->block) : 0;
    if (got <= 0) return false;
    s->bytes += (uint64_t)got;
    if (!s->route.files) {
        el_console_write(s->echo.console, relay->block, (size_t)got);
        return true;
    }
    const el_append_options file = log_file(&s->route.name);
    el_async_writer_append(s->route.files, &file, relay->block, (size_t)got);
    if (s->route.is_shown) el_echo_add(&s->echo, relay->block, (size_t)got);
    return true;
}

static void pass_all(el_relay *relay, relayed_stream *s, bool has_ended)
{
    for (size_t i = 0; i < CATCH_UP_BLOCKS && pass_block(relay, s); i++) {
    }
    if (s && has_ended) el_echo_finish(&s->echo);
}

static void copy_window_size(const relayed_stream *s)
{
    struct winsize size;
    if (s->is_terminal && ioctl(s->echo.console, TIOCGWINSZ, &size) == 0)
        (void)ioctl(s->read_fd, TIOCSWINSZ, &size);
}

static void *run(void *argument)
{
    el_relay *relay = argument;
    pthread_mutex_lock(&relay->lock);
    while (!relay->closing) {
        struct pollfd fds[1 + SLOTS] = {{relay->wake_fd, POLLIN, 0}};
        size_t slots[1 + SLOTS];
        nfds_t count = 1;
        int timeout_ms = -1;
        for (size_t i = 0; i < SLOTS; i++) {
            if (!relay->slots[i]) continue;
            copy_window_size(relay->slots[i]);
            if (relay->slots[i]->is_terminal) timeout_ms = RESIZE_MS;
            slots[count] = i;
            fds[count++] = (struct pollfd){relay->slots[i]->read_fd, POLLIN, 0};
        }
        pthread_mutex_unlock(&relay->lock);
        (void)poll(fds, count, timeout_ms);
        if (fds[0].revents) (void)eventfd_read(relay->wake_fd, &(eventfd_t){0});
        pthread_mutex_lock(&relay->lock);
        for (nfds_t i = 1; i < count; i++)
            if (fds[i].revents) (void)pass_block(relay, relay->slots[slots[i]]);
    }
    pthread_mutex_unlock(&relay->lock);
    return NULL;
}

static void destroy_stream(relayed_stream *s)
{
    if (!s) return;
    el_close(&s->read_fd);
    el_close(&s->write_fd);
    free(s);
}

/* It changes no output, as the real terminal will see to that. */
static bool open_terminal(relayed_stream *s)
{
    const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    char name[64];
    struct termios settings;
    s->read_fd = posix_openpt(flags);
    if (s->read_fd >= 0 && unlockpt(s->read_fd) == 0 &&
        ptsname_r(s->read_fd, name, sizeof name) == 0 && (s->write_fd = open(name, flags)) >= 0 &&
        tcgetattr(s->write_fd, &settings) == 0) {
        settings.c_oflag &= ~(tcflag_t)OPOST;
        if (tcsetattr(s->write_fd, TCSANOW, &settings) == 0) return true;
    }
    el_close(&s->read_fd);
    el_close(&s->write_fd);
    return false;
}

static el_status create_stream(int console, bool as_terminal, relayed_stream **out, el_error *err)
{
    relayed_stream *s = malloc(sizeof *s);
    if (!s) return el_fail_nomem(err, "starting a worker");
    *s = (relayed_stream){.read_fd = -1, .write_fd = -1, .echo.console = console};
    s->is_terminal = as_terminal && open_terminal(s);
    int ends[2];
    if (!s->is_terminal && pipe2(ends, O_CLOEXEC) == 0) {
        s->read_fd = ends[0];
        s->write_fd = ends[1];
    }
    if (s->read_fd < 0 || fcntl(s->read_fd, F_SETFL, O_NONBLOCK) != 0) {
        el_status status = el_fail_errno(err, EL_IO, "cannot make a pipe for a worker's output");
        destroy_stream(s);
        return status;
    }
    copy_window_size(s);
    *out = s;
    return EL_OK;
}

static el_status share_console(el_relay *relay, el_error *err)
{
    struct statx info[EL_STREAMS] = {0};
    bool is_open[EL_STREAMS];
    /* From the cache, as the file may be on a mount that hangs. */
    for (size_t i = 0; i < EL_STREAMS; i++)
        is_open[i] = statx(STDOUT_FILENO + (int)i, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
                           STATX_TYPE | STATX_INO, &info[i]) == 0;
    relay->is_one_console = is_open[0] && is_open[1] && info[0].stx_ino == info[1].stx_ino &&
                            info[0].stx_dev_major == info[1].stx_dev_major &&
                            info[0].stx_dev_minor == info[1].stx_dev_minor;
    for (size_t i = 0; i < EL_STREAMS; i++) {
        bool is_null = S_ISCHR(info[i].stx_mode) &&
                       makedev(info[i].stx_rdev_major, info[i].stx_rdev_minor) == makedev(1, 3);
        if (is_null) continue;
        relayed_stream **slot = slot_of(relay, SHARED, relay->is_one_console ? 0 : i);
        int console = console_of(relay, i);
        if (!*slot) EL_TRY(create_stream(console, isatty(console), slot, err));
        relay->console_fds[i] = (*slot)->write_fd;
    }
    return EL_OK;
}

el_status el_relay_create(el_relay **out, el_error *err)
{
    el_relay *relay = malloc(sizeof *relay);
    if (!relay) return el_fail_nomem(err, "starting a worker");
    *relay = (el_relay){.lock = PTHREAD_MUTEX_INITIALIZER,
                        .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    el_status status = relay->wake_fd >= 0
                           ? share_console(relay, err)
                           : el_fail_errno(err, EL_IO, "cannot pass on the workers' output");
    if (status == EL_OK)
        status = el_thread_start(&relay->thread, run, relay, "pass on the workers' output", err);
    relay->is_running = status == EL_OK;
    if (status != EL_OK) {
        el_relay_destroy(relay);
        return status;
    }
    *out = relay;
    return EL_OK;
}

void el_relay_destroy(el_relay *relay)
{
    if (!relay) return;
    if (relay->is_running) {
        pthread_mutex_lock(&relay->lock);
        relay->closing = true;
        pthread_mutex_unlock(&relay->lock);
        (void)eventfd_write(relay->wake_fd, 1);
        pthread_join(relay->thread, NULL);
    }
    for (size_t i = 0; i < SLOTS; i++) {
        pass_all(relay, relay->slots[i], true);
        destroy_stream(relay->slots[i]);
    }
    el_close(&relay->wake_fd);
    free(relay);
}

int el_relay_console_fd(const el_relay *relay, size_t stream)
{
    return relay->console_fds[stream];
}

static void replace(el_relay *relay, relayed_stream **slot, relayed_stream *next)
{
    pthread_mutex_lock(&relay->lock);
    pass_all(relay, *slot, true);
    destroy_stream(*slot);
    *slot = next;
    pthread_mutex_unlock(&relay->lock);
    (void)eventfd_write(relay->wake_fd, 1);
}

el_status el_relay_open(el_relay *relay, size_t local_rank, size_t stream,
                        const el_relay_route *route, int *out_fd, el_error *err)
{
    relayed_stream *s;
    EL_TRY(create_stream(console_of(relay, stream), false, &s, err));
    s->route = *route;
    el_copy(s->echo.prefix, sizeof s->echo.prefix, route->prefix);
    s->echo.filters = route->filters;
    s->echo.files = route->files;
    s->echo.duplicates = log_file(&s->route.duplicates_name);
    /* The files are there even if nothing is ever written. */
    const el_append_options file = log_file(&route->name);
    el_async_writer_append(route->files, &file, "", 0);
    if (route->filters) el_async_writer_append(route->files, &s->echo.duplicates, "", 0);
    *out_fd = s->write_fd;
    replace(relay, slot_of(relay, local_rank, stream), s);
    return EL_OK;
}

void el_relay_close(el_relay *relay, size_t local_rank)
{
    for (size_t i = 0; i < EL_STREAMS; i++)
        replace(relay, slot_of(relay, local_rank, i), NULL);
}

void el_relay_catch_up(el_relay *relay, size_t local_rank, bool has_ended)
{
    pthread_mutex_lock(&relay->lock);
    for (size_t i = 0; i < EL_STREAMS; i++) {
        pass_all(relay, *slot_of(relay, local_rank, i), has_ended);
        pass_all(relay, *slot_of(relay, SHARED, i), false);
    }
    pthread_mutex_unlock(&relay->lock);
}

uint64_t el_relay_bytes(el_relay *relay, size_t local_rank)
{
    uint64_t bytes = 0;
    pthread_mutex_lock(&relay->lock);
    for (size_t i = 0; i < EL_STREAMS; i++) {
        const relayed_stream *s = *slot_of(relay, local_rank, i);
        if (s) bytes += s->bytes;
    }
    pthread_mutex_unlock(&relay->lock);
    return bytes;
}
