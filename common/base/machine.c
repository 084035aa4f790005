#include "common/base/machine.h"

#include <ctype.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "common/base/files.h"
#include "common/base/random.h"
#include "common/base/text.h"

enum { KERNEL_FILE_LIMIT_BYTES = 16 << 20 };
#define HUGE_PAGE_BYTES ((size_t)2 << 20)

void el_host_name(char out[EL_HOST_NAME_BYTES])
{
    if (gethostname(out, EL_HOST_NAME_BYTES) != 0 || !out[0])
        el_copy(out, EL_HOST_NAME_BYTES, "node");
    for (char *next = out; *next; next++)
        if (!isalnum((unsigned char)*next) && *next != '.') *next = '-';
}

/* NULL if it cannot be read. Free the result. */
static char *read_text(const char *folder, const char *name)
{
    el_path path;
    el_error ignored;
    char *text;
    size_t bytes;
    bool found =
        el_path_join(&path, folder, name, &ignored) == EL_OK &&
        el_read_file(path.text, KERNEL_FILE_LIMIT_BYTES, EL_IO, &text, &bytes, &ignored) == EL_OK;
    return found ? text : NULL;
}

uint64_t el_boot_hash(void)
{
    char *id = read_text("/proc/sys/kernel/random", "boot_id");
    uint64_t hash = id ? el_random_named(0, id) : 0;
    free(id);
    return hash;
}

/* Version 2 has "QUOTA PERIOD" in one file, and version 1 a file for each. Without a limit, the
 * quota is "max" or -1. */
static size_t cores_of_group(const char *folder, bool is_v2)
{
    char *quota_text = read_text(folder, is_v2 ? "cpu.max" : "cpu.cfs_quota_us");
    char *period_text = is_v2 ? NULL : read_text(folder, "cpu.cfs_period_us");
    char *rest = NULL;
    long long quota = quota_text ? strtoll(quota_text, &rest, 10) : 0;
    long long period = quota > 0 ? strtoll(period_text ? period_text : rest, NULL, 10) : 0;
    free(quota_text);
    free(period_text);
    return period > 0 ? (size_t)((quota - 1) / period + 1) : SIZE_MAX;
}

/* The number on the line that starts with `key`; 0 if there is none. */
static size_t number_after(const char *lines, const char *key)
{
    for (const char *at = lines; at && (at = strstr(at, key)); at++)
        if (at == lines || at[-1] == '\n') return strtoull(at + strlen(key), NULL, 10);
    return 0;
}

/* The group's usage includes cached files, which the kernel would give up. */
static size_t spare_bytes_of_group(const char *folder, bool is_v2)
{
    char *limit_text = read_text(folder, is_v2 ? "memory.max" : "memory.limit_in_bytes");
    size_t limit = limit_text ? strtoull(limit_text, NULL, 10) : 0; /* "max" gives 0 */
    char *stat = limit > 0 ? read_text(folder, "memory.stat") : NULL;
    size_t used = number_after(stat, is_v2 ? "anon " : "total_rss ") +
                  number_after(stat, is_v2 ? "shmem " : "total_shmem ");
    free(limit_text);
    free(stat);
    return limit > 0 ? limit - EL_MIN(used, limit) : SIZE_MAX;
}

typedef struct {
    const char *name;
    size_t (*allowance)(const char *folder, bool is_v2); /* SIZE_MAX for no limit */
} cgroup_controller;

static bool lists(char *names, const cgroup_controller *controller)
{
    for (const char *name; (name = strsep(&names, ","));)
        if (el_same(name, controller->name)) return true;
    return false;
}

/* Finds our group among the lines "ID:CONTROLLERS:PATH". The controller is in version 2, whose
 * line names none, unless a version 1 hierarchy has it. */
static const char *find_group(char *lines, const cgroup_controller *controller, bool *out_is_v2)
{
    const char *unified = NULL;
    *out_is_v2 = false;
    for (char *line; (line = strsep(&lines, "\n"));) {
        (void)strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (!line) continue;
        if (!*controllers) unified = line;
        if (lists(controllers, controller)) return line;
    }
    *out_is_v2 = true;
    return unified;
}

/* mountinfo writes a space or a backslash in a path as \040 or \134; systemd's names have both. */
static char *unescape(char *path)
{
    char *out = path;
    for (const char *in = path; *in; out++) {
        bool escaped = in[0] == '\\' && strspn(in + 1, "01234567") >= 3;
        *out = (char)(escaped ? (in[1] - '0') * 64 + (in[2] - '0') * 8 + (in[3] - '0') : *in);
        in += escaped ? 4 : 1;
    }
    *out = '\0';
    return path;
}

/* The lowest limit from `group` up, as far as this mount shows the hierarchy: a container may see
 * only its own branch. The line is "ID PARENT DEVICE ROOT FOLDER ... - TYPE SOURCE OPTIONS". */
static size_t allowance_under_mount(char *line, const cgroup_controller *controller,
                                    const char *group, bool is_v2)
{
    enum { ROOT = 3, FOLDER = 4 };
    char *type = strstr(line, is_v2 ? " - cgroup2 " : " - cgroup ");
    if (!type || !(is_v2 || lists(strrchr(type, ' ') + 1, controller))) return SIZE_MAX;
    char *fields[FOLDER + 1];
    for (size_t i = 0; i <= FOLDER; i++)
        if (!(fields[i] = strsep(&line, " "))) return SIZE_MAX;
    const char *root = el_same(fields[ROOT], "/") ? "" : unescape(fields[ROOT]);
    if (!el_starts_with(group, root)) return SIZE_MAX;
    const char *below = group + strlen(root);
    const char *top = unescape(fields[FOLDER]);
    el_path folder;
    if ((*below && *below != '/') || el_starts_with(below, "/..") ||
        !el_format(folder.text, sizeof folder.text, "%s%s/", top, below))
        return SIZE_MAX;
    size_t lowest = SIZE_MAX;
    for (char *slash; (slash = strrchr(folder.text + strlen(top), '/'));) {
        *slash = '\0';
        size_t here = controller->allowance(folder.text, is_v2);
        lowest = EL_MIN(lowest, here);
    }
    return lowest;
}

static size_t cgroup_allowance(const cgroup_controller *controller)
{
    char *groups = read_text("/proc/self", "cgroup");
    char *mounts = read_text("/proc/self", "mountinfo");
    bool is_v2;
    const char *group = find_group(groups, controller, &is_v2);
    size_t lowest = SIZE_MAX;
    for (char *rest = mounts, *line; group && (line = strsep(&rest, "\n"));) {
        size_t here = allowance_under_mount(line, controller, group, is_v2);
        lowest = EL_MIN(lowest, here);
    }
    free(groups);
    free(mounts);
    return lowest;
}

size_t el_usable_cores(void)
{
    cpu_set_t allowed;
    long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    size_t limit = cgroup_allowance(&(cgroup_controller){"cpu", cores_of_group});
    return EL_MIN((size_t)EL_MAX(cores, 1), limit);
}

size_t el_spare_memory_bytes(void)
{
    char *info = read_text("/proc", "meminfo");
    size_t available = number_after(info, "MemAvailable:") << 10;
    free(info);
    size_t allowed = cgroup_allowance(&(cgroup_controller){"memory", spare_bytes_of_group});
    return available > 0 ? EL_MIN(available, allowed) : allowed;
}

/* Gives the advice for the whole pages of that size within the memory. Returns how many bytes those
 * have, from *out_skipped on; 0 if there are none, or the kernel refuses. */
static size_t advise(uint8_t *memory, size_t bytes, size_t page, int advice, size_t *out_skipped)
{
    *out_skipped = EL_MIN((page - (uintptr_t)memory % page) % page, bytes);
    size_t whole = (bytes - *out_skipped) / page * page;
    return whole > 0 && madvise(memory + *out_skipped, whole, advice) == 0 ? whole : 0;
}

/* Spares a model tens of thousands of page faults. It is only advice, so it may fail. */
static void *in_huge_pages(void *memory, size_t bytes)
{
    if (memory && bytes >= 2 * HUGE_PAGE_BYTES)
        (void)advise(memory, bytes, HUGE_PAGE_BYTES, MADV_HUGEPAGE, &(size_t){0});
    return memory;
}

void *el_allocate_aligned(size_t bytes)
{
    size_t alignment = bytes >= 2 * HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 64;
    void *memory;
    if (posix_memalign(&memory, alignment, EL_MAX(bytes, 1)) != 0) return NULL;
    return memset(in_huge_pages(memory, bytes), 0, bytes);
}

void *el_allocate_lazily(size_t bytes)
{
    return in_huge_pages(calloc(EL_MAX(bytes, 1), 1), bytes);
}

void el_discard_pages(void *memory, size_t bytes)
{
    size_t skipped;
    size_t gone = advise(memory, bytes, (size_t)sysconf(_SC_PAGESIZE), MADV_DONTNEED, &skipped);
    memset(memory, 0, skipped);
    memset((uint8_t *)memory + skipped + gone, 0, bytes - skipped - gone);
}

void el_copy_past_cache(void *to, const void *from, size_t bytes)
{
    uint8_t *out = to;
    const uint8_t *in = from;
    size_t done = 0;
#ifdef __SSE2__
    enum { LINE_BYTES = 64, LEAST_BYTES = 4096 };
    if (bytes >= LEAST_BYTES) {
        done = (LINE_BYTES - (uintptr_t)out % LINE_BYTES) % LINE_BYTES;
        memcpy(out, in, done);
        for (; bytes - done >= LINE_BYTES; done += LINE_BYTES)
            for (size_t i = done; i < done + LINE_BYTES; i += sizeof(__m128i))
                _mm_stream_si128((void *)(out + i), _mm_loadu_si128((const void *)(in + i)));
        _mm_sfence();
    }
#endif
    if (done < bytes) memcpy(out + done, in + done, bytes - done);
}
