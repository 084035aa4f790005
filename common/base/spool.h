/* A bounded queue, and a thread that hands its items in order to a sink that may block for ever.
 * Lines for which there is no room, or that the sink fails to write, are lost and counted. Every
 * call but the last is thread-safe, and none waits without a deadline. */
#ifndef EL_COMMON_BASE_SPOOL_H
#define EL_COMMON_BASE_SPOOL_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"

typedef struct el_spool el_spool;

typedef enum {
    EL_SPOOL_LINES,      /* up to 16 MiB wait; neighbours with the same head become one item */
    EL_SPOOL_RARE_LINES, /* the same, but they have 1 MiB more, which a flood cannot take */
    EL_SPOOL_TASK,       /* never dropped, so the caller must bound their number */
} el_spool_kind;

/* The head says where the body goes. The sink gets copies, each aligned for any type. */
typedef struct {
    el_spool_kind kind;
    const void *head, *body;
    size_t head_bytes, body_bytes;
} el_spool_item;

/* Called on the spool's thread. */
typedef struct {
    /* If it fails, it may say how many of the lines it has written nevertheless. */
    bool (*write)(void *user, const el_spool_item *item, uint64_t *out_kept);
    void (*recovered)(void *user, uint64_t lost_lines); /* writing works again */
    void *user;
} el_spool_sink;

el_status el_spool_create(const el_spool_sink *sink, el_spool **out, el_error *err);
/* False if the item was lost. */
bool el_spool_add(el_spool *spool, const el_spool_item *item);

/* Waits for what has been added, so that a healthy sink is as good as written to directly. All such
 * waits together take at most 0.1 s in any 2 s, and a sink that is stuck is not waited for. */
void el_spool_settle(el_spool *spool);
/* Whether what has been added was done within the limit, which for a sink that is stuck has been
 * running since it got stuck. */
bool el_spool_wait(el_spool *spool, uint64_t limit_ms);
/* Before an exit: waits until the queue is empty, and fails once the sink has been stuck for
 * `patience_ms`. One that is merely slow gets 20 s more. */
bool el_spool_drain(el_spool *spool, uint64_t patience_ms);

/* The lines that `recovered` has told of since the last call. */
uint64_t el_spool_take_lost(el_spool *spool);
/* Gives up on the lines that wait. Returns their number, and that of any lost and not told of. */
uint64_t el_spool_abandon(el_spool *spool);

/* Drains first. False if that failed: the thread is then left to itself, and the sink's `user` must
 * never be released. */
bool el_spool_destroy(el_spool *spool, uint64_t patience_ms);

#endif
