#include "trainer/data/bad_samples.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/text.h"

enum { WORD_BITS = 64 };

struct el_bad_samples {
    const char *folder;
    char prefix[24]; /* of a note's name; the sample's number follows */
    size_t samples;
    pthread_mutex_t lock;
    size_t count;
    uint64_t noted[]; /* a bit for each sample */
};

el_status el_bad_samples_create(const char *folder, uint64_t digest, size_t samples,
                                el_bad_samples **out, el_error *err)
{
    el_bad_samples *bad_samples =
        calloc(1, sizeof *bad_samples + (samples / WORD_BITS + 1) * sizeof(uint64_t));
    if (!bad_samples) return el_fail_nomem(err, "loading the data");
    *bad_samples =
        (el_bad_samples){.folder = folder, .samples = samples, .lock = PTHREAD_MUTEX_INITIALIZER};
    el_format(bad_samples->prefix, sizeof bad_samples->prefix, "%016" PRIx64 "-", digest);
    *out = bad_samples;
    return EL_OK;
}

void el_bad_samples_destroy(el_bad_samples *bad_samples)
{
    free(bad_samples);
}

static bool has(const el_bad_samples *bad_samples, size_t sample)
{
    return bad_samples->noted[sample / WORD_BITS] >> sample % WORD_BITS & 1;
}

static void set(el_bad_samples *bad_samples, size_t sample, bool noted)
{
    if (has(bad_samples, sample) == noted) return;
    bad_samples->noted[sample / WORD_BITS] ^= UINT64_C(1) << sample % WORD_BITS;
    bad_samples->count = noted ? bad_samples->count + 1 : bad_samples->count - 1;
}

static bool find_note(const el_bad_samples *bad_samples, size_t sample, el_path *out)
{
    return *bad_samples->folder && el_format(out->text, sizeof out->text, "%s/%s%zu",
                                             bad_samples->folder, bad_samples->prefix, sample);
}

/* False only if another process was first. */
static bool write_note(const el_bad_samples *bad_samples, size_t sample, const char *message)
{
    el_path path;
    el_error ignored;
    if (!find_note(bad_samples, sample, &path) ||
        el_make_folder(bad_samples->folder, &ignored) != EL_OK)
        return true;
    int fd = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0) return errno != EEXIST;
    char line[EL_MESSAGE_BYTES + 1];
    el_format(line, sizeof line, "%s\n", message);
    el_make_printable(line);
    (void)el_write_all(fd, line, strlen(line)); /* the name is what counts */
    el_close(&fd);
    return true;
}

bool el_bad_samples_note(el_bad_samples *bad_samples, size_t sample, const char *message)
{
    EL_ASSERT(sample < bad_samples->samples);
    pthread_mutex_lock(&bad_samples->lock);
    bool is_new = !has(bad_samples, sample) && write_note(bad_samples, sample, message);
    set(bad_samples, sample, true);
    pthread_mutex_unlock(&bad_samples->lock);
    return is_new;
}

static void read_notes(el_bad_samples *bad_samples)
{
    DIR *folder = opendir(bad_samples->folder);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int64_t sample;
        if (el_starts_with(entry->d_name, bad_samples->prefix) &&
            el_parse_integer(entry->d_name + strlen(bad_samples->prefix), &sample) &&
            (uint64_t)sample < bad_samples->samples)
            set(bad_samples, (size_t)sample, true);
    }
    closedir(folder);
}

size_t el_bad_samples_count(el_bad_samples *bad_samples,
                            bool (*is_repaired)(void *user, size_t sample), void *user)
{
    pthread_mutex_lock(&bad_samples->lock);
    read_notes(bad_samples);
    for (size_t sample = 0; is_repaired && sample < bad_samples->samples; sample++) {
        if (!has(bad_samples, sample) || !is_repaired(user, sample)) continue;
        set(bad_samples, sample, false);
        el_path path;
        /* A note that stays is only checked again. */
        if (find_note(bad_samples, sample, &path)) (void)unlink(path.text);
    }
    size_t count = bad_samples->count;
    pthread_mutex_unlock(&bad_samples->lock);
    return count;
}
