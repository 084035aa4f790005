/* A call that may never return, such as any on a file, made for a thread that must not hang. It
 * runs on a thread of its own and on a copy of its data, so it can be left behind at any time. */
#ifndef EL_COMMON_BASE_ERRAND_H
#define EL_COMMON_BASE_ERRAND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What an event loop can spare, and enough for most calls on a sound disk. */
enum { EL_ERRAND_GLANCE_MS = 20 };

typedef struct el_errand el_errand;

typedef struct {
    void (*run)(void *data);
    void *data; /* arguments and results; it must point to nothing that may be freed */
    size_t bytes;
} el_errand_call;

/* Starts the call unless *errand is under way, and waits until `patience_ms` after its start. True
 * if it is done: then its data is copied back, and *errand is NULL. Otherwise call again, or
 * abandon it. Short of memory or threads, nothing is started yet. */
bool el_errand_run(el_errand **errand, el_errand_call call, uint64_t patience_ms);
/* Does not block. Accepts a pointer to NULL, and leaves one. */
void el_errand_abandon(el_errand **errand);
/* Runs it, and abandons it unless it is done in time. */
bool el_errand_try(el_errand_call call, uint64_t patience_ms);

#endif
