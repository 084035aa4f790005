#include "common/base/spool.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/fault_point.h"
#include "common/base/thread.h"

enum {
    LIMIT_BYTES = 16 << 20,
    RARE_BYTES = 1 << 20,
    JOINED_BYTES = 64 << 10,
    SETTLE_MS = 100,
    SETTLE_WINDOW_MS = 2000,
    SLOW_DRAIN_MS = 20000,
};

typedef struct entry entry;
struct entry {
    entry *next;
    uint64_t number;
    el_spool_kind kind;
    size_t head_bytes, body_bytes;
    _Alignas(max_align_t) char bytes[];
};

struct el_spool {
    el_spool_sink sink;
    pthread_t thread;
    entry *failed; /* the thread's: only a success with the same head is a recovery */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t added, finished;
    entry *queue, **last; /* the link to the last entry, while there is one */
    size_t queued_bytes;
    uint64_t last_added, last_finished; /* numbers of entries */
    uint64_t busy_since_ms;             /* with the present entry */
    uint64_t window_ms, settled_ms;     /* of waiting since that time */
    uint64_t lost, told;                /* lines */
    bool closing;
};

static size_t body_offset(size_t head_bytes)
{
    return (head_bytes + sizeof(max_align_t) - 1) / sizeof(max_align_t) * sizeof(max_align_t);
}

static size_t size_of(const entry *e)
{
    return sizeof *e + body_offset(e->head_bytes) + e->body_bytes;
}

static el_spool_item item_of(const entry *e)
{
    return (el_spool_item){e->kind, e->bytes, e->bytes + body_offset(e->head_bytes), e->head_bytes,
                           e->body_bytes};
}

static bool has_head(const entry *e, const el_spool_item *item)
{
    return e->head_bytes == item->head_bytes && memcmp(e->bytes, item->head, e->head_bytes) == 0;
}

static uint64_t count_lines(const el_spool_item *item)
{
    if (item->kind == EL_SPOOL_TASK || item->body_bytes == 0) return 0;
    const char *text = item->body;
    uint64_t lines = 0;
    for (size_t i = 0; i < item->body_bytes; i++)
        lines += text[i] == '\n';
    return EL_MAX(lines, 1);
}

/* Releases `e`, and returns the lost lines that are now to be told of. */
static uint64_t write_entry(el_spool *self, entry *e)
{
    el_spool_item item = item_of(e);
    uint64_t kept = 0;
    (void)el_fault_point(EL_POINT_OUTPUT_WRITING);
    bool failed = !self->sink.write(self->sink.user, &item, &kept) && e->kind != EL_SPOOL_TASK;
    uint64_t lost = failed ? count_lines(&item) - kept : 0;
    if (failed || (self->failed && has_head(self->failed, &item))) {
        free(self->failed);
        self->failed = failed ? e : NULL;
    }
    if (!failed) free(e);

    pthread_mutex_lock(&self->lock);
    self->lost += lost;
    uint64_t to_tell = !self->failed && self->queued_bytes < LIMIT_BYTES / 2 ? self->lost : 0;
    self->lost -= to_tell;
    self->told += to_tell;
    pthread_mutex_unlock(&self->lock);
    return to_tell;
}

static void *run(void *argument)
{
    el_spool *self = argument;
    pthread_mutex_lock(&self->lock);
    while (self->queue || !self->closing) {
        entry *first = self->queue;
        if (!first) {
            pthread_cond_wait(&self->added, &self->lock);
            continue;
        }
        self->queue = first->next;
        if (self->last == &first->next) self->last = &self->queue;
        self->queued_bytes -= size_of(first);
        uint64_t number = first->number;
        pthread_mutex_unlock(&self->lock);
        uint64_t lost = write_entry(self, first);
        if (lost > 0) self->sink.recovered(self->sink.user, lost);
        pthread_mutex_lock(&self->lock);
        self->last_finished = number;
        self->busy_since_ms = el_now_ms();
        pthread_cond_broadcast(&self->finished);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

el_status el_spool_create(const el_spool_sink *sink, el_spool **out, el_error *err)
{
    el_spool *self = malloc(sizeof *self);
    if (!self) return el_fail_nomem(err, "starting to write");
    *self = (el_spool){.sink = *sink,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .added = PTHREAD_COND_INITIALIZER,
                       .finished = PTHREAD_COND_INITIALIZER};
    el_status status = el_thread_start(&self->thread, run, self, "write", err);
    if (status != EL_OK) {
        free(self);
        return status;
    }
    *out = self;
    return EL_OK;
}

/* So that a sink that has fallen behind catches up in few, large writes. */
static bool join_last(el_spool *self, const el_spool_item *item)
{
    if (!self->queue) return false;
    entry *last = *self->last;
    if (item->kind == EL_SPOOL_TASK || last->kind == EL_SPOOL_TASK || !has_head(last, item) ||
        last->body_bytes + item->body_bytes > JOINED_BYTES)
        return false;
    size_t size = size_of(last);
    last = realloc(last, size + item->body_bytes);
    if (!last) return false;
    memcpy((char *)last + size, item->body, item->body_bytes);
    last->body_bytes += item->body_bytes;
    *self->last = last;
    self->queued_bytes += item->body_bytes;
    return true;
}

static bool add_entry(el_spool *self, const el_spool_item *item)
{
    size_t offset = body_offset(item->head_bytes);
    entry *e = malloc(sizeof *e + offset + item->body_bytes);
    if (!e) return false;
    if (self->last_finished == self->last_added) self->busy_since_ms = el_now_ms();
    *e = (entry){NULL, ++self->last_added, item->kind, item->head_bytes, item->body_bytes};
    memcpy(e->bytes, item->head, item->head_bytes);
    memcpy(e->bytes + offset, item->body, item->body_bytes);
    self->last = self->queue ? &(*self->last)->next : &self->queue;
    *self->last = e;
    self->queued_bytes += size_of(e);
    return true;
}

bool el_spool_add(el_spool *spool, const el_spool_item *item)
{
    size_t limit = item->kind == EL_SPOOL_LINES ? LIMIT_BYTES : LIMIT_BYTES + RARE_BYTES;
    pthread_mutex_lock(&spool->lock);
    bool added = (item->kind == EL_SPOOL_TASK || spool->queued_bytes <= limit) &&
                 (join_last(spool, item) || add_entry(spool, item));
    if (!added) spool->lost += count_lines(item);
    pthread_mutex_unlock(&spool->lock);
    if (added) pthread_cond_broadcast(&spool->added);
    return added;
}

static bool wait_locked(el_spool *self, uint64_t deadline_ms)
{
    uint64_t awaited = self->last_added;
    for (bool in_time = true; in_time && self->last_finished < awaited;)
        in_time = el_cond_wait_until(&self->finished, &self->lock, deadline_ms);
    return self->last_finished >= awaited;
}

void el_spool_settle(el_spool *spool)
{
    pthread_mutex_lock(&spool->lock);
    uint64_t now_ms = el_now_ms();
    if (now_ms - spool->window_ms >= SETTLE_WINDOW_MS) {
        spool->window_ms = now_ms;
        spool->settled_ms = 0;
    }
    if (spool->settled_ms < SETTLE_MS) {
        (void)wait_locked(spool, spool->busy_since_ms + SETTLE_MS - spool->settled_ms);
        spool->settled_ms += el_now_ms() - now_ms;
    }
    pthread_mutex_unlock(&spool->lock);
}

bool el_spool_wait(el_spool *spool, uint64_t limit_ms)
{
    pthread_mutex_lock(&spool->lock);
    bool done = wait_locked(spool, spool->busy_since_ms + limit_ms);
    pthread_mutex_unlock(&spool->lock);
    return done;
}

bool el_spool_drain(el_spool *spool, uint64_t patience_ms)
{
    /* A sink also looks stuck if the whole process has been stopped, so it gets a last chance. */
    uint64_t earliest_ms = el_now_ms() + patience_ms / 10;
    uint64_t latest_ms = el_now_ms() + patience_ms + SLOW_DRAIN_MS;
    pthread_mutex_lock(&spool->lock);
    while (spool->last_finished < spool->last_added) {
        uint64_t deadline_ms = EL_MAX(earliest_ms, spool->busy_since_ms + patience_ms);
        deadline_ms = EL_MIN(deadline_ms, latest_ms);
        if (el_now_ms() >= deadline_ms) break;
        (void)el_cond_wait_until(&spool->finished, &spool->lock, deadline_ms);
    }
    bool done = spool->last_finished == spool->last_added;
    pthread_mutex_unlock(&spool->lock);
    return done;
}

uint64_t el_spool_take_lost(el_spool *spool)
{
    pthread_mutex_lock(&spool->lock);
    uint64_t lines = spool->told;
    spool->told = 0;
    pthread_mutex_unlock(&spool->lock);
    return lines;
}

uint64_t el_spool_abandon(el_spool *spool)
{
    pthread_mutex_lock(&spool->lock);
    uint64_t lines = spool->lost;
    spool->lost = 0;
    for (entry *e = spool->queue; e; e = e->next) {
        el_spool_item item = item_of(e);
        if (e->kind == EL_SPOOL_TASK) continue;
        lines += count_lines(&item);
        spool->queued_bytes -= e->body_bytes;
        e->body_bytes = 0;
    }
    pthread_mutex_unlock(&spool->lock);
    return lines;
}

bool el_spool_destroy(el_spool *spool, uint64_t patience_ms)
{
    if (!el_spool_drain(spool, patience_ms)) {
        pthread_detach(spool->thread);
        return false;
    }
    pthread_mutex_lock(&spool->lock);
    spool->closing = true;
    pthread_cond_broadcast(&spool->added);
    pthread_mutex_unlock(&spool->lock);
    pthread_join(spool->thread, NULL);
    free(spool->failed);
    free(spool);
    return true;
}
