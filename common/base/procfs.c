#include "common/base/procfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/error.h"
#include "common/base/text.h"

/* The fields of /proc/PID/stat, as proc(5) numbers them. */
enum { STATE = 3, PARENT = 4, GROUP = 5, SESSION = 6, THREADS = 20, START = 22, EXIT_CODE = 52 };

/* Fields that this kernel lacks are 0. */
static bool read_stat(pid_t pid, uint64_t fields[EXIT_CODE + 1])
{
    char text[2048];
    el_format(text, sizeof text, "/proc/%d/stat", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return false;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[EL_MAX(length, 0)] = '\0';
    /* The line is "PID (NAME) STATE ...", and the name may hold any character. */
    char *rest = strrchr(text, ')');
    if (!rest || strlen(rest) < strlen(") S ")) return false;
    fields[STATE] = (unsigned char)rest[2];
    rest += strlen(") S");
    for (size_t i = STATE + 1; i <= EXIT_CODE; i++)
        fields[i] = strtoull(rest, &rest, 10);
    return true;
}

bool el_procfs_look_up(pid_t pid, el_process_info *out)
{
    uint64_t fields[EXIT_CODE + 1];
    if (!read_stat(pid, fields)) return false;
    *out = (el_process_info){.pid = pid,
                             .parent = (pid_t)fields[PARENT],
                             .group = (pid_t)fields[GROUP],
                             .session = (pid_t)fields[SESSION],
                             .start_ticks = fields[START],
                             .ended = fields[STATE] == 'Z' && fields[THREADS] <= 1};
    return true;
}

typedef enum { THREAD_UNKNOWN, THREAD_ALIVE, THREAD_KILLED, THREAD_EXITING } thread_fate;

/* From `status`, because reading `stat` waits for an exec that is under way. */
static thread_fate read_fate(pid_t pid, pid_t thread)
{
    char line[256];
    el_format(line, sizeof line, "/proc/%d/task/%d/status", pid, thread);
    FILE *file = fopen(line, "re");
    if (!file) return THREAD_UNKNOWN;
    bool has_memory = false;
    bool has_signals = false;
    uint64_t pending = 0;
    while (fgets(line, sizeof line, file)) {
        has_memory |= el_starts_with(line, "VmSize:");
        if (!el_starts_with(line, "SigPnd:") && !el_starts_with(line, "ShdPnd:")) continue;
        has_signals = true;
        pending |= strtoull(line + strlen("SigPnd:"), NULL, 16);
    }
    (void)fclose(file);
    if (!has_signals) return THREAD_UNKNOWN;
    if (!has_memory) return THREAD_EXITING;
    return pending >> (SIGKILL - 1) & 1 ? THREAD_KILLED : THREAD_ALIVE;
}

bool el_procfs_is_dying(pid_t pid)
{
    uint64_t fields[EXIT_CODE + 1];
    /* The /proc of another pid namespace would describe a stranger. */
    if (read_fate(pid, pid) < THREAD_KILLED || !read_stat(pid, fields) ||
        (pid_t)fields[PARENT] != getpid())
        return false;
    /* The first thread alone may have ended, by pthread_exit. */
    char path[64];
    el_format(path, sizeof path, "/proc/%d/task", pid);
    DIR *folder = opendir(path);
    if (!folder) return false;
    bool dying = true;
    int64_t thread;
    for (const struct dirent *entry; dying && (entry = readdir(folder));)
        dying = !el_parse_integer(entry->d_name, &thread) ||
                read_fate(pid, (pid_t)thread) != THREAD_ALIVE;
    closedir(folder);
    return dying;
}

int el_procfs_wait_status(pid_t pid)
{
    uint64_t fields[EXIT_CODE + 1];
    if (!read_stat(pid, fields)) return SIGKILL;
    /* Older kernels show the code only once the first thread is on its way out. */
    return fields[EXIT_CODE] == 0 && read_fate(pid, pid) == THREAD_KILLED ? SIGKILL
                                                                          : (int)fields[EXIT_CODE];
}

bool el_procfs_has_variable(pid_t pid, const char *entry)
{
    char path[64];
    el_format(path, sizeof path, "/proc/%d/environ", pid);
    FILE *file = fopen(path, "re");
    if (!file) return false;
    char *next = NULL;
    size_t capacity = 0;
    bool found = false;
    while (!found && getdelim(&next, &capacity, '\0', file) > 0)
        found = el_same(next, entry);
    free(next);
    (void)fclose(file);
    return found;
}

uint64_t el_procfs_oom_kills(void)
{
    static const char name[] = "oom_kill ";
    FILE *file = fopen("/proc/vmstat", "re");
    if (!file) return 0;
    uint64_t kills = 0;
    for (char line[128]; fgets(line, sizeof line, file);)
        if (el_starts_with(line, name)) kills = strtoull(line + strlen(name), NULL, 10);
    (void)fclose(file);
    return kills;
}

void el_procfs_walk(bool (*visit)(const el_process_info *process, void *user), void *user)
{
    DIR *folder = opendir("/proc");
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int64_t pid;
        el_process_info process;
        if (el_parse_integer(entry->d_name, &pid) && el_procfs_look_up((pid_t)pid, &process) &&
            !visit(&process, user))
            break;
    }
    closedir(folder);
}
