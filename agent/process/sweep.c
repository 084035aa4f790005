#include "agent/process/sweep.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/procfs.h"
#include "common/base/text.h"

/* A process that is stuck in the kernel dies when it comes out, so we need not see it go. */
enum { ROUND_LIMIT = 50, ROUND_MS = 10 };

typedef struct {
    el_process_info info;
    bool doomed;
} process;

/* The live processes that are no older than this one. */
typedef struct {
    el_process_info self;
    process *items;
    size_t count, capacity;
} process_list;

el_session el_session_led_by(pid_t pid)
{
    el_process_info leader = {0};
    /* If it is gone, any later holder of the id is a stranger. */
    (void)el_procfs_look_up(pid, &leader);
    return (el_session){pid, leader.start_ticks};
}

static bool is_member(const el_process_info *p, const el_session *sessions, size_t count)
{
    el_process_info leader;
    for (size_t i = 0; i < count; i++)
        if (sessions[i].id > 0 && sessions[i].id == p->session)
            return !el_procfs_look_up(p->session, &leader) ||
                   leader.start_ticks == sessions[i].start_ticks;
    return false;
}

/* Short of memory it lists fewer, and the next round finds the rest. */
static bool add_if_younger(const el_process_info *p, void *user)
{
    process_list *list = user;
    if (p->pid == list->self.pid || p->ended || p->start_ticks < list->self.start_ticks)
        return true;
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 64;
        process *grown = realloc(list->items, capacity * sizeof *grown);
        if (!grown) return false;
        list->items = grown;
        list->capacity = capacity;
    }
    list->items[list->count++] = (process){.info = *p};
    return true;
}

static void doom_children(process_list *list)
{
    process *end = list->items + list->count;
    for (bool spread = true; spread;) {
        spread = false;
        for (const process *parent = list->items; parent < end; parent++)
            for (process *child = list->items; parent->doomed && child < end; child++)
                if (!child->doomed && child->info.parent == parent->info.pid)
                    spread = child->doomed = true;
    }
}

/* Returns how many there were. */
static size_t kill_doomed(const process_list *list)
{
    size_t count = 0;
    for (const process *p = list->items; p < list->items + list->count; p++) {
        el_process_info now;
        if (p->doomed && el_procfs_look_up(p->info.pid, &now) &&
            now.start_ticks == p->info.start_ticks)
            kill(p->info.pid, SIGKILL);
        count += p->doomed;
    }
    return count;
}

/* The /proc of another pid namespace would name the wrong processes. */
static bool find_self(el_process_info *out)
{
    char name[24] = "";
    int64_t pid;
    return readlink("/proc/self", name, sizeof name - 1) > 0 && el_parse_integer(name, &pid) &&
           pid == getpid() && el_procfs_look_up(getpid(), out);
}

bool el_process_group_has_members(pid_t leader)
{
    process_list list = {0};
    if (find_self(&list.self)) el_procfs_walk(add_if_younger, &list);
    bool found = false;
    for (size_t i = 0; i < list.count; i++)
        found |= list.items[i].info.group == leader;
    free(list.items);
    return found;
}

void el_sweep(const char *mark, const el_session *sessions, size_t session_count)
{
    process_list list = {0};
    if (!find_self(&list.self)) return;
    /* Again and again, since they may be forking. */
    for (int round = 0; round < ROUND_LIMIT; round++) {
        list.count = 0;
        el_procfs_walk(add_if_younger, &list);
        if (list.count == 0) break;
        for (process *p = list.items; p < list.items + list.count; p++)
            p->doomed = is_member(&p->info, sessions, session_count) ||
                        el_procfs_has_variable(p->info.pid, mark);
        doom_children(&list);
        if (kill_doomed(&list) == 0) break;
        el_sleep_seconds(ROUND_MS / 1000.0);
    }
    free(list.items);
}
