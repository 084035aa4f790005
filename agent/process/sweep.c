#include "agent/process/sweep.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/text.h"

/* A process that is stuck in the kernel dies when it comes out, so we need not see it go. */
enum { ROUND_LIMIT = 50, ROUND_MS = 10 };

/* The fields of /proc/PID/stat, as proc(5) numbers them. */
enum { STATE = 3, PARENT = 4, GROUP = 5, SESSION = 6, THREADS = 20, START = 22 };

typedef struct {
    pid_t pid, parent, group, session;
    uint64_t start_ticks;
    bool ended, doomed;
} process;

typedef struct {
    process *items;
    size_t count, capacity;
} process_list;

static bool look_up(pid_t pid, process *out)
{
    char text[1024];
    el_format(text, sizeof text, "/proc/%d/stat", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return false;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[EL_MAX(length, 0)] = '\0';
    /* The line is "PID (NAME) STATE ...", and the name may hold any character. */
    char *rest = strrchr(text, ')');
    if (!rest || strlen(rest) < strlen(") S ")) return false;
    bool zombie = rest[2] == 'Z';
    rest += strlen(") S");
    uint64_t fields[START + 1];
    for (size_t i = STATE + 1; i <= START; i++)
        fields[i] = strtoull(rest, &rest, 10);
    *out = (process){.pid = pid,
                     .parent = (pid_t)fields[PARENT],
                     .group = (pid_t)fields[GROUP],
                     .session = (pid_t)fields[SESSION],
                     .start_ticks = fields[START],
                     .ended = zombie && fields[THREADS] <= 1};
    return true;
}

el_session el_session_led_by(pid_t pid)
{
    process leader = {0};
    (void)look_up(pid, &leader); /* if it is gone, any later holder of the id is a stranger */
    return (el_session){pid, leader.start_ticks};
}

static bool has_mark(pid_t pid, const char *mark)
{
    char path[64];
    el_format(path, sizeof path, "/proc/%d/environ", pid);
    FILE *file = fopen(path, "re");
    if (!file) return false;
    char *entry = NULL;
    size_t capacity = 0;
    bool found = false;
    while (!found && getdelim(&entry, &capacity, '\0', file) > 0)
        found = el_same(entry, mark);
    free(entry);
    (void)fclose(file);
    return found;
}

static bool is_member(const process *p, const el_session *sessions, size_t count)
{
    process leader;
    for (size_t i = 0; i < count; i++)
        if (sessions[i].id > 0 && sessions[i].id == p->session)
            return !look_up(p->session, &leader) || leader.start_ticks == sessions[i].start_ticks;
    return false;
}

static bool add(process_list *list, const process *p)
{
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 64;
        process *grown = realloc(list->items, capacity * sizeof *grown);
        if (!grown) return false;
        list->items = grown;
        list->capacity = capacity;
    }
    list->items[list->count++] = *p;
    return true;
}

/* Short of memory it lists fewer, and the next round finds the rest. */
static void list_younger(const process *self, process_list *list)
{
    list->count = 0;
    DIR *folder = opendir("/proc");
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int64_t pid;
        process p;
        if (el_parse_integer(entry->d_name, &pid) && pid != self->pid && look_up((pid_t)pid, &p) &&
            !p.ended && p.start_ticks >= self->start_ticks && !add(list, &p))
            break;
    }
    closedir(folder);
}

static void doom_children(process_list *list)
{
    process *end = list->items + list->count;
    for (bool spread = true; spread;) {
        spread = false;
        for (const process *parent = list->items; parent < end; parent++)
            for (process *child = list->items; parent->doomed && child < end; child++)
                if (!child->doomed && child->parent == parent->pid) spread = child->doomed = true;
    }
}

/* Returns how many there were. */
static size_t kill_doomed(const process_list *list)
{
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++) {
        const process *p = &list->items[i];
        process now;
        if (p->doomed && look_up(p->pid, &now) && now.start_ticks == p->start_ticks)
            kill(p->pid, SIGKILL);
        count += p->doomed;
    }
    return count;
}

/* The /proc of another pid namespace would name the wrong processes. */
static bool find_self(process *out)
{
    char name[24] = "";
    int64_t pid;
    return readlink("/proc/self", name, sizeof name - 1) > 0 && el_parse_integer(name, &pid) &&
           pid == getpid() && look_up(getpid(), out);
}

bool el_group_has_members(pid_t leader)
{
    process self;
    process_list list = {0};
    if (find_self(&self)) list_younger(&self, &list);
    bool found = false;
    for (size_t i = 0; i < list.count; i++)
        found |= list.items[i].group == leader;
    free(list.items);
    return found;
}

void el_sweep(const char *mark, const el_session *sessions, size_t session_count)
{
    process self;
    if (!find_self(&self)) return;
    process_list list = {0};
    /* Again and again, since they may be forking. */
    for (int round = 0; round < ROUND_LIMIT; round++) {
        list_younger(&self, &list);
        if (list.count == 0) break;
        for (process *p = list.items; p < list.items + list.count; p++)
            p->doomed = is_member(p, sessions, session_count) || has_mark(p->pid, mark);
        doom_children(&list);
        if (kill_doomed(&list) == 0) break;
        el_sleep_seconds(ROUND_MS / 1000.0);
    }
    free(list.items);
}
