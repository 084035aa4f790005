#include "chaos/trace/usage.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/files.h"
#include "common/base/text.h"

enum { STATUS_LIMIT_BYTES = 1 << 16, SLACK_KIB = 1024, SLACK_DESCRIPTORS = 6, SLACK_THREADS = 1 };
/* A median of many samples is not moved by those that were taken during a save. */
enum { MANY_SAMPLES = 200, MANY_IN_A_MEDIAN = 25, TIGHT_DESCRIPTORS = 1, TIGHT_THREADS = 0 };

const char *el_measure_name(el_measure measure)
{
    static const char *const names[] = {"memory_kib", "descriptors", "threads"};
    return names[measure];
}

const char *el_process_role_name(el_process_role role)
{
    return role == EL_OF_AGENT ? "agent" : "worker";
}

static int64_t field_of(const char *status, const char *label)
{
    const char *found = strstr(status, label);
    return found ? strtoll(found + strlen(label), NULL, 10) : -1;
}

el_status el_usage_read(pid_t pid, int64_t out[EL_MEASURES], el_error *err)
{
    char path[64];
    el_format(path, sizeof path, "/proc/%d/status", pid);
    char *status;
    size_t length;
    EL_TRY(el_read_file(path, STATUS_LIMIT_BYTES, EL_IO, &status, &length, err));
    out[EL_USED_MEMORY_KIB] = field_of(status, "\nRssAnon:");
    out[EL_USED_THREADS] = field_of(status, "\nThreads:");
    free(status);
    if (out[EL_USED_MEMORY_KIB] < 0 || out[EL_USED_THREADS] < 0)
        return el_fail(err, EL_IO, "%s lacks RssAnon or Threads", path);

    el_format(path, sizeof path, "/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    if (!folder) return el_fail_errno(err, EL_IO, "cannot read %s", path);
    out[EL_USED_DESCRIPTORS] = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        out[EL_USED_DESCRIPTORS] += entry->d_name[0] != '.';
    closedir(folder);
    return EL_OK;
}

typedef struct {
    const el_usage_sample *first, *end;
    size_t nodes;
    el_process_role role;
    el_measure measure;
} series;

static size_t count_up_to(series s, int64_t limit)
{
    size_t count = 0;
    for (const el_usage_sample *sample = s.first; sample < s.end; sample++)
        count += sample->nodes == s.nodes && sample->used[s.role][s.measure] <= limit;
    return count;
}

/* The lower median, or -1 for no samples. Bisection needs no memory, and so cannot fail. */
static int64_t median(series s)
{
    size_t count = count_up_to(s, INT64_MAX);
    int64_t low = 0;
    for (int64_t high = INT64_MAX; count > 0 && low < high;) {
        int64_t middle = low + (high - low) / 2;
        if (2 * count_up_to(s, middle) >= count)
            high = middle;
        else
            low = middle + 1;
    }
    return count > 0 ? low : -1;
}

static int64_t slack(el_measure measure, int64_t early, bool tight)
{
    if (measure == EL_USED_MEMORY_KIB) return SLACK_KIB + early / 10;
    if (tight) return measure == EL_USED_DESCRIPTORS ? TIGHT_DESCRIPTORS : TIGHT_THREADS;
    return measure == EL_USED_DESCRIPTORS ? SLACK_DESCRIPTORS : SLACK_THREADS;
}

el_trend el_usage_trend(const el_usage_sample *samples, size_t count, el_process_role role,
                        el_measure measure)
{
    size_t most_nodes = 0;
    for (size_t i = 0; i < count; i++)
        most_nodes = EL_MAX(most_nodes, samples[i].nodes);
    el_trend worst = {0};
    for (size_t nodes = 1; nodes <= most_nodes; nodes++) {
        const el_usage_sample *middle = samples + count / 2;
        series first = {samples, middle, nodes, role, measure};
        series second = {middle, samples + count, nodes, role, measure};
        int64_t early = median(first);
        int64_t late = median(second);
        if (early < 0 || late < 0) continue;
        bool tight = count >= MANY_SAMPLES && count_up_to(first, INT64_MAX) >= MANY_IN_A_MEDIAN &&
                     count_up_to(second, INT64_MAX) >= MANY_IN_A_MEDIAN;
        bool grew = late - early > slack(measure, early, tight);
        if (worst.nodes == 0 ||
            (grew == worst.grew ? late - early > worst.late - worst.early : grew))
            worst = (el_trend){nodes, early, late, grew};
    }
    return worst;
}
