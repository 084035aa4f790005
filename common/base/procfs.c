#include "common/base/procfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/error.h"
#include "common/base/text.h"

/* The fields of /proc/PID/stat, as proc(5) numbers them. */
enum { STATE = 3, PARENT = 4, GROUP = 5, SESSION = 6, THREADS = 20, START = 22 };

bool el_procfs_look_up(pid_t pid, el_process_info *out)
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
    *out = (el_process_info){.pid = pid,
                             .parent = (pid_t)fields[PARENT],
                             .group = (pid_t)fields[GROUP],
                             .session = (pid_t)fields[SESSION],
                             .start_ticks = fields[START],
                             .ended = zombie && fields[THREADS] <= 1};
    return true;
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
