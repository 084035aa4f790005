/* Tells live streams, events and library handles from destroyed and invented ones. */
#include <string.h>

#include "parts.h"

typedef struct {
    uintptr_t inverted; /* so that LeakSanitizer does not take it for a reference */
    double_handle_kind kind;
    int gpu;
    size_t bytes;
} entry;

static entry *live;
static size_t live_count;
/* Kept, so that no later handle has the same address. */
static void **destroyed;
static size_t destroyed_count;

static entry *find(const void *handle, double_handle_kind kind)
{
    for (size_t i = 0; i < live_count; i++)
        if (live[i].inverted == ~(uintptr_t)handle && live[i].kind == kind) return &live[i];
    return NULL;
}

static entry *find_usable(const char *call, const void *handle, double_handle_kind kind)
{
    static const char *const names[] = {"stream", "event", "cuDNN handle",    "cuBLAS handle",
                                        "module", "graph", "executable graph"};
    entry *found = find(handle, kind);
    if (!found) double_violation("handle", "%s: %p is no live %s", call, handle, names[kind]);
    double_check_gpu(call, found->gpu);
    return found;
}

void *double_handle_create(const char *call, double_handle_kind kind, size_t bytes)
{
    int gpu = double_current_gpu(call);
    void *handle = double_allocate(1, bytes);
    live = double_grow(live, live_count + 1, sizeof *live);
    live[live_count++] = (entry){~(uintptr_t)handle, kind, gpu, bytes};
    return handle;
}

bool double_handle_lives(const void *handle, double_handle_kind kind)
{
    return find(handle, kind) != NULL;
}

void double_handle_check(const char *call, const void *handle, double_handle_kind kind)
{
    (void)find_usable(call, handle, kind);
}

void double_handle_destroy(const char *call, void *handle, double_handle_kind kind)
{
    entry *found = find_usable(call, handle, kind);
    memset(handle, 0, found->bytes);
    *found = live[--live_count];
    destroyed = double_grow(destroyed, destroyed_count + 1, sizeof *destroyed);
    destroyed[destroyed_count++] = handle;
}
